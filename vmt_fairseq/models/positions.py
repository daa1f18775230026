"""fairseq's sinusoidal position embeddings, from tables that stay where they are in memory."""

from functools import cache

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor

from vmt_fairseq.data.devices import upload

_SHORTEST_TABLE = 256


def sinusoids(length: int, dim: int, like: Tensor) -> Tensor:
    """The first (length, dim) embeddings, with the device and type of `like`."""
    rows = max(_SHORTEST_TABLE, 2 ** (length - 1).bit_length())
    return _table(rows, dim, like.device, like.dtype)[:length]


@cache
def _table(rows: int, dim: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The cache never frees a table, because a CUDA graph may go on reading its memory."""
    with torch.inference_mode(False):
        return upload(SinusoidalPositionalEmbedding.get_embedding(rows, dim), device).to(dtype)
