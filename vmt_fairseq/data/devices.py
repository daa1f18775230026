"""Bringing data from a loader's worker to the training process, and from there to a GPU."""

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

# Conda's Pythons have no `os.memfd_create`, so this is the C library's.
_memfd_create = sys.platform == "linux" and getattr(ctypes.CDLL(None), "memfd_create", None)
_CLOSE_ON_EXEC = 1


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A list, array or tensor on `device`, without waiting for the work that is queued there.

    `torch.tensor(values, device=...)`, `x.to(device)` and `x[a_list]` all wait.
    """
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type != "cuda" or tensor.is_cuda:
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def padded_batch(arrays: Sequence[np.ndarray], dim: int) -> Tensor:
    """Arrays of shape (steps, dim) as one large tensor in float32, padded with zeros on the right.

    torch sends a worker's tensors through /dev/shm, where Docker allows 64 MB: less than four
    batches of VATEX. An anonymous file in memory has no such limit, and torch sends it as it is.
    """
    shape = len(arrays), max(map(len, arrays), default=0), dim
    size = math.prod(shape) * torch.float32.itemsize
    if not (size and _memfd_create and get_worker_info()):
        batch = torch.zeros(shape, dtype=torch.float32)
        for padded, array in zip(batch.numpy(), arrays, strict=True):
            padded[: len(array)] = array
        return batch
    with open(_memfd_create(b"vmt-fairseq batch", _CLOSE_ON_EXEC), "r+b") as file:
        file.truncate(size)
        # Filling the tensor instead would cause a page fault for every 4 KB.
        for row, array in enumerate(arrays):
            file.seek(row * size // len(arrays))
            file.write(np.ascontiguousarray(array, np.float32).data)
        storage = torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), size)  # type: ignore[attr-defined]
    return torch.empty(0, dtype=torch.float32).set_(storage).view(shape)
