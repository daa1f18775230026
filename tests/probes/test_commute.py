import json

import pytest

from tests.commands import refused, run
from vmt_fairseq.errors import InputError
from vmt_fairseq.probes.commute import ContrastiveSet


def test_stock_model_scores_fifty(real_data, tmp_path):
    stock, commute = real_data / "stock_model", real_data / "commute"
    (tmp_path / "text.en").write_text("a dog .\n")
    (tmp_path / "text.de").write_text("ein hund .\n")
    options = ["--train", tmp_path / "text", "--valid", tmp_path / "text", "-s", "en", "-t", "de"]
    run("vmt", "prepare", "text", *options, "--tokenized", "--like", stock, "--out", tmp_path / "d")
    command = ["probe", "commute", tmp_path / "d", "--path", stock / "model.pt", "--commute"]
    found = json.loads(run("vmt", *command, commute / "en-de", "--json").stdout)
    assert (found["accuracy"], found["lines"], found["ties"]) == (50, 300, 0)
    assert "has no correct.de" in refused(*command, commute / "en-zh")


def test_a_hit_needs_a_strictly_lower_perplexity(tmp_path):
    (tmp_path / "right").write_text("2\n3\n4\n5\n")
    (tmp_path / "wrong").write_text("2.5\n3\n1\n4\n")
    command = [
        "probe",
        "commute",
        "--correct",
        tmp_path / "right",
        "--incorrect",
        tmp_path / "wrong",
    ]
    found = json.loads(run("vmt", *command, "--json").stdout)
    assert (found["accuracy"], found["ties"]) == (25, 1)
    (tmp_path / "wrong").write_text("-2.5\n-3\n-1\n-4\n")
    assert "log-probabilities" in refused(*command)


def test_files_are_brought_to_form_and_must_match(tmp_path):
    (tmp_path / "src.en").write_bytes(b"\xef\xbb\xbfThe bank.\r\n\r\n")
    (tmp_path / "correct.de").write_text("Das Ufer.")
    (tmp_path / "incorrect.de").write_text("Die Bank.\n")
    found = ContrastiveSet.read(tmp_path, "en", "de", tokenized=True)
    assert found == ContrastiveSet(["the bank ."], ["das ufer ."], ["die bank ."])
    (tmp_path / "incorrect.de").write_text("Die Bank.\nDas Ufer.\n")
    with pytest.raises(InputError, match=r"incorrect\.de has 2 lines"):
        ContrastiveSet.read(tmp_path, "en", "de", tokenized=True)
