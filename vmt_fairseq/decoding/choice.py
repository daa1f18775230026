"""Choosing the next token from logits.

Each choice first picks a block of the vocabulary, and then a token within that block. That is
faster on a CPU, where sums and maxima are vectorised but `argmax`, `topk`, `cumsum` and
`multinomial` are not.
"""

import torch
from torch import Tensor

from vmt_fairseq.engine.shapes import BLOCK


def _block_of(blocks: Tensor, index: Tensor) -> Tensor:
    return blocks.gather(1, index[:, None, None].expand(-1, 1, BLOCK))[:, 0]


def most_likely(logits: Tensor) -> Tensor:
    """`argmax` of (rows, padded vocabulary) logits."""
    blocks = logits.unflatten(1, (-1, BLOCK))
    block = blocks.amax(dim=2).argmax(dim=1)
    return block * BLOCK + _block_of(blocks, block).argmax(dim=1)


def _invert_cdf(weights: Tensor, uniforms: Tensor) -> Tensor:
    cumulative = weights.cumsum(dim=1)
    # The last entry becomes exactly 1, so rounding never selects an entry of weight zero.
    return (cumulative / cumulative[:, -1:] <= uniforms[:, None]).sum(dim=1)


def draw(logits: Tensor, uniforms: Tensor) -> Tensor:
    """A sample from the softmax of each row, given (rows, 2) numbers in [0, 1)."""
    blocks = logits.softmax(dim=1, dtype=torch.float32).unflatten(1, (-1, BLOCK))
    block = _invert_cdf(blocks.sum(dim=2), uniforms[:, 0])
    return block * BLOCK + _invert_cdf(_block_of(blocks, block), uniforms[:, 1])


def best_continuations(
    log_probs: Tensor, scores: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` highest sums of a beam's score and a token's log-probability, in each row.

    Takes (rows, beams, padded vocabulary) and (rows, beams), with a `count` up to `BLOCK`.
    Returns the (rows, count) sums, best first, and the beam and the token of each.
    """
    rows, beams, size = log_probs.shape
    blocks, per_beam = log_probs.view(-1, BLOCK), size // BLOCK
    maxima = blocks.amax(dim=1).view(rows, beams, per_beam).add_(scores[..., None]).flatten(1)
    # The `count` best tokens must lie in the `count` blocks with the highest maxima.
    chosen = maxima.topk(min(count, maxima.size(1)), sorted=False).indices
    origins = chosen // per_beam
    offsets = torch.arange(0, len(blocks), maxima.size(1), device=blocks.device)[:, None]
    within = blocks.index_select(0, (offsets + chosen).flatten()).view(rows, -1, BLOCK)
    sums, best = within.add_(scores.gather(1, origins)[..., None]).flatten(1).topk(count)
    block = best // BLOCK
    tokens = chosen.gather(1, block) % per_beam * BLOCK + best % BLOCK
    return sums, origins.gather(1, block), tokens
