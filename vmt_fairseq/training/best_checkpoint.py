"""Makes fairseq choose the best checkpoint by quality, and in the right direction."""

import logging
from typing import Any

from vmt_fairseq import compat

logger = logging.getLogger(__name__)


def _higher_is_better(metric: str) -> bool:
    return metric.endswith(("bleu", "rsum")) or metric.startswith(("t2v_", "v2t_", "greedy_reward"))


def orient_metric(criterion_cfg: Any, *, default: str, allow_loss: bool = True) -> None:
    """Maximize our metrics without being told to: fairseq would keep the *lowest* BLEU."""
    run = compat.whole_config(criterion_cfg)
    if run is None:
        return
    checkpoint = run.checkpoint
    # Our tasks change the command line's default, but cannot change Hydra's.
    chosen = allow_loss and "job_logging_cfg" not in run
    if checkpoint.best_checkpoint_metric == "loss" and not chosen:
        checkpoint.best_checkpoint_metric = default
    metric = checkpoint.best_checkpoint_metric
    if _higher_is_better(metric) and not checkpoint.maximize_best_checkpoint_metric:
        checkpoint.maximize_best_checkpoint_metric = True
        # reduce_lr_on_plateau has taken its own copy of the switch.
        if hasattr(run.lr_scheduler, "maximize_best_checkpoint_metric"):
            run.lr_scheduler.maximize_best_checkpoint_metric = True
        logger.info(f"the best checkpoint is the one with the highest validation {metric}")
