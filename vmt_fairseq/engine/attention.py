"""Attention in the forms that each kind of device computes fastest."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from vmt_fairseq.engine.shapes import aligned
from vmt_fairseq.models.pooling import attended_keys

# This leaves out cuDNN's kernel, which torch prefers on recent GPUs, because it is slow to start on
# every new shape.
GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def padding_bias(padding: Tensor, dtype: torch.dtype) -> Tensor:
    """From (rows, length) to (rows, 1, 1, aligned length): -inf at padding, and 0 elsewhere."""
    rows, length = padding.shape
    bias = padding.new_full((rows, aligned(length)), -torch.inf, dtype=dtype)
    bias[:, :length].masked_fill_(attended_keys(padding), 0)
    return bias[:, None, None]


def split_heads(joined: Tensor, parts: int, heads: int) -> list[Tensor]:
    """From (rows, length, parts * dim) to `parts` times (rows, heads, length, head dim)."""
    return [part.transpose(1, 2) for part in joined.unflatten(2, (parts, heads, -1)).unbind(2)]


def join_heads(split: Tensor) -> Tensor:
    """From (rows, heads, length, head dim) to (rows * length, dim)."""
    return split.transpose(1, 2).flatten(2).flatten(0, 1)


def fused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None, dropout: float = 0
) -> Tensor:
    """torch's attention on (rows, heads, length, head dim) tensors, causal if `bias` is None."""
    mask = None if bias is None else bias[..., : keys.size(2)]
    with sdpa_kernel(GPU_KERNELS) if queries.is_cuda else nullcontext():
        return F.scaled_dot_product_attention(
            queries, keys, values, mask, dropout, is_causal=bias is None
        )


class Memory(NamedTuple):
    """The keys and values that one step of decoding attends to. A row has a query for each beam."""

    #: The keys and the values are both (rows, heads, length, head dim).
    keys: Tensor
    values: Tensor
    #: (rows, 1, 1 or queries, length): 0 where a key may be seen, and -inf elsewhere.
    bias: Tensor

    @classmethod
    def of(cls, keys_values: Tensor, bias: Tensor, *, heads: int, rows: Tensor) -> "Memory":
        """Select `rows` from (batch, length, 2 * dim) projections, and pad them to match `bias`."""
        padded = F.pad(keys_values, (0, 0, 0, bias.size(-1) - keys_values.size(1)))
        keys, values = padded.unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        # Small matrix products on a CPU are about four times as fast with the keys stored
        # transposed.
        keys = keys.index_select(0, rows) if keys.is_cuda else keys.mT.index_select(0, rows).mT
        return cls(keys, values.index_select(0, rows), bias.index_select(0, rows))

    def attend(self, queries: Tensor) -> Tensor:
        """From (rows * queries, dim) to the same shape."""
        rows, heads, length, head_dim = self.keys.shape
        split = queries.view(rows, -1, heads, head_dim).transpose(1, 2)
        if queries.is_cuda:
            attended = fused_attention(split, *self)
        else:
            # With so few queries, the fused kernel takes about twice as long as this.
            scores = torch.bmm(split.flatten(0, 1), self.keys.flatten(0, 1).mT)
            scores = self.bias.add(scores.view(rows, heads, -1, length), alpha=head_dim**-0.5)
            weights = scores.softmax(dim=-1).flatten(0, 1)
            attended = torch.bmm(weights, self.values.flatten(0, 1)).view(split.shape)
        return join_heads(attended)
