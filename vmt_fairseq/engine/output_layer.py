"""An output layer, softmax and choice of target in one differentiable step."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# This many logits stay in a CPU's cache between the layer and the softmax.
_CPU_CHUNK = 2**20


class _TargetLogProbs(torch.autograd.Function):
    """The logits' gradient is (one-hot − softmax) times one number a row.

    That number can scale the narrow side of each product instead, so the backward pass is
    two matrix products and never walks over a (tokens, vocabulary) tensor on its own.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, targets: Tensor, banned: Sequence[slice]
    ) -> Tensor:
        logits, column = F.linear(features, weight), targets[:, None]
        for tokens in banned:
            logits[:, tokens].fill_(-torch.inf)
        probs = logits.softmax(dim=1, dtype=torch.float32)
        # Measured from the likeliest token, since the target's probability may underflow.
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
    """log softmax(features · weightᵀ) at (tokens,) targets, in float32, without the `banned`."""
    chunk = len(features) if features.is_cuda else max(256, _CPU_CHUNK // len(weight))
    parts = zip(features.split(chunk), targets.split(chunk), strict=True)
    return torch.cat([_TargetLogProbs.apply(x, weight, y, banned) for x, y in parts])
