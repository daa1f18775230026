"""Logged averages that stay exact when fairseq sums them over batches and workers."""

from collections.abc import Sequence
from typing import Any

from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import Tensor


def mean_entries(
    name: str, total: float | Tensor, count: float | Tensor, *, prefix: str = ""
) -> dict[str, Any]:
    """Entries for a logging output, from which `log_means` logs `name` as total / count."""
    return {f"{prefix}total/{name}": total, f"{prefix}count/{name}": count}


def log_means(logging_outputs: Sequence[dict[str, Any]], *, prefix: str = "") -> None:
    """Log the mean of each name whose `mean_entries` were made with this `prefix`."""
    total_prefix = f"{prefix}total/"
    keys = dict.fromkeys(key for log in logging_outputs for key in log)
    for name in (key.removeprefix(total_prefix) for key in keys if key.startswith(total_prefix)):
        if count := summed(logging_outputs, f"{prefix}count/{name}"):
            mean = summed(logging_outputs, total_prefix + name) / count
            metrics.log_scalar(name, mean, count, round=4)


def summed(logging_outputs: Sequence[dict[str, Any]], key: str) -> float:
    return float(sum(log.get(key, 0) for log in logging_outputs))


class MeansCriterion(FairseqCriterion):
    """A criterion that logs every `mean_entries` of its own and of its task."""

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        log_means(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
