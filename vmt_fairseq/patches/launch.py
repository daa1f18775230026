"""Wrappers that join several processes into one distributed training.

fairseq guesses the launcher from the environment, and each of its two builds guesses wrongly
in its own way: it waits for processes that nobody starts, or lets each train a separate copy.
"""

import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
from typing import Any

import torch

from vmt_fairseq.errors import InputError

_TORCHRUN_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK")
_SRUN_EXAMPLE = (
    "`srun --nodes 2 --ntasks-per-node 1 --gpus-per-node 4 fairseq-train ... "
    "--distributed-world-size 8 --distributed-port 29500`"
)


def recognize_launcher(infer: Any, cfg: Any, *args: Any, **kwargs: Any) -> None:
    """Fill in `cfg`, the settings for distributed training, or refuse a launch that cannot work."""
    if cfg.tpu or cfg.pipeline_model_parallel:
        infer(cfg, *args, **kwargs)
    elif _under_torchrun():
        _join_torchrun(cfg)
    elif _srun_tasks() > 1:
        # With neither option, the tasks run independently. That suits other commands, and
        # `refuse_separate_copies` stops a training.
        if cfg.distributed_world_size > 1 or cfg.distributed_port > 0:
            if torch.cuda.device_count() or cfg.distributed_backend != "gloo":
                cfg.distributed_world_size = _srun_workers(cfg)
                infer(cfg, *args, **kwargs)
            else:
                _join_srun_without_gpus(cfg)
            if cfg.distributed_init_method is None:
                raise InputError("fairseq needs scontrol to find the first node. Or use torchrun.")
    elif cfg.distributed_world_size > 1:
        _use_this_machine(cfg)


def refuse_separate_copies(build: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    """Stop if several processes were started but not joined into one training.

    This also works under Hydra, which loads a plugin too late for `recognize_launcher`.
    """
    processes = int(os.environ["WORLD_SIZE"]) if _under_torchrun() else _srun_tasks()
    if processes > 1 and not torch.distributed.is_initialized():
        raise InputError(
            f"{processes} processes were started, and each would train a separate copy. Set "
            "--distributed-world-size to the number of GPUs, and under srun --distributed-port "
            "too. For separate trainings, start each with its own `srun --ntasks 1`."
        )
    build(trainer, *args, **kwargs)


def _under_torchrun() -> bool:
    return all(name in os.environ for name in _TORCHRUN_VARIABLES)


def _srun_tasks() -> int:
    """How many copies of this command srun started.

    SLURM_NTASKS only says what the job may use: a batch script runs once whatever that is, and
    so does a command typed into the shell of `srun --pty`.
    """
    return 1 if "SLURM_PTY_PORT" in os.environ else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _join_torchrun(cfg: Any) -> None:
    cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
    if cfg.distributed_world_size == 1:
        return
    cfg.distributed_init_method, cfg.distributed_no_spawn = "env://", True
    cfg.distributed_rank = int(os.environ["RANK"])
    local_rank = int(os.environ.get("LOCAL_RANK", cfg.distributed_rank))
    cfg.device_id = local_rank % max(1, torch.cuda.device_count())


def _join_srun_without_gpus(cfg: Any) -> None:
    """Make each task a worker. fairseq's own code for SLURM needs a GPU for each."""
    tasks = _srun_tasks()
    if cfg.distributed_world_size not in (1, tasks) or cfg.distributed_port <= 0:
        raise InputError(
            f"srun started {tasks} tasks. Give --distributed-world-size {tasks} and "
            "--distributed-port 29500, or another port that is free."
        )
    if shutil.which("scontrol"):
        listing = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        first = subprocess.check_output(listing, text=True).split()[0]
        cfg.distributed_init_method = f"tcp://{first}:{cfg.distributed_port}"
        cfg.distributed_world_size, cfg.distributed_no_spawn = tasks, True
        cfg.distributed_rank = int(os.environ["SLURM_PROCID"])


def _srun_workers(cfg: Any) -> int:
    tasks, nodes = _srun_tasks(), int(os.environ["SLURM_STEP_NUM_NODES"])
    gpus = torch.cuda.device_count()
    # A node's only task starts a worker for each GPU. Otherwise each task is a worker.
    workers = nodes * gpus if tasks == nodes else tasks
    started = f"srun started {tasks} tasks on {nodes} node(s), and this task sees {gpus} GPU(s)"
    if tasks % nodes or tasks // nodes > gpus:
        raise InputError(f"{started}. Give each node one task, with all its GPUs: {_SRUN_EXAMPLE}.")
    # The option's default is the number of GPUs that this task sees.
    if cfg.distributed_world_size not in (workers, gpus):
        raise InputError(
            f"{started}, so --distributed-world-size must be {workers}, "
            f"not {cfg.distributed_world_size}."
        )
    if cfg.distributed_port <= 0:
        raise InputError(f"{started}. Add --distributed-port 29500, or another port that is free.")
    return workers


def _use_this_machine(cfg: Any) -> None:
    workers, gpus = cfg.distributed_world_size, torch.cuda.device_count()
    if workers > gpus:
        raise InputError(
            f"--distributed-world-size is {workers}, but this machine shows {gpus} GPU(s). "
            f"For several machines use torchrun, or {_SRUN_EXAMPLE}."
        )
    if cfg.distributed_no_spawn:
        raise InputError(
            f"under --distributed-no-spawn nothing would start the other {workers - 1} worker(s). "
            "Leave it out, or use torchrun."
        )
    port = cfg.distributed_port if cfg.distributed_port > 0 else _free_port()
    cfg.distributed_init_method = f"tcp://127.0.0.1:{port}"


def _free_port() -> int:
    """fairseq would take the port from the job's id, which a job's trainings all share."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fork_loader_workers(build: Any, *args: Any, **kwargs: Any) -> None:
    """Wraps `Trainer.__init__`.

    A rank that fairseq has spawned would spawn its loader's workers too, and each would import
    torch and fairseq anew. Under every other launch they are forked.
    """
    if sys.platform == "linux" and multiprocessing.parent_process() is not None:
        multiprocessing.set_start_method("fork", force=True)
    build(*args, **kwargs)
