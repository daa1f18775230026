"""Recipes under a real SLURM. `make test-slurm` runs this file, and `make test` does not."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import toy
from tests.slurm.cluster import ask, cluster, jobs, wait_for

RECIPE = """
format_version: 1
inputs:
  data: ???
settings:
  training:
    task: video_translation
    arch: vmt_transformer_tiny
    criterion: label_smoothed_cross_entropy
    optimizer: adam
    lr: 5e-3
    dropout: 0
    batch_size: 12
    max_update: 300
    save_interval_updates: 50
    save_interval: 1000
    no_epoch_checkpoints: true
    disable_validation: true
stages:
  train: fairseq-train ${data} ${training} SIZES
  mean: vmt average ${stage.train} --last 2 --out ${here}/model.pt
evaluate:
  data: ${data}
systems:
  toy:
    model: ${stage.mean}/model.pt
""".replace("SIZES", shlex.join(map(str, [*toy.TINY, *toy.QUICK])))


@pytest.fixture(scope="module")
def slurm():
    # munge wants its socket where everyone can reach it, which pytest's own folders are not.
    with tempfile.TemporaryDirectory(prefix="slurm") as name:
        Path(name).chmod(0o755)
        with cluster(Path(name)):
            yield Path(name)


class Run:
    def __init__(self, folder, data):
        (folder / "recipe.yaml").write_text(RECIPE)
        self.out = folder / "run"
        self.command = [sys.executable, "-m", "vmt_fairseq", "run", f"{folder}/recipe.yaml"]
        self.command += ["--out", str(self.out), f"data={data}"]

    def start(self, *overrides):
        return subprocess.Popen([*self.command, *overrides], stderr=subprocess.PIPE, text=True)

    def finish(self, *overrides):
        subprocess.run([*self.command, *overrides], check=True)

    def wait_for_update(self, update):
        def saved():
            return any(self.out.glob(f"train/checkpoint_*_{update}.pt"))

        wait_for(lambda: saved() and (self.out / "train/checkpoint_last.pt").exists())

    @property
    def log(self):
        return (self.out / "train/log.txt").read_text()

    @property
    def bleu(self):
        return json.loads((self.out / "results.json").read_text())["systems"]["toy"]["valid"][
            "bleu"
        ]

    def has_weights_of(self, other):
        ours, theirs = (toy.weights(run.out / "mean/model.pt") for run in (self, other))
        return all(ours[key].equal(theirs[key]) for key in theirs)


@pytest.fixture
def run(slurm, tmp_path, toy_data):
    return Run(tmp_path, toy_data)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, toy_data):
    run = Run(tmp_path_factory.mktemp("undisturbed"), toy_data)
    run.finish()
    return run


def test_every_stage_is_a_job_and_a_cancelled_or_orphaned_one_resumes(run, slurm, undisturbed):
    runner = run.start("launcher=srun")
    run.wait_for_update(50)
    ask("scancel", *jobs())
    assert "stage train failed" in runner.communicate()[1]

    runner = run.start("launcher=srun")
    run.wait_for_update(150)
    runner.kill()
    runner.communicate()
    wait_for(lambda: not jobs(), 60)
    assert not any(run.out.glob("train/checkpoint_*_300.pt"))

    before = len((slurm / "jobs.txt").read_text().splitlines())
    run.finish("launcher=srun")
    wait_for(lambda: not jobs(), 60)
    ended = (slurm / "jobs.txt").read_text().splitlines()[before:]
    assert [re.search(r"JobState=(\w+)", job)[1] for job in ended] == ["COMPLETED"] * 3
    assert run.log.count("Loaded checkpoint") == 2 and run.has_weights_of(undisturbed)


def test_a_requeued_batch_job_carries_on(run, tmp_path, undisturbed):
    options = ["--parsable", "--requeue", f"--output={tmp_path}/job.txt", "--open-mode=append"]
    job = ask("sbatch", *options, "--wrap", shlex.join(run.command))
    run.wait_for_update(50)
    ask("scontrol", "requeue", job)
    wait_for(lambda: not jobs())
    assert "train: resuming" in (tmp_path / "job.txt").read_text()
    assert run.bleu == undisturbed.bleu and run.has_weights_of(undisturbed)


def test_two_tasks_are_one_training_and_translate_once(run):
    ranks = "distributed_port: 29517, distributed_backend: gloo, ddp_backend: legacy_ddp"
    run.finish("launcher=srun --ntasks 2", f"+training={{{ranks}, batch_size: 6}}")
    assert "training on 2 devices" in run.log and run.bleu > 90
    assert (run.out / "mean/log.txt").read_text().count("is the mean of") == 1
