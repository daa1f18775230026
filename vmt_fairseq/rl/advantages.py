"""How much better each sample did than its baseline."""

from torch import Tensor


def against_greedy(sampled: Tensor, greedy: Tensor) -> Tensor:
    """(sentences, samples) rewards, less the (sentences,) reward of the greedy translation."""
    return sampled - greedy[:, None]


def leave_one_out(sampled: Tensor) -> Tensor:
    """(sentences, samples) rewards, each less the mean of its sentence's other samples."""
    # Differences first, so that equal rewards give exactly zero and need no gradient pass.
    return (sampled[:, :, None] - sampled[:, None, :]).sum(dim=2) / (sampled.size(1) - 1)
