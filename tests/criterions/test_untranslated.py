"""Self-critical training on captions that have no translation."""

import logging
from collections import Counter

import numpy as np
import pytest
import torch

from tests import toy
from tests.training.trainers import TRANSLATION
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.errors import InputError
from vmt_fairseq.probes.wrong_videos import write_shuffled
from vmt_fairseq.rl import Reward, added_words, register_reward

PAIRS = 12
SCST = ["--criterion", "multimodal_scst"]


@register_reward("source_length")
class SourceLength(Reward):
    needs_reference = False

    def __call__(self, candidates):
        return [len(source) for source in candidates.sources]


@pytest.fixture(scope="module")
def data(toy_data, tmp_path_factory):
    """Every fourth scene is a pair. The other 36 have only an English caption."""
    whole = PreparedData(toy_data)
    train = Split.read(whole, "train")
    few = train.select(range(0, 48, 4))
    rows = enumerate(zip(train.ids, train.source, strict=True))
    few.captions = {"en": [caption for row, caption in rows if row % 4]}
    out = tmp_path_factory.mktemp("few") / "data"
    write_like(whole, out, {"train": few, "valid": Split.read(whole, "valid")})
    return out


@pytest.fixture
def visual(toy_features, toy_matcher):
    return [*SCST, "--video-features", toy_features, "--matcher-path", toy_matcher]


def epochs(task, count):
    task.load_dataset("train")
    for epoch in range(1, count + 1):
        batches = task.get_batch_iterator(task.dataset("train"), max_sentences=8, epoch=epoch)
        yield list(batches.next_epoch_itr())


def rows_of(batches):
    return Counter(row for batch in batches for row in batch["id"].tolist())


@pytest.mark.parametrize(("share", "captions"), [(0.25, 4), (0.5, 12), (0.9, 108)])
def test_an_epoch_has_each_pair_once_and_the_captions_take_turns(data, visual, share, captions):
    task, _, _ = toy.build(data, *TRANSLATION, *visual, "--untranslated-share", share)
    seen = Counter()
    for rows in map(rows_of, epochs(task, 9)):
        assert [rows[row] for row in range(PAIRS)] == [1] * PAIRS
        assert rows.total() == PAIRS + captions
        seen += rows
    assert {seen[row] for row in range(PAIRS, 48)} == {9 * captions // 36}


def test_a_caption_comes_with_its_own_video(data, visual):
    task, _, _ = toy.build(data, *TRANSLATION, *visual, "--untranslated-share", 1)
    [batches] = epochs(task, 1)
    assert sorted(rows_of(batches).elements()) == [*range(PAIRS, 48)]
    for batch in batches:
        video = batch["video"]
        for tokens, index in zip(batch["net_input"]["src_tokens"], video.of_sentence, strict=True):
            text = task.src_dict.string(tokens[tokens != task.src_dict.pad()], "sentencepiece")
            assert text == " ".join(toy.SCENES[int(video.ids[index].removeprefix("train"))])


def test_captions_get_only_the_rewards_that_need_no_reference(data):
    options = [*SCST, "--visual-weight", 0, "--extra-rewards", "source_length=1"]
    task, model, criterion = toy.build(data, *TRANSLATION, *options, "--untranslated-share", 0.5)
    _, size, log = criterion(model, toy.batch(task, [0, 1, PAIRS, PAIRS + 1, PAIRS + 2]))
    assert (size, log["count/reward_bleu"], log["count/reward_source_length"]) == (5, 2, 5)
    sources = (" ".join(toy.SCENES[scene]) for scene in (0, 4, 1, 2, 3))
    assert log["total/reward_source_length"] == sum(map(len, sources))
    assert (log["total/untranslated"], log["count/greedy_added_words"]) == (3, 2)


def test_captions_without_features_are_left_out_if_only_the_matcher_could_judge_them(
    data, toy_matcher, tmp_path
):
    features = toy.write_features(tmp_path / "some.h5", without={"train1", "train2"})
    options = [*TRANSLATION, *SCST, "--video-features", features, "--matcher-path", toy_matcher]
    options += ["--missing-videos", "keep", "--untranslated-share", 1]
    for more, count in (([], 34), (["--extra-rewards", "source_length=1"], 36)):
        [batches] = epochs(toy.build(data, *options, *more)[0], 1)
        assert rows_of(batches).total() == count


def test_the_visual_reward_alone_teaches_and_resumes_exactly(
    data, visual, toy_translator, tmp_path
):
    options = [*visual, "--task", "video_translation", "--arch", "from_checkpoint"]
    options += ["--finetune-from-model", toy_translator, "--optimizer", "adam", "--lr", 5e-4]
    options += ["--scst-baseline", "leave-one-out", "--scst-samples", 4, "--batch-size", 24]
    options += ["--untranslated-share", 0.6, "--text-weight", 0, "--disable-validation"]
    options += ["--no-epoch-checkpoints", "--save-interval", 100, "--num-workers", 1]
    history = toy.logged(toy.train(data, tmp_path / "whole", *options, "--max-update", 50), "train")
    rewards = [record["reward_matcher"] for record in history]
    assert np.mean(rewards[-5:]) > np.mean(rewards[:5]) + 0.05
    assert {record["untranslated"] for record in history} == {0.6}
    assert all(0.3 < record["untranslated_length_ratio"] < 3 for record in history)

    for updates in (5, 50):
        toy.train(data, tmp_path / "broken", *options, "--max-update", updates)
    whole, broken = (toy.weights(tmp_path / f"{n}/checkpoint_last.pt") for n in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


def test_a_batch_without_pairs_logs_what_any_other_does(data, visual):
    """Workers sum their logs by position."""
    options = [*TRANSLATION, *visual, "--untranslated-share", 0.5, "--xe-weight", 0.1]
    task, model, criterion = toy.build(data, *options)
    mixed, alone = (criterion(model, toy.batch(task, [row, PAIRS]))[2] for row in (0, PAIRS + 1))
    assert [(key, torch.is_tensor(value)) for key, value in mixed.items()] == [
        (key, torch.is_tensor(value)) for key, value in alone.items()
    ]
    assert (alone["total/xe"], alone["count/xe"]) == (0, 0) and mixed["total/xe"] > 0


def test_pairs_need_no_ids_and_unrelated_features_are_still_refused(
    data, toy_features, toy_matcher, tmp_path
):
    prepared = PreparedData(data)
    splits = {name: Split.read(prepared, name) for name in ("train", "valid")}
    splits["train"].ids = None
    write_like(prepared, tmp_path / "data", splits)
    write_shuffled(FeatureStore(toy_features), tmp_path / "wrong.h5", seed=1)

    def update(features, policy):
        options = [*SCST, "--untranslated-share", 0.5, "--matcher-path", toy_matcher]
        options += ["--video-features", features, "--missing-videos", policy]
        task, model, criterion = toy.build(tmp_path / "data", *TRANSLATION, *options)
        return criterion(model, toy.batch(task, [0, PAIRS, PAIRS + 1]))[2]

    assert update(toy_features, "keep")["count/reward_matcher"] == 2
    with pytest.raises(InputError, match="its cosines are noise"):
        update(tmp_path / "wrong.h5", "keep")
    with pytest.raises(InputError, match="drop leaves none"):
        update(toy_features, "drop")


def test_what_cannot_work_is_refused(data, toy_data, visual):
    def refused(folder, message, *options):
        with pytest.raises(InputError, match=message):
            toy.build(folder, *TRANSLATION, *options)[0].load_dataset("train")

    half, text_only = ["--untranslated-share", 0.5], [*SCST, "--visual-weight", 0]
    refused(data, "needs a reward that takes no reference", *text_only, *half)
    refused(toy_data, "--captions en=FILE", *visual, *half)
    refused(data, "0 to 0.99, or 1", *visual, "--untranslated-share", 50)
    stock = ["--task", "translation", "--extra-rewards", "source_length=1"]
    refused(data, "needs --task video_translation", *text_only, *half, *stock)


def test_added_words_are_counted_and_the_commonest_are_named(monkeypatch, caplog):
    monkeypatch.setattr(added_words, "FIRST_WINDOW", 3)
    outputs = ["ein roter hund", "ein roter roter ball", "ein junge"]
    references = ["ein hund", "ein roter junge", "ein ball"]
    with caplog.at_level(logging.INFO):
        assert added_words.AddedWords("none").count(outputs, references, tally=True) == 4
    # `ball` and `junge` are each added once and missed once.
    assert caplog.messages == ["words added most to the last 3 references: 'roter' +2"]
