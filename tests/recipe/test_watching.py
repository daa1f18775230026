"""No stage counts as up to date, and no result is published, after what it read has changed."""

import json
import os
from pathlib import Path

import pytest

from vmt_fairseq.recipe.stage import Stage, Word
from vmt_fairseq.recipe.watching import watched_places


def test_a_prefix_that_is_also_a_folder_is_watched_as_both(workspace):
    Path("valid").mkdir()
    Path("valid.de").write_text("old")
    workspace.run("text=valid")
    assert workspace.run("text=valid") == []
    for name in ("valid.de", "valid.ids", "valid/clip.mp4"):
        Path(name).write_text("new")
        assert workspace.run("text=valid") == ["a"]
    Path("valid/__pycache__").mkdir()
    Path("valid/__pycache__/x.pyc").touch()
    assert workspace.run("text=valid") == []


def test_a_path_in_a_setting_or_in_the_command_is_watched(workspace):
    Path("word").write_text("old")
    workspace.run("second=word")
    Path("word").write_text("new")
    assert workspace.run("second=word") == ["b.seed1", "c"]
    assert (workspace.out / "c/out").read_text() == "text one new 1"
    Path("word").write_text("old")
    assert workspace.run("second=word") == []
    assert (workspace.out / "c/out").read_text() == "text one old 1"
    Path("join.py").write_text(Path("join.py").read_text() + "# edited")
    assert len(workspace.run("second=word")) == 4


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "vmt prepare text --train train --valid=valid -s en --out new",
            {"train.*", "valid", "valid.*"},
        ),
        ("vmt prepare text --test new=train --like data", {"train.*", "data"}),
        (
            "vmt translate data --split valid --path a.pt:b.pt --output new.txt",
            {"data", "a.pt", "b.pt"},
        ),
        (
            "fairseq-train data --valid-subset valid --user-dir vmt_fairseq --log-file a.pt",
            {"data"},
        ),
        ("fairseq-train gone --matcher-path valid --tensorboard-logdir ./data", {"valid"}),
        ("tool . /dev/null --cache_dir data en " + "x" * 300, {"en", "en.*", "data", "data.*"}),
        ("vmt filter gone --alignments links --keep text", {"links"}),
    ],
)
def test_which_words_count_as_paths(workspace, command, expected):
    for name in ("valid", "data", "text", "en", "vmt_fairseq"):
        Path(name).mkdir()
    for name in ("train.en", "valid.en", "data.log", "a.pt", "b.pt", "links"):
        Path(name).touch()
    stage = Stage("a", tuple(map(Word.of, command.split())))
    assert set(watched_places(stage, workspace.out)) == expected


@pytest.mark.parametrize("editor", ["a", "b"])
def test_an_input_edited_during_a_run_gives_no_results(workspace, editor):
    workspace.write("""
        format_version: 1
        inputs: {text: my text.txt}
        stages:
          a: sh -c 'cat "$1" > "$2/out"; [ ! -e a ] || echo new > "$1"' sh ${text} ${here}
          b: sh -c '[ ! -e b ] || echo new > "my text.txt"' sh ${stage.a}/out
    """)
    Path(editor).touch()
    assert "my text.txt changed during the run" in workspace.refused()
    assert not (workspace.out / "results.json").exists()
    Path(editor).unlink()
    workspace.run()
    assert (workspace.out / "a/out").read_text() == "new\n"
    # The work of a stage under which the file changed is of neither version.
    assert (workspace.out / "superseded/a-spoilt").exists() == (editor == "a")


def test_a_stage_of_the_first_release_is_judged_by_the_dates_of_such_files(workspace):
    Path("word").write_text("old")
    workspace.run("second=word")

    def forget():
        for path in workspace.out.glob("*/stage.json"):
            record = json.loads(path.read_text())
            added = ("watched", "rewards", "gpus")
            path.write_text(json.dumps({key: record[key] for key in record if key not in added}))

    forget()
    assert workspace.run("second=word") == []
    forget()
    os.utime(workspace.out / "b.seed1/command.sh", (0, 0))
    assert workspace.run("second=word") == ["b.seed1"]


@pytest.mark.parametrize(
    "command",
    [
        "./extra.sh ${here}/out",
        "sh -c 'cat extra.sh > ${here}/out'",
        "python -S join.py ${here}/out ${stage.first}/out:extra.sh",
    ],
)
def test_a_program_and_a_file_inside_a_longer_argument_are_inputs(workspace, command):
    workspace.write(f"""
        format_version: 1
        stages:
          first: touch ${{here}}/out
          a: {command}
    """)
    for version, redone in (("old", 0), ("old", 0), ("new", 1)):
        Path("extra.sh").write_text(f'#!/bin/sh\necho {version} > "$1"')
        Path("extra.sh").chmod(0o755)
        workspace.out = workspace.folder / "run"
        workspace.run()
        assert len(list(workspace.out.glob("superseded/a-*"))) == redone


@pytest.mark.parametrize(("given", "file"), [("more.txt",) * 2, ("./more", "more.en")])
def test_a_file_that_appears_after_its_stage_has_run_is_a_change(workspace, given, file):
    workspace.run(f"second={given}")
    assert workspace.run(f"second={given}") == []
    Path(file).write_text("found")
    assert workspace.run(f"second={given}")[0] == "b.seed1"
    assert workspace.run(f"second={given}") == []


def test_a_file_that_a_stage_creates_outside_its_folder_does_not_outdate_it(workspace):
    Path("elsewhere").mkdir()
    workspace.write("""
        format_version: 1
        stages: {a: python -S join.py elsewhere/out word}
    """)
    assert workspace.run() == ["elsewhere"] and workspace.run() == []


def test_an_options_name_makes_no_file_an_output(workspace):
    workspace.write("""
        format_version: 1
        stages:
          a: python -S join.py ${here}/out --out-of-domain word
    """)
    for text in ("old", "new"):
        Path("word").write_text(text)
        assert workspace.run() == ["a"]
