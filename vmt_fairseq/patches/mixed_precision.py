"""A wrapper that makes --amp take steps of the right size."""

from typing import Any


def unscale_once(_step: Any, amp: Any) -> None:
    """Step the optimizer whose gradients were unscaled for clipping.

    fairseq unscales the gradients of torch's optimizer, but then steps its own wrapper around that
    optimizer. The scaler takes the wrapper for another optimizer, and would divide the gradients by
    the loss scale a second time.
    """
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()
