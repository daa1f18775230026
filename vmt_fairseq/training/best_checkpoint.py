"""Makes fairseq choose the best checkpoint by quality, and in the right direction."""

import logging
from typing import Any

from vmt_fairseq import compat
from vmt_fairseq.evaluation.metrics import METRICS
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.training.starting_point import (
    checkpoint_to_load,
    forgets_best_score,
    last_checkpoint,
)

logger = logging.getLogger(__name__)

#: Our tasks' default for --best-checkpoint-metric. It is replaced once the criterion is known.
UNCHOSEN = "auto"


def _higher_is_better(metric: str) -> bool | None:
    """None for a metric that this package does not log."""
    if scorer := METRICS.get(metric.removeprefix("greedy_")):
        return scorer.higher_is_better
    recall = metric.endswith("rsum") or metric.startswith(("t2v_", "v2t_"))
    return True if recall or metric.startswith("greedy_reward") else None


def _metric_so_far(checkpoint: Any) -> str | None:
    """A resumed run keeps its metric, because new scores are compared with its stored best."""
    last = last_checkpoint(checkpoint)
    if checkpoint_to_load(checkpoint) != last or forgets_best_score(checkpoint):
        return None
    metric = load_checkpoint(last, lazily=True)["cfg"].checkpoint.best_checkpoint_metric
    return None if metric == "loss" else metric


def orient_metric(criterion_cfg: Any, *, default: str, allow_loss: bool = True) -> None:
    """Settle the metric for the best checkpoint, and whether its highest or lowest value wins.

    Without --maximize-best-checkpoint-metric, fairseq would keep the checkpoint with the lowest
    BLEU.
    """
    run = compat.whole_config(criterion_cfg)
    if run is None:
        return
    checkpoint = run.checkpoint
    # Our tasks change the default on the command line, so `loss` there is the user's choice. Under
    # Hydra, `loss` is still the default.
    loss_was_chosen = allow_loss and "job_logging_cfg" not in run
    metric = checkpoint.best_checkpoint_metric
    if metric == UNCHOSEN or (metric == "loss" and not loss_was_chosen):
        metric = _metric_so_far(checkpoint) or default
    # Validation draws no samples, so its rewards are those of the greedy translations.
    if metric == "reward" or metric.startswith("reward_"):
        metric = f"greedy_{metric}" if run.criterion._name == "multimodal_scst" else metric
    checkpoint.best_checkpoint_metric = metric
    higher = _higher_is_better(metric)
    if higher not in (None, checkpoint.maximize_best_checkpoint_metric):
        checkpoint.maximize_best_checkpoint_metric = higher
        # reduce_lr_on_plateau has taken its own copy of the switch.
        if hasattr(run.lr_scheduler, "maximize_best_checkpoint_metric"):
            run.lr_scheduler.maximize_best_checkpoint_metric = higher
        extreme = "highest" if higher else "lowest"
        logger.info(f"the best checkpoint is the one with the {extreme} validation {metric}")
