"""The targets' log-probabilities: output layer, softmax and gather as one autograd function."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# A CPU computes this many logits at a time, so that they are still in its cache for the softmax.
_CPU_CHUNK = 2**20


class _TargetLogProbs(torch.autograd.Function):
    """A row's gradient for the logits is (one-hot − softmax), times the row's incoming gradient.

    That factor is applied to the (tokens, dim) side of each matrix product. The backward pass is
    then two products, with no elementwise pass over a (tokens, vocabulary) tensor.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, targets: Tensor, banned: Sequence[slice]
    ) -> Tensor:
        logits, column = F.linear(features, weight), targets[:, None]
        for tokens in banned:
            logits[:, tokens].fill_(-torch.inf)
        probs = logits.softmax(dim=1, dtype=torch.float32)
        # The target's probability may underflow to zero, so its logarithm is taken as that of the
        # likeliest token, plus the difference of their logits.
        below_best = logits.gather(1, column)[:, 0].float() - logits.amax(dim=1).float()
        log_probs = below_best + probs.amax(dim=1).log()
        error = probs.scatter_add_(1, column, probs.new_full(column.shape, -1)).to(logits.dtype)
        ctx.save_for_backward(features, weight, error)
        return log_probs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        features, weight, error = ctx.saved_tensors
        scale = -gradients[0][:, None]
        to_features = (error @ weight.to(error)) * scale
        to_weight = error.T @ (features * scale).to(error)
        return to_features.to(features), to_weight.to(weight), None, None


def target_log_probs(
    features: Tensor, weight: Tensor, targets: Tensor, banned: Sequence[slice]
) -> Tensor:
    """log softmax(features · weightᵀ) at the (tokens,) targets, in float32.

    The `banned` slices of the vocabulary get a probability of zero.
    """
    chunk = len(features) if features.is_cuda else max(256, _CPU_CHUNK // len(weight))
    parts = zip(features.split(chunk), targets.split(chunk), strict=True)
    return torch.cat([_TargetLogProbs.apply(x, weight, y, banned) for x, y in parts])
