import json
import shutil

import pytest
import torch

import vmt_fairseq as vmt
from tests import toy
from tests.commands import run
from tests.inference import pretrained
from vmt_fairseq.conversion.importing import import_model
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import write_lines

transformers = pytest.importorskip("transformers")

CODES = {"m2m": ("en", "de"), "nllb": ("eng_Latn", "deu_Latn")}
# Full-width letters are normalised, and the snowman is unknown.
LINES = ["red dog runs", "A black  horse sleeps, today!", "ｂｌｕｅ cat ☃ eats.", "green"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    return {
        "m2m": pretrained.save_m2m(folder / "m2m"),
        "nllb": pretrained.save_nllb(folder / "nllb"),
    }


def as_released(folder):
    """The hub's models have pickled weights, with every copy of the embeddings."""
    model = transformers.M2M100ForConditionalGeneration.from_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def as_saved_again(folder):
    (folder / "sentencepiece.bpe.model").unlink()


def with_the_tag_last(folder):
    edit_json(folder / "tokenizer_config.json", legacy_behaviour=True)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "change"),
    [("m2m", as_released), ("nllb", as_saved_again), ("nllb", with_the_tag_last)],
)
def test_logits_and_translations_equal_those_of_transformers(saved, kind, change, tmp_path):
    folder = shutil.copytree(saved[kind], tmp_path / "model")
    change(folder)
    assert import_model(str(folder), ("en", "de"), tmp_path / "out") == CODES[kind]
    ours = vmt.Translator.load(tmp_path / "out", cpu=True)

    source, target = CODES[kind]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source)
    theirs = transformers.M2M100ForConditionalGeneration.from_pretrained(folder).eval()
    tag = tokenizer.convert_tokens_to_ids("__de__" if kind == "m2m" else target)
    assert ours.ensemble.encode_sources(LINES) == tokenizer(LINES).input_ids
    assert ours.ensemble.prompt.forced == (tag,)

    inputs = tokenizer(LINES, padding=True, return_tensors="pt")
    written = theirs.generate(
        **inputs, forced_bos_token_id=tag, max_new_tokens=9, num_beams=1, suppress_tokens=[1]
    )
    with torch.no_grad():
        logits, _ = ours.ensemble.models[0](inputs.input_ids, None, written)
        expected = theirs(**inputs, decoder_input_ids=written).logits
    real = written != tokenizer.pad_token_id
    torch.testing.assert_close(logits[real], expected[real], atol=1e-4, rtol=1e-4)
    # A random model also writes other languages' tags, which are no text.
    pieces = [[token for token in row if 3 < token < 121] for row in written.tolist()]
    texts = [" ".join(text.split()) for text in tokenizer.batch_decode(pieces)]
    assert len(set(texts)) > 1
    assert ours.translate(LINES, beam=1, max_len_a=0, max_len_b=9) == texts


def test_an_imported_model_reranks_and_is_fine_tuned_on_both_rewards(
    saved, toy_features, toy_matcher, tmp_path
):
    def vmt_command(line, *more):
        return run("vmt", *line.split(), *more, cwd=tmp_path)

    printed = vmt_command("import -s en -t de --out imported --json", saved["m2m"]).stdout
    assert json.loads(printed)["target_tag"] == "de"
    for split in ("train", "valid"):
        write_lines(tmp_path / f"{split}.en", pretrained.TEXT[0:16:2])
        write_lines(tmp_path / f"{split}.de", pretrained.TEXT[1:16:2])
        write_lines(tmp_path / f"{split}.ids", [f"{split}{row}" for row in range(8)])
    vmt_command("prepare text --train train --valid valid -s en -t de --like imported --out data")

    options = (
        "--task video_translation --arch from_checkpoint --finetune-from-model imported/model.pt "
        "--criterion multimodal_scst --optimizer adam --lr 1e-3 --batch-size 8 --max-update 1 "
        "--log-interval 1 --disable-validation"
    )
    video = "--video-features", toy_features
    finished = toy.train(
        tmp_path / "data",
        tmp_path / "tuned",
        *options.split(),
        *video,
        "--matcher-path",
        toy_matcher,
    )
    assert "on the engine" in finished.output
    [update] = toy.logged(finished, "train_inner")
    assert update["gnorm"] > 0

    tuned = vmt.Translator.load(tmp_path / "tuned/checkpoint_last.pt", tmp_path / "data")
    assert tuned.ensemble.prompt == vmt.Translator.load(tmp_path / "imported").ensemble.prompt
    translate = "translate data --path imported/model.pt --split valid --max-len-a 0 --max-len-b 6"
    plain = vmt_command(translate, "--beam", 8).stdout.splitlines()
    reranked = vmt_command(translate, *video, "--rerank", toy_matcher, "--rerank-weight", 100)
    assert len(plain) == len(reranked.stdout.splitlines()) == 8
    assert plain != reranked.stdout.splitlines()


@pytest.mark.parametrize(
    ("changes", "langs", "message"),
    [
        ({"model_type": "marian"}, ("en", "de"), "its architecture is 'marian'"),
        ({"activation_function": "swish"}, ("en", "de"), "activation_function is 'swish'"),
        ({"decoder_layers": 2}, ("en", "de"), "incomplete. They lack decoder.layers.1"),
        ({"encoder_layers": 1}, ("en", "de"), "encoder.layers.1.* does not fit"),
        ({}, ("en", "pl"), "'pl' names. Give its own code with --target-tag. .*pol_Latn"),
        ({}, ("zh-TW", "en"), "--source-tag. It has zho_Han., zho_Han."),
    ],
)
def test_what_cannot_be_imported_is_named(saved, tmp_path, changes, langs, message):
    folder = shutil.copytree(saved["nllb"], tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(InputError, match=f"cannot import .*{message}"):
        import_model(str(folder), langs, tmp_path / "out")
    assert [*tmp_path.iterdir()] == [folder]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_weights_run_no_code(saved, tmp_path):
    folder = shutil.copytree(saved["m2m"], tmp_path / "model")
    (folder / "model.safetensors").unlink()
    torch.save({"model.shared.weight": Payload(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds more than tensors"):
        import_model(str(folder), ("en", "de"), tmp_path / "out")
    assert [*tmp_path.iterdir()] == [folder]
