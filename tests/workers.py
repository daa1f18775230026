"""fairseq-train with instruments, for the tests of distributed and interrupted runs."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import fairseq.models.distributed_fairseq_model as wrappers
import torch
from fairseq.data import LanguagePairDataset
from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main
from torch.utils.data import DataLoader

from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.engine.replayed_gradient import ReplayedGradient, forward_and_backward
from vmt_fairseq.rl import Reward, register_reward


def rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


@register_reward("spy")
class Spy(Reward):
    """Adds nothing, and writes down what was sampled."""

    def __call__(self, candidates):
        with open(f"hypotheses{rank()}.jsonl", "a") as file:
            print(json.dumps(candidates.hypotheses), file=file)
        return [0] * len(candidates.hypotheses)


def compute_as_if_replayed(engine, _key, function, *inputs):
    def plainly(*inputs):
        return function(engine.transformer(), *inputs)

    Path(f"replayed{rank()}").touch()
    run = forward_and_backward(plainly, engine._stacks, engine._trained, engine._gradient, *inputs)
    return ReplayedGradient.apply(run, *engine._trained)


def train():
    instrument()
    cli_main()


def instrument():
    """Each rank leaves its weights in the current folder, and how its loaders started workers.

    KILL_AT_UPDATE ends it with SIGKILL. ONE_ID gives every sentence the id 0. AS_IF_REPLAYED
    makes the engine hand its gradients over as it does on a GPU.
    """
    if os.environ.get("AS_IF_REPLAYED"):
        Engine.compute = compute_as_if_replayed
    # fairseq passes device ids to torch's wrapper, which a model on the CPU refuses.
    wrapper = wrappers.DistributedDataParallel
    wrappers.DistributedDataParallel = lambda device_ids, output_device, **rest: wrapper(**rest)
    step = Trainer.train_step

    def watched_step(trainer, *args, **kwargs):
        if str(trainer.get_num_updates()) == os.environ.get("KILL_AT_UPDATE"):
            os.kill(os.getpid(), signal.SIGKILL)
        log = step(trainer, *args, **kwargs)
        weights = trainer.get_model().named_parameters(remove_duplicate=False)
        torch.save({name: weight.detach() for name, weight in weights}, f"weights{rank()}.pt")
        return log

    Trainer.train_step = watched_step
    if os.environ.get("ONE_ID"):
        pair = LanguagePairDataset.__getitem__
        LanguagePairDataset.__getitem__ = lambda *args: pair(*args) | {"id": 0}
    start_workers = DataLoader._get_iterator

    def watched_start(loader):
        if loader.num_workers:
            with open(f"loaders{rank()}.txt", "a") as file:
                print(multiprocessing.get_start_method(), file=file)
        return start_workers(loader)

    DataLoader._get_iterator = watched_start
