"""Bringing padded sequences and raw features to a common form."""

import torch.nn.functional as F
from torch import Tensor


def masked_mean(sequences: Tensor, real: Tensor) -> Tensor:
    """The mean of (batch, steps, dim) over the `real` steps; zero for a row that has none."""
    weights = real / real.sum(dim=1, keepdim=True).clamp(min=1)
    weighted = sequences.masked_fill(~real[..., None], 0) * weights[..., None].to(sequences)
    return weighted.sum(dim=1)


def attended_keys(padding: Tensor) -> Tensor:
    """Which of the (batch, steps) keys attention may read, given which of them are padding.

    Attention over nothing would be NaN, so a row that is all padding attends to its padding.
    """
    return ~padding | padding.all(dim=1, keepdim=True)


def standardized(features: Tensor) -> Tensor:
    """Give each feature vector a mean of zero and a variance of one.

    Backbones differ in scale by orders of magnitude, and large inputs would saturate a GRU or a
    tanh.
    """
    return F.layer_norm(features.float(), features.shape[-1:])
