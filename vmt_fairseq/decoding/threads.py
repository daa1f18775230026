"""Sharing a CPU's cores among batches.

A step of decoding is many small operations, which gain little from more cores. Decoding several
batches at once, each on its own cores, uses them better.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# More workers would mostly wait for Python's interpreter lock.
_MAX_WORKERS = 4
# A larger model's operations are no longer small, and each worker would add a batch's memory.
_MAX_WEIGHTS_FOR_WORKERS = 150_000_000


def is_large(models: Sequence[Any]) -> bool:
    """Whether all of the threads should work on one batch at a time."""
    sizes = (sum(weight.numel() for weight in model.parameters()) for model in models)
    return max(sizes) > _MAX_WEIGHTS_FOR_WORKERS


def workers_on(device: torch.device) -> int:
    # Autocast is set for each thread, so the workers would run without it.
    if device.type != "cpu" or torch.is_autocast_enabled("cpu"):
        return 1
    return min(_MAX_WORKERS, torch.get_num_threads())


def parallel_map(
    work: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> Iterator[Result]:
    """`map`, with torch's threads divided among a few workers."""
    threads, workers = torch.get_num_threads(), min(workers_on(device), len(items))
    if workers <= 1:
        yield from map(work, items)
        return

    def with_share_of_threads(item: Item) -> Result:
        # torch initialises a thread's count on first use, which would overwrite ours. Asking for
        # the count makes that happen first.
        torch.get_num_threads()
        torch.set_num_threads(threads // workers)
        return work(item)

    try:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(with_share_of_threads, items)
    finally:
        torch.set_num_threads(threads)
