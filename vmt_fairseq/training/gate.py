"""Logging the mean of a gated fusion model's gate, under any criterion."""

from collections.abc import Sequence
from typing import Any

from fairseq.logging import metrics

from vmt_fairseq.models.fusion_rules import GatedSum
from vmt_fairseq.training.data_parallel import unwrapped
from vmt_fairseq.training.means import summed

_KEYS = ("_gate/total", "_gate/count")


def gate_entries(model: Any) -> dict[str, Any]:
    """Entries for the logging output of the batch that `model` has just encoded."""
    rule = getattr(getattr(unwrapped(model), "encoder", None), "video_rule", None)
    return dict(zip(_KEYS, rule.opening, strict=True)) if isinstance(rule, GatedSum) else {}


def log_gate(logging_outputs: Sequence[dict[str, Any]]) -> None:
    total, count = (summed(logging_outputs, key) for key in _KEYS)
    if count:
        metrics.log_scalar("gate", total / count, count, round=4)
