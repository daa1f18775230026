"""The criterion through fairseq-train, under our task and under stock ones."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from fairseq.tasks import register_task
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from tests import toy
from tests.commands import run
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.tasks.video_mixin import VideoTaskMixin

SCST = ["--criterion", "multimodal_scst", "--optimizer", "adam", "--lr", 0.0005]
TEXT_ONLY = [*SCST, "--visual-weight", 0]
SHORT = ["--batch-size", 24, "--max-update", 2, "--log-interval", 1]


@pytest.mark.parametrize(
    ("options", "reward"),
    [
        ([], "reward"),
        (["--text-weight", 0], "reward_matcher"),
        (["--scst-baseline", "leave-one-out", "--scst-samples", 4], "reward"),
    ],
)
def test_reward_rises_and_the_checkpoint_holds_only_the_translator(
    toy_data, toy_features, toy_matcher, toy_translator, tmp_path, options, reward
):
    matcher_bytes = toy_matcher.read_bytes()
    trained = toy.train(
        *(toy_data, tmp_path / "scst", *SCST, "--task", "video_translation"),
        *("--arch", "from_checkpoint", "--finetune-from-model", toy_translator),
        *("--video-features", toy_features, "--matcher-path", toy_matcher, "--batch-size", 48),
        *("--max-epoch", 30, "--save-interval", 30, "--validate-interval", 30, *options),
    )
    history = [record[reward] for record in toy.logged(trained, "train")]
    assert np.mean(history[-5:]) > np.mean(history[:5]) + 0.05
    assert "on the engine" in trained.output
    saved = load_checkpoint(tmp_path / "scst/checkpoint_last.pt")
    assert saved["model"].keys() == toy.weights(toy_translator).keys()
    assert saved["criterion"] is None and "vocabulary" not in saved["task_state"]["vmt"]
    assert toy_matcher.read_bytes() == matcher_bytes


def preprocess(folder, targets):
    """Data from fairseq-preprocess alone, with subword-nmt's marks."""
    (folder / "text.en").write_text("".join(" ".join(scene) + "\n" for scene in toy.SCENES))
    lines = [" ".join(toy.WORDS[word] for word in scene) for scene in toy.SCENES]
    words = {word for line in lines for word in line.replace("sch", "sch@@ ").split()}
    (folder / "dict.txt").write_text("".join(f"{w} 1\n" for w in sorted({*words, *toy.WORDS})))
    for lang in targets:
        (folder / f"text.{lang}").write_text("\n".join(lines).replace("sch", "sch@@ ") + "\n")
        run(
            *("fairseq-preprocess", "-s", "en", "-t", lang, "--destdir", folder / "bin"),
            *("--trainpref", folder / "text", "--validpref", folder / "text"),
            *("--srcdict", folder / "dict.txt", "--tgtdict", folder / "dict.txt"),
        )
    return folder / "bin"


def test_lstm_under_stock_translation(tmp_path):
    lstm = ["--arch", "lstm", "--encoder-embed-dim", 16, "--decoder-embed-dim", 16]
    trained = toy.train(preprocess(tmp_path, ["de"]), tmp_path / "scst", *TEXT_ONLY, *SHORT, *lstm)
    assert "subwords subword_nmt, BLEU tokenizer 13a" in trained.output
    assert "general path, because the decoder is a LSTMDecoder" in trained.output
    assert toy.logged(trained, "train")[0]["gnorm"] > 0


def test_multilingual_targets_keep_their_language_token(tmp_path):
    data = preprocess(tmp_path, ["de", "nl"])
    options = ["--task", "translation_multi_simple_epoch", "--lang-pairs", "en-de,en-nl"]
    options += ["--decoder-langtok", "--arch", "vmt_transformer_tiny", *toy.TINY, *TEXT_ONLY]
    trained = toy.train(data, tmp_path / "scst", *options, *SHORT)
    assert toy.logged(trained, "train")[0]["gnorm"] > 0

    task, _, criterion = toy.build(data, *options)
    task.load_dataset("valid")
    sample = toy.batch(task, [0, 48], split="valid")
    read = criterion._read(sample)
    prompt, references = read.prompt, read.references
    given = {" ".join(task.target_dictionary[token] for token in row) for row in prompt.tolist()}
    assert given == {"</s> __de__", "</s> __nl__"}
    assert [task.target_dictionary.string(tokens) for tokens in references[:, :3]] == [
        "rot Hund läuft"
    ] * 2


@register_task("video_multilingual")
class VideoMultilingual(VideoTaskMixin, TranslationMultiSimpleEpochTask):
    pass


@pytest.mark.parametrize("split", ["train", "valid"])
def test_each_language_pair_gets_its_own_videos(tmp_path, toy_features, split):
    data = preprocess(tmp_path, ["de", "nl"])
    ids = [f"{kind}{index}\n" for kind in ("train", "valid") for index in range(48)]
    (data / f"{split}.ids").write_text("".join(ids))
    options = ["--task", "video_multilingual", "--lang-pairs", "en-nl,en-de", "--decoder-langtok"]
    options += ["--arch", "vmt_transformer_tiny", *toy.TINY, "--video-features", toy_features]
    task, _, _ = toy.build(data, *options, *TEXT_ONLY)
    task.load_dataset(split)
    sample, dictionary = toy.batch(task, range(0, 96, 5), split), task.target_dictionary
    for row, place in enumerate(sample["video"].of_sentence):
        source = dictionary.string(sample["net_input"]["src_tokens"][row])
        kind = {"__nl__": "train", "__de__": "valid"}[dictionary[sample["target"][row, 0]]]
        assert sample["video"].ids[place] == f"{kind}{toy.SCENES.index(tuple(source.split()))}"


def test_a_dictionary_for_each_language_needs_a_single_target(tmp_path):
    for lang in ("en", "de", "fr"):
        (tmp_path / f"dict.{lang}.txt").write_text(f"{lang}1 1\n{lang}2 1\n")
    options = ["--task", "multilingual_translation", "--arch", "multilingual_transformer"]
    options += [*toy.TINY, *TEXT_ONLY]
    _, _, criterion = toy.build(tmp_path, *options, "--lang-pairs", "de-en,fr-en")
    assert criterion.text.output([4, 5]) == "en1 en2"
    with pytest.raises(InputError, match="one target dictionary"):
        toy.build(tmp_path, *options, "--lang-pairs", "en-de,en-fr")


def test_non_autoregressive_model_is_refused_at_the_start(toy_data, tmp_path):
    options = ["--task", "translation_lev", "--arch", "nonautoregressive_transformer", *toy.TINY]
    refused = toy.train(toy_data, tmp_path / "nat", *options, *TEXT_ONLY, *SHORT, check=False)
    assert refused.returncode and "non-autoregressive" in refused.stderr
    assert "begin training" not in refused.output


@pytest.fixture
def speech(toy_data, tmp_path):
    """Random filter banks, with the toy corpus's German as their translation."""
    folder, rng = tmp_path / "speech", np.random.default_rng(0)
    folder.mkdir()
    rows = ["id\taudio\tn_frames\ttgt_text"]
    for index, text in enumerate((toy_data / "train.de").read_text().splitlines()):
        frames = 12 + index % 9
        np.save(folder / f"{index}.npy", rng.normal(size=(frames, 80)).astype(np.float32))
        rows.append(f"{index}\t{folder}/{index}.npy\t{frames}\t{text}")
    for split in ("train", "valid"):
        (folder / f"{split}.tsv").write_text("\n".join(rows) + "\n")
        shutil.copy(toy_data / f"{split}.ids", folder)
    words = {word for text in toy.WORDS.values() for word in text.split()}
    (folder / "dict.txt").write_text("".join(f"{word} 1\n" for word in sorted(words)))
    (folder / "config.yaml").write_text("vocab_filename: dict.txt\n")
    return [folder, tmp_path / "scst", "--arch", "s2t_transformer", *toy.TINY, "--conv-channels", 8]


def test_speech_to_text(speech):
    trained = toy.train(*speech, "--task", "speech_to_text", *TEXT_ONLY, *SHORT)
    assert toy.logged(trained, "train")[0]["gnorm"] > 0
    assert "bleu" in toy.logged(trained, "valid")[0]


@pytest.fixture
def manuals_plugin(tmp_path):
    pytest.importorskip("transformers")
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    return ["--user-dir", "my_plugin"]


def test_the_manuals_task(speech, manuals_plugin, toy_features, toy_matcher):
    trained = toy.train(
        *(*speech, *SCST, *SHORT, *manuals_plugin, "--task", "video_speech_to_text"),
        *("--video-features", toy_features, "--matcher-path", toy_matcher),
        *("--extra-rewards", "chrf=0.5"),
    )
    log = toy.logged(trained, "train")[0]
    weights = {"matcher": 1, "bleu": 2, "chrf": 0.5}
    parts = [weight * log[f"reward_{name}"] for name, weight in weights.items()]
    assert all(parts) and log["reward"] == pytest.approx(sum(parts), abs=1e-3)


def test_the_manuals_reward_prefers_a_trained_models_samples(
    manuals_plugin, toy_data, toy_translator, tmp_path
):
    from huggingface_hub import hf_hub_download

    [encoder] = re.findall('ENCODER = "(.*)"', (tmp_path / "my_plugin/__init__.py").read_text())
    try:
        hf_hub_download(encoder, "model.safetensors")
    except OSError:
        pytest.skip(f"cannot download {encoder}")
    options = [*TEXT_ONLY, *SHORT, *manuals_plugin, "--task", "video_translation", "--no-save"]
    options += ["--extra-rewards", "meaning=0.5", "--disable-validation"]
    untrained, trained = (
        toy.logged(toy.train(toy_data, tmp_path / "scst", *options, *model), "train")[0]
        for model in (
            ["--arch", "vmt_transformer_tiny", *toy.TINY],
            ["--arch", "from_checkpoint", "--finetune-from-model", toy_translator],
        )
    )
    assert trained["greedy_reward_meaning"] > untrained["greedy_reward_meaning"] + 0.2
