import json
from collections import Counter

import numpy as np
import pytest
import torch

from tests import toy
from tests.commands import refused, run
from vmt_fairseq.errors import InputError
from vmt_fairseq.rl.rewards import Candidates
from vmt_fairseq.training.batch_randomness import generator_for

BILINGUAL = [*toy.MATCHER, "--langs", "en,de"]


@pytest.fixture(scope="module")
def bilingual(toy_data, toy_features, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bilingual") / "m"
    options = [*BILINGUAL, "--video-features", toy_features, "--caption-to-caption", 0.3]
    options += ["--max-update", 120, "--save-interval", 100, "--validate-interval", 100]
    [logged] = toy.logged(toy.train(toy_data, folder, *options), "valid")
    return folder / "checkpoint_last.pt", logged


def test_caption_to_caption_loss_by_hand(toy_data, toy_features):
    options = [*BILINGUAL, "--video-features", toy_features, "--dropout", 0]
    options += ["--summed-hinge-updates", 0, "--caption-to-caption", 0.999]
    task, model, criterion = toy.build(toy_data, *options)
    batch, dataset = toy.batch(task, range(6)), task.dataset("train")
    torch.manual_seed(5)
    loss, size, _ = criterion(model.train(), batch)
    torch.manual_seed(5)
    rng = generator_for(batch)
    rng.random()
    tokens, counts = dataset.caption_pairs(6, rng)

    symbols = task.vocabulary.symbols
    texts = [
        "".join(symbols[token] for token in row[: count - 1]).replace("▁", " ").strip()
        for row, count in zip(tokens, counts, strict=True)
    ]
    assert texts[:6] == [" ".join(map(toy.WORDS.get, text.split())) for text in texts[6:]]
    assert len(set(texts)) == 12
    alone = [
        model.embed_sentences(row[None, :count], count[None])[0]
        for row, count in zip(tokens, counts, strict=True)
    ]
    cosine = [[(german @ english).item() for english in alone[6:]] for german in alone[:6]]
    expected = sum(
        max(max(0, 0.2 - cosine[i][i] + cosine[i][j]) for j in range(6) if j != i)
        + max(max(0, 0.2 - cosine[i][i] + cosine[j][i]) for j in range(6) if j != i)
        for i in range(6)
    )
    assert (loss.item(), size) == (pytest.approx(expected, abs=1e-4), 6)
    loss.backward()
    assert not any(weight.grad.any() for weight in model.video_encoder.parameters())


def test_share_of_caption_batches_is_as_asked_and_none_in_validation(toy_data, toy_features):
    options = [*BILINGUAL, "--video-features", toy_features, "--caption-to-caption", 0.25]
    task, model, criterion = toy.build(toy_data, *options)
    batch, rows = toy.batch(task, range(2)), []
    model.register_forward_hook(lambda _model, _inputs, output: rows.append(len(output[0])))
    for training in (True, False):
        rows.clear()
        for _ in range(200):
            criterion(model.train(training), batch)
        assert rows.count(4) == pytest.approx(50 * training, abs=18 * training)


def test_a_language_with_few_captions_is_trained_as_often(toy_data, toy_features):
    options = [*BILINGUAL, "--video-features", toy_features, "--caption-share", "de=0.125"]
    task, *_ = toy.build(toy_data, *options)
    for split in ("train", "valid"):
        task.load_dataset(split)
    train = task.dataset("train")
    assert [len(part.texts) for part in train.captions] == [12, 48]
    assert [len(part.texts) for part in task.dataset("valid").captions] == [48, 48]
    assert Counter(train.ordered_indices()) == {i: 4 if i < 12 else 1 for i in range(60)}
    german = len(set(train.captions[0].videos))
    assert len(train.caption_pairs(32, np.random.default_rng(0))[0]) == 2 * german


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--caption-to-caption", 0.5], "needs two languages"),
        (["--langs", "en,de", "--caption-to-caption", 1], "from 0 to below 1"),
        *((["--caption-share", bad], "LANG=SHARE") for bad in ("en=0.5", "de=10", "de", "de=nan")),
    ],
)
def test_refusals(toy_data, toy_features, options, message):
    with pytest.raises(InputError, match=message):
        toy.build(toy_data, *toy.MATCHER, "--video-features", toy_features, *options)


def test_retrieve_reports_each_language(toy_data, toy_features, bilingual):
    path, logged = bilingual
    command = ["retrieve", toy_data, "--path", path, "--video-features", toy_features]
    result = json.loads(run("vmt", *command, "--split", "valid", "--json").stdout)
    assert list(result["languages"]) == ["de", "en"] and result["lang"] == "de"
    for lang, each in result["languages"].items():
        assert each["rsum"] == pytest.approx(logged[f"{lang}_rsum"], abs=0.01)
        assert each["text_to_video"]["r1"] > 80
    assert "--split NAME" in refused(*command)


@pytest.mark.parametrize(
    ("query", "lang"), [("blue cat sleeps", "en"), ("blau Katze schläft gern", "de")]
)
def test_query_finds_the_scene_in_either_language(toy_data, toy_features, bilingual, query, lang):
    scene = toy.SCENES.index(("blue", "cat", "sleeps"))
    command = ["--path", bilingual[0], "--video-features", toy_features, "--query", query]
    result = json.loads(run("vmt", "retrieve", *command, "--top", 2, "--json").stdout)
    assert (result["lang"], result["searched"]) == (lang, 96)
    assert {video["id"] for video in result["videos"]} == {f"train{scene}", f"valid{scene}"}
    rows = run("vmt", "retrieve", toy_data, *command, "--split", "valid").stdout.splitlines()
    assert len(rows) == 10 and rows[0].endswith(f"\tvalid{scene}")


def test_bilingual_matcher_rewards_in_the_target_language(toy_data, toy_features, bilingual):
    options = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
    options += ["--criterion", "multimodal_scst", "--text-weight", 0]
    options += ["--video-features", toy_features, "--matcher-path", bilingual[0]]
    task, _, criterion = toy.build(toy_data, *options)
    texts = ["rot Hund läuft", "schwarz Pferd schläft gern"]
    (right, wrong), _ = criterion.rewards(Candidates(texts, texts, [0, 0], toy.batch(task, [0])))
    command = ["--path", bilingual[0], "--video-features", toy_features, "--query", texts[0]]
    found = json.loads(run("vmt", "retrieve", *command, "--lang", "de", "--json").stdout)["videos"]
    assert {"id": "train0", "cosine": pytest.approx(right, abs=1e-5)} in found
    assert right > wrong + 0.2
