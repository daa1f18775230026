"""Wrappers that speed up parts of every training, whatever its model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.decoding.cpu import tune_for_cpu
from vmt_fairseq.engine.dropout import dropout


def tune_for_device(build: Callable[..., None], trainer: Any, *args: Any, **kwargs: Any) -> None:
    """Wraps `Trainer.__init__`."""
    build(trainer, *args, **kwargs)
    if trainer.cuda:
        # Nearly every batch has a new shape, for which cuDNN's attention would build a new plan.
        torch.backends.cuda.enable_cudnn_sdp(False)
    elif not trainer.tpu:
        tune_for_cpu()


def quick_dropout(forward: Callable[..., Tensor], module: Any, x: Tensor, **options: Any) -> Tensor:
    """Wraps `FairseqDropout.forward`. On a CPU, torch draws its mask one number at a time."""
    if module.training and x.is_cpu:
        return dropout(x, module.p)
    return forward(module, x, **options)


class _TargetAndSum(torch.autograd.Function):
    """Each row's log-probability of its target, and the sum of the row.

    As two operations, each would get a (tokens, vocabulary) gradient. Here they share one.
    """

    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(targets)
        ctx.shape = log_probs.shape
        return log_probs.gather(-1, targets), log_probs.sum(dim=-1, keepdim=True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        of_target, of_sum = gradients
        [targets] = ctx.saved_tensors
        whole = of_sum.expand(ctx.shape).clone(memory_format=torch.contiguous_format)
        return whole.scatter_add_(-1, targets, of_target), None


def quick_label_smoothing(
    loss: Callable[..., Any],
    lprobs: Tensor,
    target: Tensor,
    epsilon: float,
    ignore_index: int | None = None,
    reduce: bool = True,
) -> tuple[Tensor, Tensor]:
    """Wraps `label_smoothed_nll_loss`."""
    if ignore_index is None or not reduce or lprobs.dim() != 2 or target.dim() != 1:
        return loss(lprobs, target, epsilon, ignore_index, reduce)
    targets, share = target[:, None], epsilon / (lprobs.size(1) - 1)
    nll, smoothing_loss = (
        -each.masked_fill(targets == ignore_index, 0).sum()
        for each in _TargetAndSum.apply(lprobs, targets)
    )
    return (1 - epsilon - share) * nll + share * smoothing_loss, nll
