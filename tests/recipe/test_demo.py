"""`vmt demo`, on the real commands."""

import json
import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from tests import commands
from vmt_fairseq.cli.main import main
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.files import read_lines
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.recipe.logs import read_curves
from vmt_fairseq.report.changes import changed_sentences
from vmt_fairseq.report.run import Run


def test_the_demo_learns_beside_its_controls_and_can_run_twice(tmp_path, capsys, started):
    assert main(["demo", "--out", str(tmp_path / "a demo")]) == 0
    shown = capsys.readouterr().out
    results = json.loads((tmp_path / "a demo/results.json").read_text())
    systems = {name: splits["test"] for name, splits in results["systems"].items()}
    assert "synthetic" in shown and "\n  after   一个" in shown
    # A few outputs that loop can sway BLEU, and which ones do depends on the processor's rounding.
    for system, control in (("bleu", "cross_entropy"), ("reranked", "both")):
        assert systems[system]["chrf"] > systems[control]["chrf"] + 1
        assert f"{systems[system]['controls'][control]['bleu_gain']:+.1f} BLEU" in shown
    assert systems["reranked_wrong_video"]["chrf"] < systems["reranked"]["chrf"] - 1
    right, wrong = (
        read_curves(tmp_path / f"a demo/{name}/log.txt")["train/reward_matcher"][-1][1]
        for name in ("both", "both_wrong_video")
    )
    assert right > wrong + 0.1
    assert "also chose" not in shown and "also stand in" not in shown
    # Chance is 1.
    assert results["recall"]["test"]["text_to_video"]["r1"] > 40
    started.clear()
    assert main(["demo", "--out", str(tmp_path / "a demo")]) == 0
    assert capsys.readouterr().out == shown and not started

    moved = Path(shutil.move(tmp_path / "a demo", tmp_path / "moved"))
    assert main(["report", str(moved)]) == 0
    page = (moved / "report.html").read_text(encoding="utf-8")
    for part in ("are synthetic", "Validation BLEU", "Visual reward of", "R@10"):
        assert part in page
    assert "Left out" not in page and f"torch {metadata.version('torch')}" in page

    change = next(each for each in changed_sentences(Run(moved)) if each.system == "both")
    sentence = change.better.shown[0]
    store = FeatureStore(moved / "features/features.h5")
    matcher = Matcher.load(moved / "matcher/checkpoint_best.pt")
    video = read_lines(moved / "prepare/data/test.ids")[sentence.line - 1]
    texts = ["".join(text for text, _ in pieces) for pieces in sentence.marked]
    cosines = matcher.similarity(texts, [store[video]] * 2, lang="zh")
    assert sentence.cosine == pytest.approx(cosines.tolist(), abs=1e-5)


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "holds other things" in commands.refused("demo", "--out", tmp_path)
    assert os.listdir(tmp_path) == ["notes"]
