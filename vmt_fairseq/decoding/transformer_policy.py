"""The fast path: a policy on the direct decoder."""

from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.attention import fused_attention
from vmt_fairseq.decoding.cached_decoding import CachedDecoding
from vmt_fairseq.decoding.direct_decoder import DirectDecoder
from vmt_fairseq.decoding.output_layer import target_log_probs
from vmt_fairseq.decoding.policy import Decoding
from vmt_fairseq.decoding.projected_source import ProjectedSource


class TransformerPolicy:
    keeps_no_state = True

    def __init__(self, model: Any, net_input: dict[str, Any], *, pad: int) -> None:
        self._decoder, self._pad = DirectDecoder(model.decoder), pad
        self._dropout = model.decoder.dropout_module
        encoded = model.encoder.forward_torchscript(net_input)
        self._source = ProjectedSource.of(encoded, self._decoder)
        self.device = self._decoder.output_weight.device

    def start(self, sentences: Tensor, *, steps: int, fixed_shapes: bool) -> Decoding:
        return CachedDecoding(
            self._decoder, self._source, sentences, steps=steps, fixed_shapes=fixed_shapes
        )

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperature: float
    ) -> Tensor:
        decoder, length = self._decoder, previous.size(1)
        real = previous.flatten().ne(self._pad).nonzero()[:, 0]
        columns = real, previous.flatten()[real], targets.flatten()[real], sentences[real // length]
        real, tokens, wanted, owners = upload(torch.stack(columns), self.device)
        rows = _WholeRows(self._source, upload(sentences, self.device), real, length, decoder.heads)

        video = None if self._source.video is None else self._source.video.index_select(0, owners)
        embedded = decoder.embed(tokens, real % length, decoder.position_table(length), video)
        features = decoder.features(embedded, rows, video, self._dropout) / temperature
        banned = [slice(self._pad, self._pad + 1), slice(decoder.vocabulary_size, None)]
        log_probs = target_log_probs(features, decoder.output_weight, wanted, banned)
        return rows.spread(log_probs.masked_fill(wanted == self._pad, 0)[:, None]).sum(dim=(1, 2))


class _WholeRows:
    """Attention over padded rows, for a decoder that otherwise sees the real tokens only."""

    def __init__(
        self, source: ProjectedSource, sentences: Tensor, real: Tensor, length: int, heads: int
    ) -> None:
        self._source, self._sentences, self._real = source, sentences, real
        self._length, self._heads = length, heads
        self._biases = [bias.index_select(0, sentences) for bias in source.biases]

    def spread(self, packed: Tensor) -> Tensor:
        """From (real tokens, dim) to (rows, length, dim)."""
        padded = packed.new_zeros(len(self._sentences) * self._length, packed.size(1))
        return padded.index_copy_(0, self._real, packed).unflatten(0, (-1, self._length))

    def own(self, layer: int, qkv: Tensor) -> Tensor:
        return self._pack(fused_attention(*self._split_heads(self.spread(qkv), 3)))

    def across(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        keys_values = self._source.keys_values[memory][layer].index_select(0, self._sentences)
        keys, values = self._split_heads(keys_values, 2)
        [queries] = self._split_heads(self.spread(queries), 1)
        bias = self._biases[memory][..., : keys_values.size(1)]
        return self._pack(fused_attention(queries, keys, values, bias))

    def _split_heads(self, padded: Tensor, parts: int) -> list[Tensor]:
        by_head = padded.unflatten(2, (parts, self._heads, -1))
        return [part.transpose(1, 2) for part in by_head.unbind(2)]

    def _pack(self, heads: Tensor) -> Tensor:
        return heads.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self._real)
