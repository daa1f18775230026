"""Corrupted captions in a matcher's training, and the probe that shows what they are for."""

import json
from difflib import SequenceMatcher

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.commands import run
from vmt_fairseq.matching.corruption import KINDS, corrupted
from vmt_fairseq.matching.ranking_loss import corruption_loss
from vmt_fairseq.probes.stuffing import stuffed_copies

END = 1


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from(KINDS), st.integers(0, 1000))
def test_a_copy_differs_by_one_span_of_its_kind(length, other_length, kind, seed):
    own, foreign = [*range(10, 10 + length)], [*range(50, 50 + other_length)]
    captions = np.array([*own, END]), np.array([*foreign, END])
    *copy, end = corrupted(*captions, kind, np.random.default_rng(seed)).tolist()
    assert end == END and END not in copy
    lost, gained = set(own) - set(copy), set(copy) - set(own)
    assert bool(lost) == (kind in ("dropped", "swapped"))
    assert bool(gained) == (kind in ("added", "swapped")) and gained <= set(foreign)
    repeats = len(copy) - len(set(copy))
    assert bool(repeats) == (kind == "repeated") and max(len(lost), len(gained)) <= 4
    if not repeats:
        edits = SequenceMatcher(None, own, copy).get_opcodes()
        assert sum(tag != "equal" for tag, *_ in edits) == 1


def test_corruption_loss_by_hand():
    whole, copies = torch.tensor([0.5, 0.5, 0.5, 0.5]), torch.tensor([0.6, 0.45, 0.1, 0.5])
    changed = torch.tensor([True, True, True, False])
    assert corruption_loss(whole, copies, changed, margin=0.2).item() == pytest.approx(0.3 + 0.15)


def test_stuffed_copies_by_hand():
    assert stuffed_copies("a dog runs", unspaced=False) == [
        "a a a dog runs",
        "a dog dog dog runs",
        "a dog runs runs runs",
    ]
    assert stuffed_copies("一个男人正在跑步", unspaced=True)[1] == "一个男人男人男人正在跑步"


def test_corrupted_captions_teach_a_matcher_to_refuse_stuffing(
    toy_data, toy_features, toy_matcher, tmp_path
):
    video = ["--video-features", toy_features]
    options = [*toy.MATCHER, *video, "--max-update", 60, "--corrupted-captions"]
    toy.train(toy_data, tmp_path / "m", *options, "--save-interval", 99, "--validate-interval", 99)
    plain, guarded = (
        json.loads(
            run("vmt", "probe", "stuffing", toy_data, "--matcher-path", m, *video, "--json").stdout
        )
        for m in (toy_matcher, tmp_path / "m/checkpoint_last.pt")
    )
    assert plain["captions"] == 48 and plain["lang"] == "de"
    assert guarded["preferred"] > 90 > plain["preferred"] and guarded["gain"] < plain["gain"]
