"""The runner's guarantees, on stages that take no time."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import commands
from vmt_fairseq.cli.main import main
from vmt_fairseq.recipe import checks, fairseq_options, folder, runner, watching


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_and_hold(workspace, stage):
    """A real `vmt run`, caught in `stage` after that has written its output."""
    Path(f"hold-{stage}").touch()
    command = [sys.executable, "-m", "vmt_fairseq", *workspace.argv()]
    process = subprocess.Popen(command, start_new_session=True)
    log = workspace.out / stage / "log.txt"
    wait_for(lambda: log.exists() and "half way" in log.read_text())
    return process


def test_stages_run_in_order_each_in_its_folder(workspace):
    assert workspace.run() == ["a", "b.seed1", "c", "apart"]
    assert (workspace.out / "c/out").read_text() == "text one two 1"
    assert (workspace.out / "a/log.txt").read_text() == "half way\n"
    assert "my text.txt' one" in (workspace.out / "a/command.sh").read_text()
    assert json.loads((workspace.out / "results.json").read_text())["format_version"] == 1


def test_a_rerun_redoes_only_what_changed_and_what_follows(workspace):
    workspace.run()
    assert workspace.run() == []
    assert workspace.run("second=2") == ["b.seed1", "c"]
    assert workspace.run("second=2", "first.word=1") == ["a", "b.seed1", "c"]
    assert (workspace.out / "c/out").read_text() == "text 1 2 1"


def test_more_seeds_keep_the_finished_ones(workspace):
    workspace.run()
    assert workspace.run("seeds=1,2") == ["b.seed2", "c"]
    assert (workspace.out / "c/out").read_text().endswith("b.seed2/out")
    assert workspace.run("seeds=2") == ["c"]


@pytest.mark.parametrize("settled", [0, 10**12])
def test_inputs_count_by_content_not_by_date_or_place(workspace, monkeypatch, settled):
    monkeypatch.setattr(watching, "_SETTLED_NANOSECONDS", settled)
    workspace.run()
    text = Path("my text.txt")
    shutil.copy(text, "copy.txt")
    workspace.out = workspace.out.rename(workspace.folder / "moved")
    assert workspace.run("text=copy.txt") == []
    before = text.stat()
    text.write_text("TEXT")
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert workspace.run() == ["a", "b.seed1", "c"]


def test_a_folder_or_prefix_as_input_covers_all_its_files(workspace):
    Path("corpus/deep").mkdir(parents=True)
    Path("corpus/deep/train.en").write_text("a")
    Path("corpus/deep/loop").symlink_to("..")
    for number, path in enumerate(["corpus", "corpus/deep/train"]):
        workspace.run(f"text={path}")
        Path("corpus/.DS_Store").write_text(path)
        assert workspace.run(f"text={path}") == []
        Path("corpus/deep/train.de").write_text(str(number))
        assert workspace.run(f"text={path}") == ["a"]


def test_a_forgotten_override_loses_no_work(workspace):
    workspace.run("second=dear")
    workspace.run()
    assert workspace.run("second=dear") == []
    assert (workspace.out / "c/out").read_text() == "text one dear 1"


def test_a_lost_output_is_made_again_and_an_edited_one_is_followed(workspace):
    workspace.run()
    (workspace.out / "a/out").unlink()
    assert workspace.run() == ["a"]
    (workspace.out / "a/out").write_text("edited")
    assert workspace.run() == ["b.seed1", "c"]


def test_a_failed_stage_is_not_finished_and_leaves_no_old_results(workspace):
    workspace.run()
    Path("fail-b.seed1").touch()
    message = workspace.refused("second=2")
    assert "stage b.seed1 failed" in message and "out of luck" in message
    assert not (workspace.out / "results.json").exists()
    Path("fail-b.seed1").unlink()
    assert workspace.run("second=2") == ["b.seed1", "c"]


@pytest.mark.parametrize(
    "prefix", ["vmt-fairseq: error", "0: vmt: error", "vmt_fairseq.errors.InputError"]
)
def test_a_stages_own_message_is_shown_whatever_its_launcher_adds(workspace, monkeypatch, prefix):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    saves = 'for to; do :; done; touch "$to/checkpoint_last.pt"'
    Path("launch.sh").write_text(
        f"{saves}; echo '{prefix}: it runs away.'; echo Lower --lr.; seq 50; exit 1"
    )
    workspace.write("""
        format_version: 1
        settings: {launcher: sh launch.sh}
        stages: {train: fairseq-train data}
    """)
    assert "stage train stopped: it runs away.\nLower --lr.\n" in workspace.refused()
    # The resumed training writes to the same log, and fails for another reason.
    Path("launch.sh").write_text("echo no memory; exit 1")
    assert "runs away" not in (message := workspace.refused()) and "no memory" in message


def test_a_stage_that_omits_an_output_fails(workspace):
    workspace.write(Path("recipe.yaml").read_text().replace("${stage.a}/out", "${stage.a}/best"))
    assert "stage a did not write" in workspace.refused()


def test_a_finished_stage_that_lacks_a_file_is_kept_when_it_is_redone(workspace):
    workspace.run()
    (workspace.out / "a/out").rename(workspace.out / "a/renamed")
    assert workspace.run() == ["a"]
    assert (workspace.out / "superseded/a-incomplete/renamed").read_text() == "text one"


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_run_carries_on(workspace, kill):
    if kill is os.kill and sys.platform != "linux":
        pytest.skip("only Linux ends a stage with its runner")
    process = start_and_hold(workspace, "b.seed1")
    kill(process.pid, signal.SIGKILL)
    process.wait()
    # The lock comes free although the stage was never let go, so the stage has died too.
    with folder.claim(workspace.out):
        Path("hold-b.seed1").unlink()
    assert workspace.run() == ["b.seed1", "c", "apart"]


def test_two_runs_never_share_a_folder_even_through_an_orphan(workspace, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_WAIT_SECONDS", 0.2)
    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    Path("join.py").write_text(stubborn + Path("join.py").read_text())
    process = start_and_hold(workspace, "a")
    try:
        assert f"in use by another run (process {process.pid}" in workspace.refused()
        process.kill()
        process.wait()
        assert "a stage that outlived it" in workspace.refused()
    finally:
        Path("hold-a").unlink()
    monkeypatch.setattr(folder, "LOCK_WAIT_SECONDS", 60)
    assert workspace.run() == ["a", "b.seed1", "c", "apart"]


def test_a_kill_between_any_two_renames_loses_nothing(workspace, monkeypatch):
    workspace.write("""
        format_version: 1
        settings: {word: old}
        stages:
          a: python -S join.py ${here}/out ${word}
    """)
    left = float("inf")

    def dying(rename):
        def step(*paths):
            nonlocal left
            left -= 1
            if left < 0:
                raise KeyboardInterrupt
            rename(*paths)

        return step

    monkeypatch.setattr(os, "replace", dying(os.replace))
    monkeypatch.setattr(Path, "rename", dying(Path.rename))
    workspace.run()
    statuses = []
    for steps in range(11):
        left = steps
        statuses.append(main(workspace.argv(f"word=new{steps}")))
        left = float("inf")
        workspace.run(f"word=new{steps}")
        assert (workspace.out / "a/out").read_text() == f"new{steps}"
    assert statuses[0] == 130 and statuses[-1] == 0
    assert workspace.run() == []


def test_nothing_of_the_users_is_touched(workspace):
    (workspace.out / "a").mkdir(parents=True)
    (workspace.out / "a/thesis").write_text("mine")
    assert "holds other things than a run" in workspace.refused()
    assert os.listdir(workspace.out) == ["a"]

    workspace.out = workspace.folder / "run"
    workspace.run()
    (workspace.out / "b.seed2").mkdir()
    (workspace.out / "b.seed2/thesis").write_text("mine")
    assert "b.seed2 is in the way" in workspace.refused("seeds=2")
    assert "the run may replace" in workspace.refused("text=run/c/out")
    assert "holds the run's folder" in workspace.refused("text=.")
    assert (workspace.out / "b.seed2/thesis").read_text() == "mine"


def test_all_inputs_are_checked_before_the_first_stage(workspace):
    Path("empty").mkdir()
    workspace.write("""
        format_version: 1
        inputs: {gone: nowhere.json, hollow: empty, unused: nowhere}
        stages:
          a: python -S join.py ${here}/out
          b: python -S join.py ${here}/out ${stage.a}/out ${gone} zh=${hollow}
    """)
    message = workspace.refused()
    assert "nowhere.json does not exist. Give gone=PATH" in message
    assert "empty is empty" in message and "unused" not in message
    assert not workspace.out.exists()


def examine_commands():
    print(json.dumps([fairseq_options.examine(each) for each in json.loads(sys.argv[1])]))


def test_all_commands_are_checked_before_the_first_stage(workspace, monkeypatch):
    # A forked process need not import fairseq again. The examples' tests start the real program.
    def forked(*_, input, **__):
        return commands.run("tests.recipe.test_runner:examine_commands", input)

    monkeypatch.setattr(checks, "subprocess", SimpleNamespace(run=forked))
    workspace.write("""
        format_version: 1
        stages:
          a: python -S join.py ${here}/out
          b: vmt score x --reference y --langg zh
          c: fairseq-train data --arch vmt_transformer --task video_translation --dropuot 0.1
          d: fairseq-train data --arch vmt_transformer --max-update many
          e: fairseq-train data --arch from_checkpoint --finetune-from-model ${stage.a}/out
          f: no-such-program
          g: fairseq-train data --arch vmt_transformer --max-sentences 8 --batch-size=128
    """)
    problems = workspace.refused("launcher=no-such-launcher -n 2").splitlines()[1:]
    assert len(problems) == 6 and "--max-sentences and --batch-size are the same" in problems[-1]
    for expected in ["b: ", "--langg", "Did you mean --dropout?", "d: ", "'many'", "-program"]:
        assert expected in "".join(problems)
    assert "no-such-launcher" in "".join(problems) and not Path("ran.txt").exists()


def test_a_launcher_that_does_not_wait_is_refused(workspace):
    Path("sbatch").write_text('#!/bin/sh\nshift; exec "$@"')
    Path("sbatch").chmod(0o755)
    assert "sbatch does not wait" in workspace.refused("other_launcher=./sbatch --gpus=1")
    assert len(workspace.run("other_launcher=./sbatch --wait")) == 4


def test_a_training_by_the_users_own_script_is_resumed_and_never_emptied(workspace):
    Path("train.sh").write_text('echo epoch >> "$1/checkpoint_last.pt"; [ ! -e fail ]')
    workspace.write("""
        format_version: 1
        settings: {name: checkpoint_last.pt}
        stages:
          train: sh train.sh ${here}
          use: python -S join.py ${here}/out ${stage.train}/${name}
    """)
    Path("fail").touch()
    workspace.refused()
    Path("fail").unlink()
    workspace.run()
    assert "is finished, but has no" in workspace.refused("name=mistyped.pt")
    assert (workspace.out / "train/checkpoint_last.pt").read_text() == "epoch\nepoch\n"


def test_an_interrupted_extraction_keeps_its_finished_clips(workspace):
    Path("launch.sh").write_text('for out; do :; done; echo clip >> "$out.parts"; [ ! -e fail ]')
    workspace.write("""
        format_version: 1
        settings: {other_launcher: sh launch.sh}
        stages:
          features: vmt features extract clips --out ${here}/f.h5
    """)
    Path("fail").touch()
    workspace.refused()
    Path("fail").unlink()
    workspace.run()
    assert (workspace.out / "features/f.h5.parts").read_text() == "clip\nclip\n"


def test_training_resumes_only_its_own_checkpoint(workspace, monkeypatch):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    # The launcher sees the training command, and notes what the folder held at the start.
    Path("launch.sh").write_text(
        'for folder; do :; done; echo "$1" > launched\n'
        '{ [ -e "$folder/checkpoint_last.pt" ] && echo resumed || echo fresh; } >> ran.txt\n'
        'touch "$folder/checkpoint_last.pt"; [ ! -e fail ]\n'
    )
    workspace.write("""
        format_version: 1
        inputs: {text: my text.txt}
        settings: {lr: 1, launcher: sh launch.sh}
        stages:
          train: fairseq-train ${text} --lr ${lr}
    """)
    Path("fail").touch()
    for words in [[], [], ["lr=2"], ["lr=2", "text=join.py"]]:
        workspace.refused(*words)
    assert Path("ran.txt").read_text().split() == ["fresh", "resumed", "fresh", "fresh"]
    assert Path(Path("launched").read_text().strip()).name == "fairseq-train"
    Path("fail").unlink()
    assert workspace.run("lr=2") == ["resumed"]
    assert workspace.run("lr=2", "launcher=sh -e launch.sh") == []


def test_jobs_run_independent_stages_at_once_and_show_progress(workspace, monkeypatch, caplog):
    monkeypatch.setattr(runner, "PROGRESS_SECONDS", 0.01)
    workspace.write("""
        format_version: 1
        stages:
          a: python -S join.py ${here}/out
          after: python -S join.py ${here}/out ${stage.a}/out
          release: sh -c 'until [ -s pid-a ]; do sleep 0.05; done; sleep 0.3; rm hold-a'
    """)
    Path("hold-a").touch()
    with caplog.at_level(logging.INFO):
        assert workspace.run("jobs=2") == ["a", "after"]
    assert "s: half way" in caplog.text


def test_jobs_divide_the_cores_unless_the_user_has(workspace, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    workspace.write("""
        format_version: 1
        settings: {turn: 1}
        stages:
          a: sh -c 'echo "[$OMP_NUM_THREADS]"' ${turn}
    """)

    def threads(*overrides):
        workspace.run(*overrides)
        return (workspace.out / "a/log.txt").read_text().strip()

    assert threads() == "[]"
    assert threads("turn=2", f"jobs={os.cpu_count() + 1}") == "[1]"
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads("turn=3", "jobs=2") == "[3]"


def test_the_dry_run_needs_no_data_and_its_script_does_the_same(workspace):
    awkward = ["text=it's $HOME; `x`.txt", 'second=a  b * "c" #d']
    assert workspace.run("--dry-run", *awkward) == []
    script = workspace.capsys.readouterr().out
    assert not workspace.out.exists()
    Path("it's $HOME; `x`.txt").write_text("found")
    subprocess.run(["sh"], input=script, text=True, check=True)
    assert (workspace.out / "c/out").read_text() == 'found one a  b * "c" #d 1'
    assert subprocess.run(["sh"], input=script, text=True, capture_output=True).returncode != 0


def test_a_folder_of_a_later_version_is_refused(workspace):
    workspace.run()
    (workspace.out / "a/stage.json").write_text('{"format_version": 2}')
    assert "Upgrade vmt-fairseq" in workspace.refused()


def test_a_mistyped_file_name_never_costs_a_finished_training(workspace, monkeypatch):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    Path("launch.sh").write_text('for folder; do :; done; echo weights > "$folder/best.pt"\n')
    workspace.write("""
        format_version: 1
        settings: {name: best.pt, launcher: sh launch.sh}
        stages:
          train: fairseq-train data
          use: python -S join.py ${here}/out ${stage.train}/${name}
    """)
    assert workspace.run() == ["use"]
    (workspace.out / "train/notes.txt").write_text("mine")
    assert "is finished, but has no" in workspace.refused("name=bset.pt")
    assert (workspace.out / "train/notes.txt").read_text() == "mine"


def test_a_path_that_the_recipe_only_tests_for_is_refused_as_unused(workspace):
    workspace.write("""
        format_version: 1
        inputs: {test: test.json}
        stages: {a: [echo, {if: "${test}", then: submit}]}
    """)
    assert "uses test" in workspace.refused("test=other.json")
    workspace.run("test=null")


def test_an_option_that_would_be_overruled_is_refused(workspace):
    workspace.write("""
        format_version: 1
        settings: {group: {seed: 1}}
        stages:
          train: fairseq-train data ${group} --lr 0.1
    """)
    assert "--lr is given twice" in workspace.refused("+group.lr=0.5")


def test_a_stages_warnings_are_shown_and_kept(workspace, caplog):
    workspace.write("""
        format_version: 1
        stages:
          a: >
            printf 'fine\\nwarning: a leak\\n9:00 | WARNING | vmt_fairseq.rl | runs away\\n'
    """)
    for _ in range(2):
        caplog.clear()
        workspace.run()
        results = json.loads((workspace.out / "results.json").read_text())
        assert results["warnings"] == {"a": ["a leak", "runs away"]}
        assert "a: a leak" in caplog.text
