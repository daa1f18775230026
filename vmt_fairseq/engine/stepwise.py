"""The direct decoder, one step at a time."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt_fairseq.engine.attention import Memory
from vmt_fairseq.engine.decoder import DirectDecoder, ProjectedSource
from vmt_fairseq.engine.shapes import aligned

# A CPU's cache starts with space for this many steps, and doubles when it is full.
_INITIAL_CACHE_STEPS = 24


class CachedDecoding:
    """Incremental decoding. Each row is one sentence, with one hypothesis or with `width` beams.

    A row's beams share the keys and values of cross-attention. For self-attention, each beam writes
    its keys and values into the next free slot of the row's cache. The cache is never reordered: a
    mask tells each beam which slots hold its earlier tokens. A row has one beam while it reads its
    prompt, for the first `prompt_length` of its `steps`.

    On a GPU, steps after the prompt change tensors in place only, so that they can be replayed.
    """

    def __init__(
        self,
        decoder: DirectDecoder,
        source: ProjectedSource,
        sentences: Tensor,
        *,
        steps: int,
        width: int = 1,
        prompt_length: int = 1,
    ) -> None:
        self._decoder, self._width, self._prompt_length = decoder, width, prompt_length
        self._table = decoder.embedding.position_table(steps)
        self._video = None if source.video is None else source.video.index_select(0, sentences)
        self._memories = [
            [Memory.of(each, bias, heads=decoder.heads, rows=sentences) for each in layers]
            for layers, bias in zip(source.keys_values, source.biases, strict=True)
        ]
        like = self._memories[0][0].values
        slots = self._slots_for(steps if like.is_cuda else min(steps, _INITIAL_CACHE_STEPS))
        #: (layers, slots, keys or values, rows, heads, head dim)
        self._cache = _empty_cache(like, len(decoder.layers), slots)
        #: (rows, beams, slots)
        self._bias = like.new_full((len(sentences), 1, slots), -torch.inf)
        self._position = sentences.new_zeros(1)
        self._free_slots = torch.arange(width, device=sentences.device)
        self._cleared = 0
        self._clear(slots if like.is_cuda else 0)

    def step(self, tokens: Tensor, horizon: int) -> Tensor:
        """From (rows * beams,) tokens to their (rows * beams, padded vocabulary) logits.

        Self-attention reads the slots of the first `horizon` steps, which must include this step.
        Steps with the same horizon have the same shapes, and so can share a graph.
        """
        visible_slots = self._slots_for(horizon)
        self._clear(visible_slots)
        rows, beams, _ = self._bias.shape
        slots = self._free_slots[:beams]
        self._bias.scatter_(2, slots[:, None].expand(rows, -1, -1), 0)
        video = None if self._video is None else self._video.repeat_interleave(beams, dim=0)
        embedded = self._decoder.embed(tokens, self._position, self._table, video)
        attending = _StepAttention(
            self._cache[:, :visible_slots], slots, self._bias, self._memories
        )
        features = self._decoder.features(embedded, attending, video)
        # A table of learned positions may have fewer rows than there are steps. Only sentences that
        # have ended get that far, so clamping changes no result.
        self._position.add_(1).clamp_(max=len(self._table) - 1)
        self._free_slots.add_(beams)
        return self._decoder.logits(features)

    def branch(self, parents: Tensor) -> None:
        """Replace the beams. `parents` is (rows, beams): the old beam that each new one extends."""
        rows = torch.arange(len(parents), device=parents.device)[:, None]
        origins = parents.add(rows, alpha=self._bias.size(1)).flatten()
        bias = self._bias.flatten(0, 1).index_select(0, origins).view(*parents.shape, -1)
        self._bias = self._bias.copy_(bias) if bias.shape == self._bias.shape else bias

    def keep(self, rows: Tensor) -> None:
        """Keep only these rows, in this order. Only a CPU drops rows; a GPU's shapes stay fixed."""
        moved = rows.ne(torch.arange(len(rows))).nonzero()[:, 0]
        origins = rows[moved]

        def kept(tensor: Tensor) -> Tensor:
            return tensor.index_copy_(0, moved, tensor.index_select(0, origins))[: len(rows)]

        self._memories = [[Memory(*map(kept, each)) for each in part] for part in self._memories]
        kept(self._cache[:, : self._cleared].movedim(3, 0))
        self._cache, self._bias = self._cache[:, :, :, : len(rows)], kept(self._bias)
        self._video = None if self._video is None else kept(self._video)

    def _slots_for(self, steps: int) -> int:
        return aligned(steps + (self._width - 1) * max(steps - self._prompt_length, 0))

    def _clear(self, slots: int) -> None:
        """Grow the cache to at least this many slots, and zero those that are not yet in use."""
        layers, capacity, *rest = self._cache.shape
        if slots > capacity:
            more = max(capacity, slots - capacity)
            full, self._cache = self._cache, self._cache.new_empty(layers, capacity + more, *rest)
            self._cache[:, : self._cleared] = full[:, : self._cleared]
            self._bias = F.pad(self._bias, (0, more), value=-torch.inf)
        if slots > self._cleared:
            # A masked slot gets a weight of zero, but zero times a stray NaN is NaN.
            self._cache[:, self._cleared : slots].zero_()
            self._cleared = slots


def _empty_cache(like: Tensor, layers: int, slots: int) -> Tensor:
    rows, heads, _, head_dim = like.shape
    if not like.is_cuda:
        return like.new_empty(layers, slots, 2, rows, heads, head_dim)
    # A GPU's attention kernel multiplies a slot's index by its stride in 32 bits. With the CPU's
    # layout that stride spans all rows, and the product could overflow.
    return like.new_empty(layers, rows, slots, 2, heads, head_dim).movedim(1, 3)


class _StepAttention(NamedTuple):
    """One step's attention. Each beam first writes its keys and values into its new slot."""

    cache: Tensor
    slots: Tensor
    bias: Tensor
    memories: list[list[Memory]]

    def self_attention(self, layer: int, qkv: Tensor) -> Tensor:
        cache = self.cache[layer]
        visible_slots, _, rows, heads, _ = cache.shape
        parts = qkv.view(rows, len(self.slots), 3, heads, -1)
        cache.index_copy_(0, self.slots, parts[:, :, 1:].movedim(0, 2))
        keys, values = cache.permute(1, 2, 3, 0, 4)
        past = Memory(keys, values, self.bias[:, None, :, :visible_slots])
        return past.attend(qkv[:, : qkv.size(1) // 3])

    def cross_attention(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        return self.memories[memory][layer].attend(queries)
