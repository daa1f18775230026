"""What each launch makes of fairseq's settings. test_distributed.py starts real processes."""

import inspect
import re

import pytest
import torch
from fairseq.dataclass.configs import DistributedTrainingConfig
from fairseq.distributed import utils
from omegaconf import OmegaConf

from tests.launchers import sbatch, srun, torchrun
from vmt_fairseq.errors import InputError
from vmt_fairseq.patches.launch import recognize_launcher

SRUN = "tcp://localhost:29500"


@pytest.fixture
def launch(monkeypatch, tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text("#!/bin/sh\necho localhost\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)

    def launch(variables, *, gpus, **options):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        options = {f"distributed_{name}": value for name, value in options.items()}
        cfg = DistributedTrainingConfig(**{"distributed_world_size": max(1, gpus)} | options)
        cfg = OmegaConf.create(vars(cfg) | {"tpu": False}, flags={"allow_objects": True})
        recognize_launcher(inspect.unwrap(utils.infer_init_method), cfg)
        return cfg

    return launch


def place(cfg):
    """The workers in all, this process's first rank, and its GPU unless it spawns for each."""
    gpu = cfg.device_id if cfg.distributed_no_spawn else "each"
    return cfg.distributed_world_size, cfg.distributed_rank, gpu


@pytest.mark.parametrize(
    "variables",
    [
        {},
        sbatch(),
        sbatch(tasks=4),
        sbatch(tasks=4) | {"SLURM_NTASKS_PER_NODE": "4"},
        sbatch(tasks=2, nodes=2),
        srun(0, tasks=1, nodes=1) | {"SLURM_NTASKS_PER_NODE": "4"},
        srun(0, tasks=4, nodes=1) | {"SLURM_PTY_PORT": "1"},
    ],
)
def test_a_command_that_runs_once_starts_a_worker_for_each_gpu(launch, variables):
    cfg = launch(variables, gpus=4)
    assert place(cfg) == (4, 0, "each")
    assert re.fullmatch(r"tcp://127\.0\.0\.1:\d+", cfg.distributed_init_method)
    assert launch(variables, gpus=4, port=29501).distributed_init_method.endswith(":29501")
    assert launch(variables, gpus=1).distributed_init_method is None


@pytest.mark.parametrize(
    ("variables", "options", "method", "expected"),
    [
        (torchrun(1, of=2), {"gpus": 1}, "env://", (2, 1, 0)),
        (torchrun(1, of=2), {"gpus": 0}, "env://", (2, 1, 0)),
        (torchrun(5, of=6, local_rank=2), {"gpus": 4}, "env://", (6, 5, 2)),
        (srun(1, tasks=2, nodes=2) | torchrun(4, of=8), {"gpus": 4}, "env://", (8, 4, 0)),
        (srun(1, tasks=2, nodes=2), {"gpus": 4, "port": 29500}, SRUN, (8, 4, "each")),
        (srun(1, tasks=2, nodes=2), {"gpus": 1, "port": 29500}, SRUN, (2, 1, "each")),
        (srun(6, tasks=8, nodes=2), {"gpus": 4, "port": 29500}, SRUN, (8, 6, 2)),
        (srun(1, tasks=2, nodes=1), {"gpus": 0, "port": 29500, "backend": "gloo"}, SRUN, (2, 1, 0)),
    ],
)
def test_processes_of_a_launcher_join(launch, variables, options, method, expected):
    cfg = launch(variables, **options)
    assert (cfg.distributed_init_method, place(cfg)) == (method, expected)


def test_torchrun_with_one_process_uses_one_gpu(launch):
    cfg = launch(torchrun(0, of=1), gpus=4)
    assert (cfg.distributed_init_method, cfg.distributed_world_size) == (None, 1)


@pytest.mark.parametrize(
    ("variables", "options", "fix"),
    [
        (sbatch(tasks=8, nodes=2), {"gpus": 4, "world_size": 8}, "use torchrun, or `srun"),
        (sbatch(tasks=4), {"gpus": 4, "no_spawn": True}, "Leave it out"),
        (srun(0, tasks=2, nodes=2), {"gpus": 4}, "Add --distributed-port"),
        (srun(0, tasks=4, nodes=1), {"gpus": 1, "port": 29500}, "one task, with all its GPUs"),
        (srun(0, tasks=3, nodes=2), {"gpus": 2, "port": 29500}, "one task, with all its GPUs"),
        (srun(0, tasks=2, nodes=2), {"gpus": 2, "world_size": 8}, "must be 4, not 8"),
        (srun(0, tasks=2, nodes=2) | {"PATH": ""}, {"gpus": 4, "port": 29500}, "needs scontrol"),
    ],
)
def test_a_launch_that_cannot_work_is_refused_with_the_fix(launch, variables, options, fix):
    with pytest.raises(InputError, match=fix):
        launch(variables, **options)
