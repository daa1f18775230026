"""How much better each sample did than its baseline."""

from torch import Tensor

#: A smaller spread is rounding, as when one text is embedded in two places of a batch.
_LEAST_SPREAD = 1e-6


def on_one_scale(rewards: Tensor) -> Tensor:
    """(sentences, translations) values of one reward, in standard deviations from each row's mean.

    A sentence gets zeros if its translations are equal in this reward, or were not judged by it.
    """
    spread = rewards.std(dim=1, correction=0, keepdim=True)
    scaled = (rewards - rewards.mean(dim=1, keepdim=True)) / spread
    return scaled.where(spread > _LEAST_SPREAD, 0)


def against_greedy(sampled: Tensor, greedy: Tensor) -> Tensor:
    """(sentences, samples) rewards, less the (sentences,) reward of the greedy translation."""
    return sampled - greedy[:, None]


def leave_one_out(sampled: Tensor) -> Tensor:
    """(sentences, samples) rewards, each less the mean of its sentence's other samples."""
    # Differences first, so that equal rewards give exactly zero and need no gradient pass.
    return (sampled[:, :, None] - sampled[:, None, :]).sum(dim=2) / (sampled.size(1) - 1)
