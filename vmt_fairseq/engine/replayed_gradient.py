"""A replayed forward and backward pass, as one step of autograd.

The gradients reach the weights in the usual way, so loss scaling, accumulation over batches and
data-parallel training need not know of the graphs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors

from vmt_fairseq.engine.graphs import Run

# The scale of the backward pass that checks a new recording. It keeps half precision in range.
_TRIAL_SCALE = 1 / 64


class Stacks(nn.Module):
    """A model's encoder and decoder, whose weights can be swapped while a function runs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = model.encoder, model.decoder

    def forward(self, function: Callable[..., Tensor], *inputs: Any) -> Tensor:
        return function(*inputs)


def forward_and_backward(
    function: Callable[..., Tensor],
    stacks: Stacks,
    weights: dict[str, nn.Parameter],
    gradient: Tensor,
    *inputs: Any,
) -> Run:
    """A program whose stage writes the gradients of `weights` into `gradient`, end to end."""
    # torch's data-parallel wrapper ties the real weights' gradients to the default stream,
    # which a recording must not touch.
    aliases = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    with torch.enable_grad():
        output = torch.func.functional_call(stacks, aliases, (function, *inputs))
    output_gradient = torch.full_like(output, _TRIAL_SCALE)

    def backward() -> None:
        with torch.autocast(output.device.type, enabled=False):
            parts = torch.autograd.grad(
                output, [*aliases.values()], output_gradient, materialize_grads=True
            )
            torch.cat([part.flatten() for part in parts], out=gradient)

    return Run([output.detach(), output_gradient, gradient], [backward])


class ReplayedGradient(torch.autograd.Function):
    """Takes a started run of `forward_and_backward`, and its weights."""

    @staticmethod
    def forward(ctx: Any, run: Run, *weights: Tensor) -> Tensor:
        ctx.run, ctx.weights = run, weights
        return run.outputs[0].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (_, output_gradient, gradient), [backward] = ctx.run
        output_gradient.copy_(gradients[0])
        backward()
        # Autograd keeps these views as the weights' gradients, without a copy of each.
        return None, *_unflatten_dense_tensors(gradient.clone(), ctx.weights)
