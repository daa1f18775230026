"""Running our own computation inside fairseq's data-parallel wrappers."""

from collections.abc import Callable
from typing import Any, TypeVar

from fairseq.distributed import DistributedTimeoutWrapper, ModuleProxyWrapper
from torch import Tensor

Result = TypeVar("Result")


def unwrapped(model: Any) -> Any:
    if isinstance(model, DistributedTimeoutWrapper):
        model = model.module
    return model.module.module if isinstance(model, ModuleProxyWrapper) else model


def as_forward(model: Any, compute: Callable[[], Result], any_input: Tensor) -> Result:
    """Return `compute()`, run as if it were the model's `forward`.

    torch's DistributedDataParallel averages gradients only after a pass through its own
    `forward`. Calling the encoder and decoder directly would leave each GPU training alone.
    """
    inner = unwrapped(model)
    if inner is model:
        return compute()
    inner.forward = lambda _: compute()
    try:
        return model(any_input)
    finally:
        del inner.forward
