"""A captioner from its data to its captions, on the toy scenes."""

import json
import re

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

import vmt_fairseq as vmt
from tests import toy
from tests.commands import run
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.decoding.generator import FastGenerator, accelerated
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.rl import register_reward
from vmt_fairseq.training.engine_criterion import EngineCriterion

SCST = ["--criterion", "multimodal_scst", "--text-weight", 0, "--extra-rewards", "cider=1"]
RED_CAT = r"(A|Here a) red cat runs( today)?\."


def captions_of(number):
    """Every other scene has a third caption."""
    colour, animal, action = toy.SCENES[number]
    plain = f"A {colour} {animal} {action}."
    return [f"Here a {colour} {animal} {action} today.", plain, plain][: 2 + number % 2]


def command(*argv):
    return main([*map(str, argv)])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("captions"), range(len(toy.SCENES))
    for split in ("train", "valid"):
        images = [{"id": 100 + n, "file_name": f"{split}{n}.jpg"} for n in numbers]
        notes = [{"image_id": 100 + n, "caption": x} for n in numbers for x in captions_of(n)]
        (folder / split).write_text(json.dumps({"images": images, "annotations": notes}))
    files = "--train", folder / "train", "--valid", folder / "valid", "--out", folder / "data"
    assert command("prepare", "captions", *files, "--lang", "en", "--tokenized") == 0
    return folder / "data"


@pytest.fixture(scope="module")
def training(data, toy_features):
    options = [*toy.CAPTIONER, "--video-features", toy_features, "--video-dropout", 0]
    options += ["--optimizer", "adam", "--lr", 0.01, "--batch-size", 40, "--max-update", 90]
    options += ["--batch-size-valid", 16, "--save-interval", 100, "--validate-interval", 100]
    return toy.train(data, data.parent / "xe", *options, "--dropout", 0)


@pytest.fixture(scope="module")
def checkpoint(data, training):
    return data.parent / "xe/checkpoint_best.pt"


@pytest.fixture(scope="module")
def caption(data, checkpoint, toy_features):
    def caption(*options, path=checkpoint, features=toy_features):
        split = "--split", "valid", "--video-features", features
        return command("caption", data, "--path", path, *split, *options)

    return caption


def test_it_learns_what_the_video_shows_and_validates_as_vmt_score_does(
    data, training, checkpoint, caption, capsysbinary
):
    assert "on the engine, which agrees" in training.output
    assert load_checkpoint(checkpoint)["cfg"].checkpoint.best_checkpoint_metric == "cider"
    assert caption() == 0
    lines = capsysbinary.readouterr().out.decode().splitlines()
    shown = [all(word in x for word in scene) for x, scene in zip(lines, toy.SCENES, strict=True)]
    assert sum(shown) >= 44
    score = vmt.score(lines, PreparedData(data).references("valid"), metrics="cider")
    [logged] = toy.logged(training, "valid")
    assert (logged["cider"], logged["bleu"]) == (round(score.cider, 2), round(score.bleu, 2))


def test_fairseq_generate_decodes_each_video_once(data, checkpoint, toy_features):
    options = ["--user-dir", "vmt_fairseq", "--task", "video_captioning", "--gen-subset", "train"]
    options += ["--path", checkpoint, "--video-features", toy_features, "--num-workers", 0]
    printed = run("fairseq-generate", data, "--cpu", *options).stdout
    assert len(re.findall(r"^H-", printed, re.MULTILINE)) == 48
    assert float(re.search(r"BLEU4 = ([\d.]+)", printed)[1]) > 50


def test_the_engine_computes_what_the_model_does(data, toy_features):
    task, model, criterion = toy.build(data, *toy.CAPTIONER, "--video-features", toy_features)
    # These videos have one, two and three segments.
    sample, model = toy.batch(task, [0, 2, 5, 6]), model.eval()
    assert sorted(sample["video"].segment_counts.tolist()) == [1, 2, 3]
    expected = criterion(model, sample)[0]
    on_engine = EngineCriterion(criterion, left_pad_target=False)
    found = on_engine._trial_loss(model, Engine.of(model), sample)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        *(toy.gradient(x, model) for x in (found, expected)), atol=1e-4, rtol=1e-4
    )

    fairseqs = SequenceGenerator([model], task.target_dictionary, beam_size=3, max_len_b=6)
    ours = accelerated(fairseqs, [model])
    assert isinstance(ours, FastGenerator)
    for [one, *_], [other, *_] in zip(
        *(x.generate([model], sample) for x in (ours, fairseqs)), strict=True
    ):
        assert one["tokens"].tolist() == other["tokens"].tolist()
        assert float(one["score"]) == pytest.approx(float(other["score"]), abs=1e-4)


def test_the_order_of_segments_counts_and_padding_does_not(data, toy_features):
    task, model, _ = toy.build(data, *toy.CAPTIONER, "--video-features", toy_features)

    def logits(sample):
        return model.eval()(**sample["net_input"])[0][sample["id"].tolist().index(2), 0]

    alone, padded = toy.batch(task, [2]), toy.batch(task, [2, 5])
    torch.testing.assert_close(logits(alone), logits(padded))
    before = logits(alone)
    alone["video"].features.copy_(alone["video"].features.flip(1))
    assert not torch.equal(before, logits(alone))


def test_scst_has_each_video_once_with_all_its_captions(data, toy_features, checkpoint):
    seen = {}

    @register_reward("sees_captions")
    def sees_captions(hypotheses, all_references):
        seen.update({tuple(sorted(each)): None for each in all_references})
        return [0] * len(hypotheses)

    options = ["--task", "video_captioning", "--video-features", toy_features, *SCST[:-1]]
    options += ["cider=1,sees_captions=1", "--visual-weight", 0, "--arch", "from_checkpoint"]
    task, model, criterion = toy.build(data, *options, "--finetune-from-model", checkpoint)
    criterion(model, toy.batch(task, range(48)))
    assert len(task.dataset("train")) == 48
    assert seen.keys() == {tuple(sorted(captions_of(number))) for number in range(48)}


def test_the_matcher_the_rewards_averaging_and_reranking_work_on_it(
    data, toy_features, checkpoint, caption, tmp_path, capsys
):
    videos, rarely = ["--video-features", toy_features], ["--save-interval", 100]
    rarely += ["--validate-interval", 100]
    toy.train(data, tmp_path / "matcher", *toy.MATCHER, *videos, *rarely, "--max-update", 60)
    matcher, tuned = tmp_path / "matcher/checkpoint_best.pt", tmp_path / "scst/checkpoint_last.pt"
    options = ["--task", "video_captioning", *videos, *SCST, "--matcher-path", matcher]
    options += ["--arch", "from_checkpoint", "--finetune-from-model", checkpoint, *rarely]
    options += ["--kl-weight", 0.1, "--optimizer", "adam", "--lr", 1e-4, "--batch-size", 24]
    options += ["--max-update", 2, "--log-samples", 1, "--log-interval", 1]
    finished = toy.train(data, tuned.parent, *options)
    assert "on the engine, which agrees" in finished.output
    assert "highest validation cider" in finished.output
    assert toy.logged(finished, "valid")[-1]["greedy_reward_cider"] > 3

    mean, output = tmp_path / "mean.pt", tmp_path / "valid.en"
    assert command("average", checkpoint, tuned, "--out", mean) == 0
    assert caption("--rerank", matcher, "--output", output, path=f"{mean}:{tuned}") == 0
    retrieve = "retrieve", data, "--split", "valid", "--path", matcher, *videos, "--json"
    lines, recalls = output.read_text().splitlines(keepends=True), []
    for text in (lines, lines[::-1]):
        output.write_text("".join(text))
        capsys.readouterr()
        assert command(*retrieve, "--hypotheses", output) == 0
        recalls.append(json.loads(capsys.readouterr().out)["text_to_video"]["r1"])
    assert recalls[0] > 60 and recalls[1] < 10


def test_result_files_have_the_ids_of_the_annotations_and_ordinary_text(caption, tmp_path):
    features = toy.write_features(tmp_path / "f.h5", without={"valid1"})
    files = "--coco", tmp_path / "coco.json", "--submission", tmp_path / "vatex.json"
    assert caption(*files, features=features) == 1 and not (tmp_path / "coco.json").exists()
    assert caption(*files, "--missing-videos", "keep", features=features) == 0
    coco, vatex = (json.loads(path.read_text()) for path in files[1::2])
    assert [each["image_id"] for each in coco] == [*range(100, 148)]
    assert re.fullmatch(RED_CAT, coco[3]["caption"]) and coco[1]["caption"] == ""
    assert vatex == {f"valid{n}.jpg": each["caption"] for n, each in enumerate(coco)}


def test_the_api_takes_arrays_and_none(data, checkpoint, toy_features):
    captioner, store = vmt.Captioner.load(checkpoint, data=data), vmt.FeatureStore(toy_features)
    first, blank = captioner.caption([store["valid3"], None])
    assert re.fullmatch(RED_CAT, *captioner.ordinary_text([first])) and blank == ""
    assert captioner.caption([]) == []
    with pytest.raises(vmt.InputError, match="has width 3, but the model takes 11"):
        captioner.caption([np.ones(3)])


def test_a_folder_of_pairs_serves_in_either_language(toy_data, tmp_path):
    features = toy.write_features(tmp_path / "f.h5", without={"train0", "valid0"})
    options = [*toy.CAPTIONER, "--video-features", features, "--missing-videos", "keep"]
    task, _, _ = toy.build(toy_data, *options, "--target-lang", "en")
    target = toy.batch(task, [1])["target"][0].tolist()
    assert PreparedData(toy_data).vocabulary("en").decode(target) == "red dog sleeps"
    task.load_dataset("valid")
    assert [len(task.dataset(x).ordered_indices()) for x in ("train", "valid")] == [47, 47]


def test_translators_and_captioners_are_not_mistaken_for_each_other(
    data, checkpoint, toy_data, toy_translator, toy_features
):
    with pytest.raises(vmt.InputError, match="is a translator, not a captioner"):
        vmt.Captioner.load(toy_translator, toy_data)
    with pytest.raises(vmt.InputError, match="holds captions, and no text to translate"):
        vmt.Translator.load(checkpoint, data)
    with pytest.raises(vmt.InputError, match="would never see the video"):
        options = "--task", "video_captioning", "--video-features", toy_features
        toy.build(data, *options, "--arch", "vmt_transformer_tiny")
