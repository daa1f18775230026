"""Giving a sampling criterion the facts about an update or a validation that its batch lacks."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch

from vmt_fairseq.protocols import SamplingCriterion
from vmt_fairseq.rl.randomness import count_visits


def mark_batches(
    step: Callable[..., Any], trainer: Any, samples: list[Any], *args: Any, **kwargs: Any
) -> Any:
    """Wraps `Trainer.train_step`. Each batch gains three entries.

    `visits` counts, for each sentence, how often its id has occurred earlier in this update, on any
    worker. A repeated sentence needs that to draw different samples. `update` is this update's
    number, and `logged` says whether the log prints it.
    """
    if isinstance(trainer.get_criterion(), SamplingCriterion):
        parts = [_parts(sample) for sample in samples]
        ids = [[part["id"].tolist() for part in each] for each in parts]
        rank, ids_by_rank = trainer.data_parallel_rank, [ids] * trainer.data_parallel_world_size
        if len(ids_by_rank) > 1:
            group = trainer.data_parallel_process_group
            torch.distributed.all_gather_object(ids_by_rank, ids, group=group)
        # Workers get batches in turn, so this is the order in which one worker would meet them.
        in_order = [
            (worker, part)
            for turn in zip_longest(*ids_by_rank, fillvalue=[])
            for worker, batch in enumerate(turn)
            for part in batch
        ]
        visits = zip(in_order, count_visits(part for _, part in in_order), strict=True)
        own = (counts for (worker, _), counts in visits if worker == rank)
        update = trainer.get_num_updates() + 1
        logged = update % trainer.cfg.common.log_interval == 0
        for part, counts in zip((part for each in parts for part in each), own, strict=True):
            part.update(visits=counts, update=update, logged=logged)
    return step(trainer, samples, *args, **kwargs)


def report_update(step: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps `Trainer.train_step`, which returns no log for an update that it skips."""
    log, criterion = step(trainer, *args, **kwargs), trainer.get_criterion()
    if log and isinstance(criterion, SamplingCriterion):
        criterion.end_update(trainer.get_num_updates(), log)
    return log


def note_valid_subset(
    get_iterator: Callable[..., Any], trainer: Any, subset: str, *args: Any, **kwargs: Any
) -> Any:
    """Wraps `Trainer.get_valid_iterator`, which fairseq calls before it validates on a split."""
    criterion = trainer.get_criterion()
    if isinstance(criterion, SamplingCriterion):
        criterion.begin_validation(subset)
    return get_iterator(trainer, subset, *args, **kwargs)


def _parts(sample: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The batches inside `sample`: none in a dummy, and one a pair in a multilingual batch."""
    if not sample:
        return []
    return [sample] if "id" in sample else [part for part in sample.values() if part]
