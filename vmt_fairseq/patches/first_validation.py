"""Validating the model that a fine-tuning starts from, so that it competes for the best."""

import copy
import logging
from typing import Any

from fairseq import checkpoint_utils

from vmt_fairseq.patches.saving import MidEpoch

logger = logging.getLogger(__name__)


def validate_start(load: Any, cfg: Any, trainer: Any, **options: Any) -> Any:
    """Wraps the loading of the checkpoint that training begins with."""
    extra_state, batches = load(cfg, trainer, **options)
    # A resumed run has made updates, or at least remembers its best score.
    resumed = trainer.get_num_updates() or hasattr(checkpoint_utils.save_checkpoint, "best")
    dataset = trainer.cfg.dataset
    wanted = not dataset.disable_validation and dataset.validate_after_updates <= 0
    if extra_state is not None and not resumed and wanted:
        _compete(trainer, batches)
    return extra_state, batches


def _compete(trainer: Any, batches: Any) -> None:
    # Importing this sets up logging, which a program that only loads the plugin may not want.
    from fairseq_cli.train import validate

    run = trainer.cfg
    subsets = run.dataset.valid_subset.split(",")
    score = validate(run, trainer, trainer.task, batches, subsets)[0]
    # A last checkpoint would tie the next launch to these settings though nothing was learnt,
    # and a numbered one would join averages.
    only_best = copy.deepcopy(run.checkpoint)
    only_best.no_last_checkpoints, only_best.save_interval_updates = True, 0
    only_best.keep_interval_updates = only_best.keep_last_epochs = -1
    # fairseq's iterator cannot give its state until an epoch has begun.
    unread = {"version": 2, "epoch": batches.epoch, "iterations_in_epoch": 0, "shuffle": True}
    checkpoint_utils.save_checkpoint(only_best, trainer, MidEpoch(batches.epoch, unread), score)
    # `vmt run` reads this line, to tell whether the start was kept.
    logger.info(
        f"the starting model has {run.checkpoint.best_checkpoint_metric} {score}, and stays the "
        "best checkpoint until a later one does as well"
    )
