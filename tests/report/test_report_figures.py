"""Curves from logs, and the geometry and marks that the report draws."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.recipe.logs import MAX_POINTS, read_curves
from vmt_fairseq.report.changes import mark
from vmt_fairseq.report.charts import Axis, histogram


def line(tag, text):
    return f"2025-01-01 00:00:00 | INFO | {tag} | {text}\n"


def simple(tag, **figures):
    if tag == "train_inner":
        pairs = ", ".join(f"{name}={value}" for name, value in figures.items())
        return line(tag, f"epoch 001:     20 / 907 {pairs}")
    pairs = " | ".join(f"{name} {value}" for name, value in figures.items())
    return line(tag, "epoch 001 | " + (tag != "train") * f"valid on '{tag}' subset | " + pairs)


def as_json(tag, **figures):
    prefix = "" if tag == "train_inner" else f"{tag}_"
    return line(tag, json.dumps({"epoch": 1} | {prefix + k: str(v) for k, v in figures.items()}))


@pytest.fixture
def curves(tmp_path):
    def read(*lines):
        (tmp_path / "log").write_bytes(b"\xff\n" + "".join(lines).encode())
        return read_curves(tmp_path / "log")

    return read


@pytest.mark.parametrize("log", [simple, as_json])
def test_a_resumed_training_forgets_what_its_checkpoint_lacks(curves, log):
    found = curves(
        *(log("train_inner", gate=n / 100, num_updates=n) for n in (10, 20, 30, 40)),
        log("dev", bleu=5, num_updates=20),
        log("test", bleu=77, num_updates=20),
        log("dev", bleu=9, num_updates=40),
        line("fairseq.trainer", "Loaded checkpoint /a/checkpoint_last.pt (epoch 1 @ 20 updates)"),
        log("train_inner", gate="1e-05", reward_mine="nan", num_updates=30),
        log("train", gate=0.9, num_updates=30),
        log("train_inner", gate=1, num_updates=400)[:-2],
    )
    assert found["train/gate"] == [(10, 0.1), (20, 0.2), (30, 1e-5)]
    assert found["valid/bleu"] == [(20, 5)] and "train/reward_mine" not in found


@pytest.mark.parametrize("log", [simple, as_json])
def test_short_epochs_give_the_curve(curves, log):
    found = curves(*(log("train", grounding_loss=-n, num_updates=n) for n in (3, 6)))
    assert found["train/grounding_loss"] == [(3, -3), (6, -6)]


def test_a_long_curve_is_thinned_and_keeps_its_ends(curves):
    found = curves(*(simple("train_inner", gate=2 * n, num_updates=n) for n in range(1, 3001)))
    curve = found["train/gate"]
    assert len(curve) == MAX_POINTS and (curve[0], curve[-1]) == ((1, 2), (3000, 6000))
    assert all(value == pytest.approx(2 * update) for update, value in curve)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5))
def test_an_axis_holds_its_values(values):
    axis = Axis.over(values, 10, 110)
    assert all(10 <= axis.at(value) <= 110 for value in values)
    assert 2 <= len(axis.ticks) <= 9


def test_a_histogram_keeps_signs_and_outliers():
    plot = histogram([0, 0, -1e-12, 1e6, *[0.5] * 99])
    assert (plot.below, plot.zero, plot.above) == (1, 2, 100)
    assert [(bar.above, bar.count) for bar in plot.bars] == [*[(False, 1), (True, 99), (True, 1)]]
    assert histogram([0.0]).bars == []


def test_chinese_is_marked_by_character_and_german_by_word():
    before, after = mark("一只狗在跑。", "一只猫在跑步。", by_character=True)
    assert [text for text, differs in before if differs] == ["狗"]
    assert [text for text, differs in after if differs] == ["猫", "步"]
    _, after = mark("ein hund läuft", "ein hunde läuft", by_character=False)
    assert after == [("ein ", False), ("hunde", True), (" läuft", False)]


@given(st.text("ab 狗\t\u2028"), st.text("ab 狗\t\u2028"), st.booleans())
def test_marking_loses_nothing(before, after, by_character):
    marked = mark(before, after, by_character=by_character)
    assert ["".join(text for text, _ in pieces) for pieces in marked] == [before, after]
