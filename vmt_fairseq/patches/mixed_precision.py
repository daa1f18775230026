"""A wrapper that makes --amp take steps of the right size."""

from typing import Any


def unscale_once(_step: Any, amp: Any) -> None:
    """Step the optimizer whose gradients were unscaled for clipping.

    fairseq unscales torch's optimizer but steps its own wrapper round it. The scaler tells
    optimizers apart by identity, so it would divide the gradients by the loss scale again.
    """
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()
