import shutil

import h5py
import numpy as np
import pytest
import torch

from tests import toy
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.probes.wrong_videos import write_shuffled

SCST = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
SCST += ["--criterion", "multimodal_scst"]


def cosines_of_references(data, features, matcher, *options):
    """The criterion's whole reward and its cosine for each reference, in the order of the data."""
    argv = [*SCST, "--video-features", features, "--matcher-path", matcher, *options]
    task, _, criterion = toy.build(data, *argv)
    sample = toy.batch(task, range(8))
    batch = criterion._read(sample)
    rewarded = criterion._rewarded(batch.references[:, None], batch, sample, "train")
    scores = zip(
        rewarded.rewards[:, 0].tolist(), rewarded.parts["matcher"][:, 0].tolist(), strict=True
    )
    by_id = dict(zip(batch.ids, scores, strict=True))
    return [by_id[index] for index in range(8)]


def test_reward_is_cosine_plus_twice_bleu_whatever_the_vocabulary(
    toy_data, toy_features, toy_matcher, tmp_path
):
    store = FeatureStore(toy_features)
    matcher = Matcher.load(shutil.copy(toy_matcher, tmp_path / "moved.pt"), cpu=True)
    texts = (toy_data / "train.de").read_text().splitlines()[:8]
    expected = matcher.similarity(texts, [store[f"train{row}"] for row in range(8)])
    other = toy.write_data(tmp_path / "other", vocab_size=35)
    assert (other / "dict.de.txt").read_text() != (toy_data / "dict.de.txt").read_text()
    for data in (toy_data, other):
        totals = [total for total, _ in cosines_of_references(data, toy_features, toy_matcher)]
        assert totals == pytest.approx([cosine.item() + 2 for cosine in expected], abs=1e-5)


def test_the_matcher_can_see_other_features_than_the_model(
    toy_data, toy_features, toy_matcher, tmp_path
):
    wrong = tmp_path / "wrong.h5"
    write_shuffled(FeatureStore(toy_features), wrong, seed=1)
    arguments = toy_data, toy_features, toy_matcher, "--matcher-features", wrong
    with pytest.raises(InputError, match="its cosines are noise"):
        cosines_of_references(*arguments)
    expected = cosines_of_references(toy_data, wrong, toy_matcher, "--skip-matcher-check")
    assert cosines_of_references(*arguments, "--skip-matcher-check") == expected


def test_pair_without_video_gets_the_text_reward_alone(toy_data, toy_matcher, tmp_path):
    features = toy.write_features(tmp_path / "f.h5", without={"train3"})
    scores = cosines_of_references(toy_data, features, toy_matcher, "--missing-videos", "keep")
    assert [index for index, (_, cosine) in enumerate(scores) if np.isnan(cosine)] == [3]
    assert scores[3][0] == pytest.approx(2)


def test_unrelated_features_are_refused_unless_they_are_a_control(toy_data, toy_matcher, tmp_path):
    with h5py.File(tmp_path / "noise.h5", "w") as file:
        for row, features in enumerate(np.random.default_rng(0).normal(size=(48, 2, 11))):
            file[f"train{row}"] = features
    arguments = toy_data, tmp_path / "noise.h5", toy_matcher
    with pytest.raises(InputError, match=r"own video to another in \d+% of comparisons \(48 "):
        cosines_of_references(*arguments)
    assert len(cosines_of_references(*arguments, "--skip-matcher-check")) == 8


def test_casting_or_training_the_criterion_leaves_the_matcher_alone(
    toy_data, toy_features, toy_matcher
):
    argv = [*SCST, "--video-features", toy_features, "--matcher-path", toy_matcher]
    task, model, criterion = toy.build(toy_data, *argv)
    optimizer = torch.optim.SGD([*model.parameters(), *criterion.parameters()], lr=1)
    criterion.half().train()(model, toy.batch(task, range(8)))[0].backward()
    optimizer.step()
    matcher = criterion.rewards._rewards["matcher"].matcher.encoder.model
    assert not criterion.state_dict() and not matcher.training
    torch.testing.assert_close(matcher.state_dict(), toy.weights(toy_matcher), rtol=0, atol=0)


def test_unusable_matchers_are_refused(
    toy_data, toy_features, toy_matcher, toy_translator, tmp_path
):
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file["train0"] = [[1.0] * 30]
    tokenized = toy.write_data(tmp_path / "tokenized", tokenized=True)
    for data, features, matcher, options, message in [
        (toy_data, toy_features, toy_translator, [], "is not a matcher"),
        (toy_data, tmp_path / "wide.h5", toy_matcher, [], "width 11, but .* has width 30"),
        (toy_data, toy_features, toy_matcher, ["-s", "de", "-t", "en"], "reads de, not en"),
        (tokenized, toy_features, toy_matcher, [], "trained on raw text"),
    ]:
        with pytest.raises(InputError, match=message):
            cosines_of_references(data, features, matcher, *options)
    with pytest.raises(InputError, match="--visual-weight 0"):
        toy.build(toy_data, *SCST)


def test_features_from_another_backbone_are_refused(toy_matcher, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["clip"] = [[1.0] * 11]
        file.attrs["vmt_extraction"] = '{"backbones": ["b"], "fps": 8}'
    matcher = Matcher.load(toy_matcher, cpu=True)
    matcher.encoder.feature_kind = FeatureKind(11, {"backbones": ["a"], "fps": 8})
    with pytest.raises(InputError, match=r"backbones: \['a'\], now \['b'\]"):
        matcher.check_features(FeatureStore(tmp_path / "f.h5"))
