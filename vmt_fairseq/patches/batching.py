"""Wrappers that concern how batches are made, read and counted."""

import atexit
import functools
import threading
import time
from numbers import Number
from typing import Any
from unittest import mock

import numpy as np
from fairseq.data.iterators import BackgroundConsumer
from torch import Tensor


def keep_last_batch(batch_by_size: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    indices = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, np.int64)
    batches = batch_by_size(indices, *args, **kwargs)
    dropped = indices[sum(map(len, batches)) :]
    return [*batches, dropped] if len(dropped) else batches


def count_real_batches(step: Any, trainer: Any, samples: list[Any], *args: Any, **kw: Any) -> Any:
    """Run an update's dummy batches before its real ones, and count them as empty.

    fairseq zeroes a rank's whole sample size if its last batch is a dummy. The dummies cannot be
    skipped: under --base-layers or sharding the ranks communicate in every pass, and would hang.
    """
    real, dummies = [each for each in samples if each], [each for each in samples if not each]
    if not real or not dummies:
        return step(trainer, samples, *args, **kw)
    uncounted = functools.partial(_step_without_counting_dummies, trainer.task.train_step)
    with mock.patch.object(trainer.task, "train_step", uncounted):
        return step(trainer, dummies + real, *args, **kw)


def _step_without_counting_dummies(step: Any, *args: Any, ignore_grad: bool, **kwargs: Any) -> Any:
    loss, sample_size, log = step(*args, ignore_grad=ignore_grad, **kwargs)
    if not ignore_grad:
        return loss, sample_size, log
    # The keys are kept, because fairseq sums over ranks by the keys of the first batch.
    zeros = {key: 0 for key, value in log.items() if isinstance(value, Number | Tensor)}
    return loss, 0, zeros


def stop_prefetching_at_exit(start: Any, thread: BackgroundConsumer) -> None:
    atexit.unregister(_stop_prefetching)
    atexit.register(_stop_prefetching)
    start(thread)


def _stop_prefetching() -> None:
    """Tell each prefetch thread to stop, and empty its queue so that it is not blocked there."""
    for thread in threading.enumerate():
        if isinstance(thread, BackgroundConsumer):
            thread._max_len = 0
            deadline = time.monotonic() + 60
            while thread.is_alive() and time.monotonic() < deadline:
                while not thread._queue.empty():
                    thread._queue.get()
                thread.join(0.01)
