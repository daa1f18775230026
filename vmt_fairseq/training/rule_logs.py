"""Logging a fusion rule's own figures, under any criterion."""

from collections.abc import Sequence
from typing import Any

from vmt_fairseq.training.data_parallel import unwrapped
from vmt_fairseq.training.means import log_means, mean_entries

#: The task logs these entries. Without a prefix, a `MeansCriterion` would log them a second time.
_PREFIX = "_rule/"


def rule_entries(model: Any) -> dict[str, Any]:
    """Entries for the logging output of the batch that `model` has just encoded."""
    rule = getattr(getattr(unwrapped(model), "encoder", None), "video_rule", None)
    entries: dict[str, Any] = {}
    for name, (total, count) in (rule.means() if rule else {}).items():
        entries |= mean_entries(name, total, count, prefix=_PREFIX)
    return entries


def log_rule(logging_outputs: Sequence[dict[str, Any]]) -> None:
    log_means(logging_outputs, prefix=_PREFIX)
