"""The direct decoder, one step at a time."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt_fairseq.decoding.attention import Memory, aligned
from vmt_fairseq.decoding.cuda_graphs import ReplayedStep
from vmt_fairseq.decoding.direct_decoder import DirectDecoder
from vmt_fairseq.decoding.projected_source import ProjectedSource

# The cache starts with room for this many steps, and doubles when it is full.
_FIRST_STEPS = 24


class CachedDecoding:
    """Each row is one sentence, with one hypothesis or with up to `width` beams.

    A row's beams share the source's keys and values. Their own go into the next free slots
    of the row's cache and never move: a mask tells each beam which slots hold its past.

    With `fixed_shapes`, steps attend to the whole cache, so that a GPU can replay them.
    """

    def __init__(
        self,
        decoder: DirectDecoder,
        source: ProjectedSource,
        sentences: Tensor,
        *,
        steps: int,
        width: int = 1,
        fixed_shapes: bool = False,
    ) -> None:
        self._decoder, self._fixed_shapes = decoder, fixed_shapes
        self._table, self._replayed = decoder.position_table(steps), ReplayedStep()
        self._video = None if source.video is None else source.video.index_select(0, sentences)
        self._memories = [
            [Memory.of(each, bias, heads=decoder.heads, rows=sentences) for each in layers]
            for layers, bias in zip(source.keys_values, source.biases, strict=True)
        ]
        like = self._memories[0][0].values
        slots = aligned(width * min(steps, _FIRST_STEPS))
        #: (layers, slots, keys or values, rows, heads, head dim)
        self._cache = like.new_empty(len(decoder.layers), slots, 2, *like[:, :, 0].shape)
        #: (rows, beams, slots)
        self._bias = like.new_full((len(sentences), 1, slots), -torch.inf)
        self._numbers = torch.arange(width * steps, device=sentences.device)
        self._position = self._used = self._in_view = 0

    def step(self, tokens: Tensor) -> Tensor:
        """From (rows * beams,) tokens to their (rows * beams, padded vocabulary) logits."""
        beams = self._bias.size(1)
        new = slice(self._used, self._used + beams)
        position = self._numbers[self._position, None]
        self._position, self._used = self._position + 1, new.stop
        self._bring_into_view(aligned(self._used))
        self._bias[..., new].diagonal(dim1=1, dim2=2).zero_()
        inputs = tokens, position, self._numbers[new], self._bias
        if not self._fixed_shapes:
            return self._decoder.logits(self._features(*inputs))
        # The logits are large, and torch never takes back the memory that graphs have used.
        return self._decoder.logits(self._replayed(self._features, *inputs))

    def _features(self, tokens: Tensor, position: Tensor, slots: Tensor, bias: Tensor) -> Tensor:
        video = None if self._video is None else self._video.repeat_interleave(len(slots), dim=0)
        embedded = self._decoder.embed(tokens, position, self._table, video)
        attending = _Step(self._cache[:, : self._in_view], slots, bias, self._memories)
        return self._decoder.features(embedded, attending, video)

    def branch(self, parents: Tensor) -> None:
        """Go on with (rows, beams) new beams, each of which continues a beam of its row."""
        rows = torch.arange(len(parents), device=parents.device)[:, None]
        origins = parents.add(rows, alpha=self._bias.size(1)).flatten()
        self._bias = self._bias.flatten(0, 1).index_select(0, origins).view(*parents.shape, -1)

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only, in this order."""
        places = torch.arange(len(rows), device=rows.device)
        # A CPU copies only the rows that change place. On a GPU, finding them would be a wait.
        moved = places if rows.is_cuda else rows.ne(places).nonzero()[:, 0]
        origins = rows[moved]

        def kept(tensor: Tensor) -> Tensor:
            return tensor.index_copy_(0, moved, tensor.index_select(0, origins))[: len(rows)]

        self._memories = [[Memory(*map(kept, each)) for each in part] for part in self._memories]
        kept(self._cache[:, : self._in_view].movedim(3, 0))
        self._cache, self._bias = self._cache[:, :, :, : len(rows)], kept(self._bias)
        self._video = None if self._video is None else kept(self._video)

    def _bring_into_view(self, slots: int) -> None:
        layers, room, *rest = self._cache.shape
        if slots > room:
            full, self._cache = self._cache, self._cache.new_empty(layers, 2 * room, *rest)
            self._cache[:, : self._in_view] = full[:, : self._in_view]
            self._bias = F.pad(self._bias, (0, room), value=-torch.inf)
        if self._fixed_shapes:
            slots = self._cache.size(1)
        if slots > self._in_view:
            # A masked slot gets a weight of zero, but zero times a stray NaN is NaN.
            self._cache[:, self._in_view : slots].zero_()
            self._in_view = slots


class _Step(NamedTuple):
    """One step's attention. Each beam first writes its keys and values into its new slot."""

    cache: Tensor
    slots: Tensor
    bias: Tensor
    memories: list[list[Memory]]

    def own(self, layer: int, qkv: Tensor) -> Tensor:
        cache = self.cache[layer]
        in_view, _, rows, heads, _ = cache.shape
        parts = qkv.view(rows, len(self.slots), 3, heads, -1)
        cache.index_copy_(0, self.slots, parts[:, :, 1:].movedim(0, 2))
        keys, values = cache.permute(1, 2, 3, 0, 4)
        past = Memory(keys, values, self.bias[:, None, :, :in_view])
        return past.attend(qkv[:, : qkv.size(1) // 3])

    def across(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        return self.memories[memory][layer].attend(queries)
