"""Masked data through the real commands, on generated scenes whose video shows the colour."""

import json

import pytest

from tests import toy
from tests.commands import refused, run
from vmt_fairseq.data.prepared import PreparedData


@pytest.fixture(scope="module")
def masked(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked") / "data"
    run("vmt", "probe", "mask", toy_data, "--colours", "--out", folder)
    return folder


@pytest.fixture(scope="module")
def fusion(masked, toy_translator, toy_features):
    options = ["--task", "video_translation", "--arch", "fusion_from_checkpoint"]
    options += ["--fusion", "dec-init", "--finetune-from-model", toy_translator]
    options += ["--video-features", toy_features, "--video-dropout", 0, "--dropout", 0]
    options += ["--optimizer", "adam", "--lr", 0.01, "--batch-size", 48, "--max-update", 70]
    folder = masked.parent / "fusion"
    toy.train(masked, folder, *options, "--disable-validation", "--save-interval", 1000)
    return folder / "checkpoint_last.pt"


def test_a_checkpoint_learns_the_masked_colour_from_the_video(masked, fusion, toy_features):
    options = "--path", fusion, "--split", "valid", "--video-features", toy_features
    lines = run("vmt", "translate", masked, *options).stdout.splitlines()
    references = PreparedData(masked).text("valid", "de")
    pairs = zip(lines, references, strict=True)
    # Without the video, a quarter of the 48 would be right.
    assert sum(line.split()[0] == reference.split()[0] for line, reference in pairs) > 40


def test_the_adversary_gives_each_line_its_video(masked, fusion, toy_features):
    pytest.importorskip("HanTa")
    command = "probe", "adversary", masked, "--path", fusion, "--split", "valid", "--json"
    assert "reads the video" in refused(*command)
    rules = json.loads(run("vmt", *command, "--video-features", toy_features).stdout)["rules"]
    assert rules["numeral"] == {"touched": 0}
    assert rules["noun"]["baseline_chrf"] > 95
