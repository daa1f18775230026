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

from vmt_fairseq.engine.graphs import ProgramRun

# The incoming gradient with which a new recording is checked. At 1, the gradients of a summed loss
# could overflow half precision.
_TRIAL_SCALE = 1 / 64


@contextmanager
def _aliased(stacks: nn.Module, weights: Sequence[nn.Parameter]) -> Iterator[list[Tensor]]:
    """Inside the block, each weight is replaced by a new autograd leaf that shares its memory.

    `torch.func.functional_call` would do this, but fails to restore a module that is used in two
    places, as the embeddings are under --share-all-embeddings.
    """
    aliases: dict[int, Any] = {id(each): each.detach().requires_grad_() for each in weights}
    originals = [(module._parameters, dict(module._parameters)) for module in stacks.modules()]
    for parameters, original in originals:
        parameters.update({name: aliases.get(id(each), each) for name, each in original.items()})
    try:
        yield list(aliases.values())
    finally:
        for parameters, original in originals:
            parameters.update(original)


def forward_and_backward(
    function: Callable[..., Tensor],
    stacks: nn.Module,
    weights: Sequence[nn.Parameter],
    gradient: Tensor,
    *inputs: Any,
) -> ProgramRun:
    """A program that computes `function`, and has the backward pass as its only stage.

    That stage writes the flattened gradients of `weights` into `gradient`, one after another.
    """
    # torch's data-parallel wrapper ties the real weights' gradients to the default stream,
    # which a recording must not touch.
    with _aliased(stacks, weights) as aliases, torch.enable_grad():
        output = function(*inputs)
    output_gradient = torch.full_like(output, _TRIAL_SCALE)

    def backward() -> None:
        with torch.autocast(output.device.type, enabled=False):
            parts = torch.autograd.grad(output, aliases, output_gradient, materialize_grads=True)
            torch.cat([part.flatten() for part in parts], out=gradient)

    return ProgramRun([output.detach(), output_gradient, gradient], [backward])


class ReplayedGradient(torch.autograd.Function):
    """Connects a started run of `forward_and_backward` to autograd, with its weights as inputs."""

    @staticmethod
    def forward(ctx: Any, run: ProgramRun, *weights: Tensor) -> Tensor:
        ctx.run, ctx.weights = run, weights
        return run.outputs[0].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (_, output_gradient, gradient), [backward] = ctx.run
        output_gradient.copy_(gradients[0])
        backward()
        # The next replay overwrites the buffer, so it is cloned. Autograd keeps views of the clone
        # as the weights' gradients, without copying each again.
        return None, *_unflatten_dense_tensors(gradient.clone(), ctx.weights)
