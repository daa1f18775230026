import os
import signal
import subprocess
import sys

import pytest

from tests.commands import run
from vmt_fairseq.cli.main import build_parser, main
from vmt_fairseq.files import new_output


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("translate data --path a.pt --split test --path b.pt", "--path"),
        ("translate data --path a.pt --split test --beam 5 --beam=8", "--beam"),
        ("translate data --path a.pt --split test --split valid", "--split"),
        ("features import a.npy --out a.h5 --out b.h5", "--out"),
        ("--user-dir mine average a.pt --out b.pt --user-dir yours", "--user-dir"),
    ],
)
def test_a_second_value_never_replaces_the_first(command, option, capsys):
    with pytest.raises(SystemExit):
        main(command.split())
    assert f"{option} is given twice" in capsys.readouterr().err


def test_the_same_value_twice_and_a_second_command_line_are_fine():
    parser = build_parser()
    assert parser.parse_args(["average", "a", "--out", "b", "--out", "b"]).out.name == "b"
    assert parser.parse_args(["average", "a", "--out", "c"]).out.name == "c"


def vmt_into(output, *argv, cwd, unbuffered=""):
    (cwd / "text").write_text("a dog runs\n")
    environment = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    streams = {"stdout": output, "stderr": subprocess.PIPE, "text": True}
    finished = subprocess.run([sys.executable, *argv], cwd=cwd, env=environment, **streams)
    return finished.returncode, finished.stderr


@pytest.mark.parametrize(
    ("command", "unbuffered", "status"),
    [("score text --ref text", "", 141), ("score text --ref text", "1", 141), ("--help", "", 0)],
)
def test_a_reader_that_has_left_is_no_error(tmp_path, command, unbuffered, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        argv = "-m", "vmt_fairseq", *command.split()
        assert vmt_into(pipe, *argv, cwd=tmp_path, unbuffered=unbuffered) == (status, "")


def test_any_other_broken_pipe_is_reported(monkeypatch, capsys):
    def write_to_a_dead_worker(args):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w") as pipe:
            pipe.write("work")

    monkeypatch.setattr("vmt_fairseq.cli.average._run", write_to_a_dead_worker)
    assert main(["average", "a.pt", "--out", "mean.pt"]) == 1
    assert "Broken pipe" in capsys.readouterr().err


def terminated_while_writing():
    from vmt_fairseq.cli import average

    def write(args):
        with new_output(args.out) as scratch:
            scratch.write_text("half")
            os.kill(os.getpid(), signal.SIGTERM)
            signal.pause()

    average._run = write
    return main()


def test_a_terminated_command_leaves_nothing_behind(tmp_path):
    entry = "tests.cli.test_main:terminated_while_writing"
    finished = run(entry, "average", "a.pt", "--out", "mean.pt", check=False, cwd=tmp_path)
    assert finished.returncode == 143
    assert not any(tmp_path.iterdir())
