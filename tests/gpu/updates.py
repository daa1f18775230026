"""One validation step and one update of fairseq's own trainer, on either device."""

import contextlib
import copy
import functools
import logging
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from unittest import mock

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer

import vmt_fairseq.plugin  # noqa: F401
from tests import toy
from tests.decoding.helpers import unpadded
from tests.gpu.counting import counting
from vmt_fairseq.decoding.sampling import roll_out
from vmt_fairseq.engine import graphs

PRECISIONS = ("float32", "fp16", "amp")


@dataclass
class Update:
    validation: dict[str, float]
    #: How the weights moved, as one vector.
    change: torch.Tensor
    #: What SCST decoded, for each batch.
    decoded: list[torch.Tensor]

    @property
    def translations(self):
        return [row for tokens in self.decoded for row in unpadded(tokens.flatten(0, 1))]


@contextlib.contextmanager
def fresh_graphs():
    """Yields the cache, and a list that fills with the warnings."""
    handler, cache = BufferingHandler(100), graphs.GraphCache()
    handler.setLevel(logging.WARNING)
    logging.getLogger("vmt_fairseq.engine").addHandler(handler)
    try:
        with mock.patch.object(graphs, "GRAPHS", cache):
            yield cache, handler.buffer
    finally:
        logging.getLogger("vmt_fairseq.engine").removeHandler(handler)


@functools.cache
def _config(data, *arguments):
    """Parsing takes as long as an update, so all precisions share it."""
    argv = [data, "--save-dir", data / "unused", "--distributed-world-size", 1]
    # With plain SGD the step is the gradient, and a long one outweighs the rounding of weights.
    argv += ["--optimizer", "sgd", "--lr", 10, "--dropout", 0, "--batch-size", 48]
    # fairseq skips an update whose loss scale overflows. It reads this option under --amp too.
    argv += ["--fp16-init-scale", 4]
    args = options.parse_args_and_arch(
        options.get_training_parser(), [*map(str, [*argv, *arguments])]
    )
    return convert_namespace_to_omegaconf(args)


_weights = functools.cache(toy.weights)


def trainer_on(arguments, precision):
    """Without a precision it runs on the CPU."""
    cfg = copy.deepcopy(_config(*arguments))
    cfg.common.cpu = precision is None
    cfg.common.fp16, cfg.common.amp = precision == "fp16", precision == "amp"
    metrics.reset()
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    assert trainer.cuda == bool(precision)
    if start := cfg.checkpoint.finetune_from_model:
        # A model adds its new weights to the dictionary that it loads, so it gets a copy.
        trainer.model.load_state_dict(dict(_weights(start)))
    return trainer


def flat_weights(trainer):
    return torch.cat([each.detach().flatten() for each in trainer.model.parameters()]).cpu().float()


@functools.cache
def update(arguments, precision):
    """On a GPU, SCST decodes and then goes on with the CPU's translations.

    Rounding may tip the choice of a token, and one other sample gives quite another gradient.
    """
    on_cpu, decoded = update(arguments, None) if precision else None, []

    def decode(*args, **kwargs):
        decoded.append(roll_out(*args, **kwargs))
        return (on_cpu.decoded if on_cpu else decoded)[len(decoded) - 1]

    trainer = trainer_on(arguments, precision)
    before = flat_weights(trainer)
    with mock.patch("vmt_fairseq.decoding.engine_policy.roll_out", decode), fresh_graphs() as made:
        # Simulated recording is slow, and other tests replay half precision.
        cache, warnings = made
        cache.enabled = precision == "float32" or torch.backends.cuda.is_built()
        with metrics.aggregate(new_root=True) as logged:
            trainer.valid_step(toy.batch(trainer.task, range(0, 46, 5), "valid"))
        trainer.train_step([toy.batch(trainer.task, range(46))])
    assert not warnings
    figures = logged.get_smoothed_values()
    validation = {name: float(value) for name, value in figures.items() if name != "wps"}
    return Update(validation, flat_weights(trainer) - before, decoded)


@functools.cache
@fresh_graphs()
def count_update(arguments, precision):
    """The counts of a second update, since the first also makes checks and records graphs."""
    trainer = trainer_on((*arguments, "--lr", 0), precision)
    batch = toy.batch(trainer.task, range(0, 46, 5))
    trainer.train_step([batch])
    # The same seed gives the same samples, and so shapes that are known.
    trainer.set_num_updates(0)
    with counting() as counts:
        trainer.train_step([batch])
    return counts
