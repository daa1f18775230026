"""`vmt demo`, on the real commands."""

import json
import os
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import sacrebleu

from tests import commands
from vmt_fairseq import Translator
from vmt_fairseq.cli.main import main
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.files import read_lines
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.recipe.logs import read_curves
from vmt_fairseq.report.changes import changed_sentences
from vmt_fairseq.report.run import Run


def content_words(sentence):
    """Without the words that only vary the wording, which no reader would call a gain."""
    return set(re.findall(r"\w+", sentence)) - {"in", "wearing", "with", "sporting", "donning"}


def check_the_baseline(run):
    """On valid, it has stopped improving, and the control has the best length penalty."""
    curve = [score for _, score in read_curves(run / "transformer/log.txt")["valid/bleu"]]
    # What is left is its guesses at unseen words and hidden genders, which change at random.
    assert curve[-3:] == pytest.approx([curve[-1]] * 3, abs=5)
    data = PreparedData(run / "prepare/data")
    translator = Translator.load(run / "transformer/checkpoint_last.pt", data=run / "prepare/data")

    def bleu(lenpen):
        lines = translator.translate(data.text("valid", "zh"), lenpen=lenpen)
        return sacrebleu.corpus_bleu(lines, [data.text("valid", "en")]).score

    chosen = re.search(
        r"--lenpen (\S+)", (run / "translate/length_penalty/test/command.sh").read_text()
    )
    assert bleu(float(chosen[1])) > max(map(bleu, (0, 0.7, 5))) - 0.5


def test_the_demo_learns_beside_its_controls_and_can_run_twice(tmp_path, capsys, started):
    assert main(["demo", "--out", str(tmp_path / "a demo")]) == 0
    shown = capsys.readouterr().out
    results = json.loads((tmp_path / "a demo/results.json").read_text())
    systems = {name: splits["test"] for name, splits in results["systems"].items()}
    assert "synthetic" in shown and "kept its start" not in shown
    # Each bound is at most about half the smallest gain seen over several seeds.
    for system, before, least in (
        ("bleu", "transformer", 2),
        ("bleu", "length_penalty", 2),
        ("bleu", "cross_entropy", 2),
        ("both", "bleu", 1.5),
        ("reranked", "both", 1),
    ):
        assert systems[system]["bleu"] > systems[before]["bleu"] + least
    assert f"gives {systems['both']['bleu'] - systems['bleu']['bleu']:+.1f} BLEU" in shown
    for system in ("both", "reranked"):
        assert systems[f"{system}_wrong_video"]["bleu"] < systems[system]["bleu"] - 2
    for system in ("transformer", "bleu"):
        assert systems[system]["length_ratio"] == pytest.approx(1, abs=0.03)
    check_the_baseline(tmp_path / "a demo")

    examples = re.findall(r"source +(.*)\n.*\n  before +(.*)\n  after +(.*)", shown)
    data = PreparedData(tmp_path / "a demo/prepare/data")
    pairs = set(zip(data.text("test", "zh"), data.text("test", "en"), strict=True))
    assert len(examples) == 3
    for source, before, after in examples:
        assert (source, after) in pairs and content_words(after) - content_words(before)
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
    cosines = matcher.similarity(texts, [store[video]] * 2, lang="en")
    assert sentence.cosine == pytest.approx(cosines.tolist(), abs=1e-5)


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "holds other things" in commands.refused("demo", "--out", tmp_path)
    assert os.listdir(tmp_path) == ["notes"]
