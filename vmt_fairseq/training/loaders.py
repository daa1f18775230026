"""Keeping the data loader's worker processes from one epoch to the next."""

from functools import cached_property
from typing import Any


class LastingWorkersMixin:
    """For a task that makes new batches each epoch, where fairseq would also start new workers.

    Workers are not told of a new epoch, so a dataset's items and collater must not depend on it.
    """

    @cached_property
    def _last_iterators(self) -> dict[Any, Any]:
        return {}

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        iterator = super().get_batch_iterator(dataset, *args, **kwargs)  # type: ignore[misc]
        iterator.persistent_workers = iterator.num_workers > 0
        last = self._last_iterators.get(dataset)
        if last is not None and last.dataloader is not None:
            iterator.dataloader = last.dataloader
            iterator.epoch_batch_sampler = last.epoch_batch_sampler
            iterator.epoch_batch_sampler.ordered_batches = iterator.ordered_batches
        self._last_iterators[dataset] = iterator
        return iterator
