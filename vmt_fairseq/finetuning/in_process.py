"""Running `fairseq-train` inside a program that goes on afterwards, such as a notebook."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch
from fairseq import checkpoint_utils
from fairseq import options as fairseq_options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import progress_bar
from fairseq.trainer import Trainer
from tqdm.auto import tqdm

import vmt_fairseq.plugin  # noqa: F401
from vmt_fairseq.engine import graphs
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.patches import table
from vmt_fairseq.training import sample_log

logger = logging.getLogger(__name__)

_LOG_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"


def configuration(data: Path, options: Mapping[str, Any]) -> Any:
    """The configuration that `fairseq-train` would build, with its distributed settings."""
    table.apply(table.Occasion.COMMAND)
    argv = [str(data.absolute())]
    for name, value in options.items():
        option = f"--{name.replace('_', '-')}"
        if value is True:
            argv.append(option)
        elif value is not None and value is not False:
            argv.append(f"{option}={_as_text(value)}")

    def refuse(message: str) -> NoReturn:
        raise InputError(f"fairseq-train does not take these keywords: {message}")

    # fairseq also looks for --user-dir among the arguments of the process itself.
    with mock.patch.object(sys, "argv", ["fairseq-train", *argv]):
        parser = fairseq_options.get_training_parser()
        parser.error = refuse
        args = fairseq_options.parse_args_and_arch(parser, argv)
    # Giving one of fairseq's switches turns its setting off if it is on by default, so True and
    # False are set directly.
    for name, value in options.items():
        if isinstance(value, bool):
            if not hasattr(args, name):
                refuse(f"unrecognized arguments: {name}")
            setattr(args, name, value)
    with _without_library_notices():
        cfg = convert_namespace_to_omegaconf(args)
    if cfg.distributed_training.distributed_init_method is None:
        distributed_utils.infer_init_method(cfg.distributed_training)
    return cfg


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def train(cfg: Any, log: Path) -> None:
    """fairseq's log goes to the file. The screen gets progress, warnings and samples."""
    with _logging_to(log), _without_library_notices(), _as_a_new_process(), _progress(cfg):
        # Importing this would set up logging to the screen, had we not set up ours already.
        from fairseq_cli.train import main

        distributed_utils.call_main(cfg, main)
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        _warn_if_start_was_kept(cfg)


def _warn_if_start_was_kept(cfg: Any) -> None:
    best = Path(cfg.checkpoint.save_dir, f"checkpoint_best{cfg.checkpoint.checkpoint_suffix}.pt")
    if cfg.dataset.disable_validation or not best.is_file():
        return
    state = load_checkpoint(best, lazily=True)
    if not state["optimizer_history"][-1]["num_updates"]:
        metric = state["cfg"].checkpoint.best_checkpoint_metric
        logger.warning(
            f"no checkpoint reached the starting model's validation {metric} of "
            f"{state['extra_state']['val_loss']}, so the result is the starting model."
        )


class _PrintAboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"warning: {record.getMessage()}", file=sys.stderr)
        elif record.name == sample_log.logger.name:
            tqdm.write(record.getMessage(), file=sys.stderr)


@contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    file = logging.FileHandler(log, encoding="utf-8")
    file.setFormatter(logging.Formatter(_LOG_FORMAT, "%Y-%m-%d %H:%M:%S"))
    level = logging.root.level
    logging.root.setLevel(logging.INFO)
    try:
        with mock.patch.object(logging.root, "handlers", [file, _PrintAboveProgressBar()]):
            yield
    finally:
        logging.root.setLevel(level)
        file.close()


@contextmanager
def _without_library_notices() -> Iterator[None]:
    """Hide Hydra's and torch's warnings about fairseq's older usage, which no user can act on."""
    with warnings.catch_warnings():
        for notice in ("Hydra|version_base|compose API", "key_padding_mask|pin_memory|cuda.amp"):
            warnings.filterwarnings("ignore", f"(?s).*({notice})")
        yield


@contextmanager
def _as_a_new_process() -> Iterator[None]:
    """Clear the state that an earlier training in this process left, and that this one leaves.

    fairseq keeps the best score and the count for --patience as attributes of functions, and
    TensorBoard's writers in a module. --no-cuda-graphs also holds for the whole process.
    """
    from fairseq_cli.train import should_stop_early

    def forget() -> None:
        for function in (checkpoint_utils.save_checkpoint, should_stop_early):
            for name in ("best", "num_runs"):
                vars(function).pop(name, None)
        while writers := getattr(progress_bar, "_tensorboard_writers", None):
            writers.popitem()[1].close()

    forget()
    wandb = progress_bar.wandb
    # If W&B is not installed, Python may import a folder named `wandb` in its place, which has no
    # `run`.
    callers_run = getattr(wandb, "run", None)
    try:
        with mock.patch.object(graphs.GRAPHS, "enabled", graphs.GRAPHS.enabled):
            yield
    finally:
        forget()
        # The next call counts its steps from the beginning, and in the same run W&B would drop its
        # figures.
        if getattr(wandb, "run", None) and not callers_run:
            wandb.finish()


@contextmanager
def _progress(cfg: Any) -> Iterator[None]:
    # The table's changes come first. If they were made inside the block, removing the progress
    # bar's wrapper from `train_step` would remove them too.
    table.apply(table.Occasion.TRAINING)
    step, total = Trainer.train_step, cfg.optimization.max_update or None
    hidden = not distributed_utils.is_master(cfg.distributed_training)
    with tqdm(total=total, desc="fine-tuning", unit=" updates", disable=hidden) as bar:

        def counted(trainer: Any, *args: Any, **kwargs: Any) -> Any:
            log = step(trainer, *args, **kwargs)
            if log and "reward" in log:
                bar.set_postfix(reward=f"{log['reward']:.3f}", refresh=False)
            bar.update(trainer.get_num_updates() - bar.n)
            return log

        with mock.patch.object(Trainer, "train_step", counted):
            yield
