"""A replayed forward and backward pass, as one step of autograd.

The gradients reach the weights in the usual way, so loss scaling, accumulation over batches and
data-parallel training need not know of the graphs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors

from vmt_fairseq.engine.graphs import Run

# The scale of the backward pass that checks a new recording. It keeps half precision in range.
_TRIAL_SCALE = 1 / 64


@contextmanager
def _aliased(stacks: nn.Module, weights: Sequence[nn.Parameter]) -> Iterator[list[Tensor]]:
    """Inside the block, the modules hold new leaves of autograd on their weights' memory.

    `torch.func.functional_call` fails to restore a module that stands in two places, as the
    embeddings do under --share-all-embeddings.
    """
    aliases: dict[int, Any] = {id(each): each.detach().requires_grad_() for each in weights}
    originals = [(module._parameters, dict(module._parameters)) for module in stacks.modules()]
    for held, original in originals:
        held.update({name: aliases.get(id(each), each) for name, each in original.items()})
    try:
        yield list(aliases.values())
    finally:
        for held, original in originals:
            held.update(original)


def forward_and_backward(
    function: Callable[..., Tensor],
    stacks: nn.Module,
    weights: Sequence[nn.Parameter],
    gradient: Tensor,
    *inputs: Any,
) -> Run:
    """A program whose stage writes the gradients of `weights` into `gradient`, end to end."""
    # torch's data-parallel wrapper ties the real weights' gradients to the default stream,
    # which a recording must not touch.
    with _aliased(stacks, weights) as aliases, torch.enable_grad():
        output = function(*inputs)
    output_gradient = torch.full_like(output, _TRIAL_SCALE)

    def backward() -> None:
        with torch.autocast(output.device.type, enabled=False):
            parts = torch.autograd.grad(output, aliases, output_gradient, materialize_grads=True)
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
