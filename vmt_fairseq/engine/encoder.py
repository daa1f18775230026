"""fairseq's Transformer encoder, computed directly from its weights."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vmt_fairseq.engine.attention import fused_attention, join_heads, padding_bias, split_heads
from vmt_fairseq.engine.dropout import Dropout, dropout
from vmt_fairseq.engine.layers import Embedding, Layer, cast_for_autocast, layer_norm
from vmt_fairseq.engine.shapes import bucket, length_bucket, padded_to
from vmt_fairseq.models.fusion_decoders import Encoded
from vmt_fairseq.models.pooling import standardized


class Sources(NamedTuple):
    """What an encoder reads. Only a fusion model or a captioner has the video."""

    #: (sentences, length), padded on either side.
    tokens: Tensor
    #: The (sentences, segments, dim) features, and a mask that is False at their padding.
    segments: Tensor | None = None
    real_segments: Tensor | None = None

    def select(self, rows: Tensor) -> "Sources":
        tokens, *video = self
        selected = (None if each is None else each.index_select(0, rows) for each in video)
        return Sources(tokens.index_select(0, rows), *selected)

    def twice(self) -> "Sources":
        rows = torch.arange(len(self.tokens), device=self.tokens.device)
        return self.select(rows.repeat(2))

    def bucketed(self, pad: int) -> "Sources":
        """Pad to a shape that other batches have too. The added sentences are all padding."""
        rows, length = bucket(self.tokens.size(0)), length_bucket(self.tokens.size(1))
        tokens, *video = self
        padded = (
            each if each is None else padded_to(each, rows, bucket(each.size(1))) for each in video
        )
        return Sources(padded_to(tokens, rows, length, value=pad), *padded)


class DirectEncoder:
    def __init__(self, encoder: Any) -> None:
        self._embedding, self._norm = Embedding(encoder), layer_norm(encoder.layer_norm)
        self._layers = [Layer(layer) for layer in encoder.layers.children()]
        self._heads: int = encoder.layers[0].self_attn.num_heads
        self._video_rule = getattr(encoder, "video_rule", None)
        self._with_segments = getattr(encoder, "with_segments", None)
        self._weights_dtype = encoder.embed_tokens.weight.dtype
        self._compute_dtype = cast_for_autocast(encoder.embed_tokens.weight[:1]).dtype

    def __call__(self, sources: Sources, rates: Dropout) -> Encoded:
        """The output has the form of fairseq's encoder, because fusion rules expect that form."""
        tokens, embedding = sources.tokens, self._embedding
        if self._with_segments is None:
            embedded = embedding.tokens(tokens)
        else:
            tokens, embedded = self._with_segments(tokens, *self._video(sources, rates))
        padding = tokens.eq(embedding.pad)
        bias = padding_bias(padding, self._compute_dtype)

        def attend(qkv: Tensor) -> Tensor:
            queries, keys, values = split_heads(qkv.unflatten(0, tokens.shape), 3, self._heads)
            return join_heads(fused_attention(queries, keys, values, bias, rates.attention))

        table = embedding.position_table(tokens.size(1))
        x = embedding.with_positions(embedded, embedding.positions_of(tokens), table)
        x = dropout(x.flatten(0, 1), rates.residual)
        for layer in self._layers:
            x = layer.feed_forward(layer.self_attention(x, attend, rates), rates)
        states = self._norm(x).unflatten(0, tokens.shape).transpose(0, 1)
        encoded = {"encoder_out": [states], "encoder_padding_mask": [padding]}
        if self._video_rule is None:
            return encoded
        return encoded | self._video_rule(encoded, *self._video(sources, rates))

    def _video(self, sources: Sources, rates: Dropout) -> tuple[Tensor, Tensor]:
        assert sources.segments is not None and sources.real_segments is not None
        segments = dropout(standardized(sources.segments).to(self._weights_dtype), rates.video)
        return segments, sources.real_segments
