"""Makes fairseq choose the best checkpoint by quality, and in the right direction."""

import logging
from typing import Any

from vmt_fairseq import compat

logger = logging.getLogger(__name__)


def _higher_is_better(metric: str) -> bool:
    return metric.endswith(("bleu", "rsum")) or metric.startswith(("t2v_", "v2t_", "greedy_reward"))


def orient_metric(criterion_cfg: Any, *, instead_of_loss: str | None = None) -> None:
    """Maximize our metrics without being told to: fairseq would keep the *lowest* BLEU."""
    run = compat.whole_config(criterion_cfg)
    if run is None:
        return
    checkpoint = run.checkpoint
    if instead_of_loss and checkpoint.best_checkpoint_metric == "loss":
        checkpoint.best_checkpoint_metric = instead_of_loss
    metric = checkpoint.best_checkpoint_metric
    if _higher_is_better(metric) and not checkpoint.maximize_best_checkpoint_metric:
        checkpoint.maximize_best_checkpoint_metric = True
        # reduce_lr_on_plateau has taken its own copy of the switch.
        if hasattr(run.lr_scheduler, "maximize_best_checkpoint_metric"):
            run.lr_scheduler.maximize_best_checkpoint_metric = True
        logger.info(f"the best checkpoint is the one with the highest validation {metric}")
