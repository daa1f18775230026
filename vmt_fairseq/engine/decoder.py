"""fairseq's Transformer decoder, computed directly from its weights.

Teacher forcing and step-by-step decoding both use it, and differ only in how they attend.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt_fairseq.engine.attention import padding_bias
from vmt_fairseq.engine.dropout import NO_DROPOUT, Dropout, dropout
from vmt_fairseq.engine.layers import Embedding, Layer, cast_for_autocast, layer_norm, linear
from vmt_fairseq.engine.shapes import BLOCK, padded_to, round_up
from vmt_fairseq.models.fusion_decoders import Encoded
from vmt_fairseq.models.hierarchical_attention import ContextMixer, HierarchicalAttention

#: The inputs that cross-attention can read, here called memories. They index lists.
SOURCE, VIDEO = 0, 1


class ProjectedSource(NamedTuple):
    """The encoder's output, projected to the keys and values of the decoder's cross-attention.

    The lists have an entry for the `SOURCE` and, under hierarchical attention, one for the `VIDEO`.
    """

    #: For each layer, (sentences, length, 2 * dim).
    keys_values: list[list[Tensor]]
    #: (sentences, 1, 1, aligned length): -inf at padding, and 0 elsewhere.
    biases: list[Tensor]
    #: A row for each sentence; see `DirectDecoder.features`.
    video: Tensor | None


class Attending(Protocol):
    """How the decoder attends: to whole rows in teacher forcing, or to a cache step by step."""

    def self_attention(self, layer: int, qkv: Tensor) -> Tensor:
        """Attention over the earlier tokens, from (tokens, 3 * dim) projections."""

    def cross_attention(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        """Attention over the `SOURCE` or the `VIDEO`."""


class _CrossAttention:
    def __init__(self, attention: Any) -> None:
        self.queries, self.output = linear(attention.q_proj), linear(attention.out_proj)
        self.keys_values = linear(attention.k_proj, attention.v_proj)


class _DecoderLayer(Layer):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        attention = layer.encoder_attn
        self.memories, self.mixer = [_CrossAttention(attention)], None
        if isinstance(attention, HierarchicalAttention):
            self.memories.append(_CrossAttention(attention.video_attention))
            self.mixer = ContextMixer(*map(linear, attention.mixing_maps()))
        self.cross_norm = layer_norm(layer.encoder_attn_layer_norm)

    def context(self, index: int, attending: Attending, video: Tensor | None, x: Tensor) -> Tensor:
        contexts = [
            each.output(attending.cross_attention(index, memory, each.queries(x)))
            for memory, each in enumerate(self.memories)
        ]
        if self.mixer is None or video is None:
            return contexts[SOURCE]
        return self.mixer(x, contexts[SOURCE], contexts[VIDEO], video)


class DirectDecoder:
    def __init__(self, decoder: Any) -> None:
        self.embedding, self._norm = Embedding(decoder), layer_norm(decoder.layer_norm)
        self._fuse = getattr(decoder, "fuse", None)
        self.layers = [_DecoderLayer(layer) for layer in decoder.layers.children()]
        self.heads: int = decoder.layers[0].self_attn.num_heads
        weight = cast_for_autocast(decoder.output_projection.weight)
        self.vocabulary_size = len(weight)
        self.output_weight = padded_to(weight, round_up(len(weight), BLOCK))

    def project(self, encoded: Encoded) -> ProjectedSource:
        states = encoded["encoder_out"][0].transpose(0, 1).contiguous()
        memories = [(states, encoded["encoder_padding_mask"][0])]
        video = next(iter(encoded.get("video", ())), None)
        if self.layers[0].mixer:
            segments, real = encoded["video"]
            memories.append((segments, ~real))
            video = real[:, :1]
        keys_values = [
            [layer.memories[memory].keys_values(states) for layer in self.layers]
            for memory, (states, _) in enumerate(memories)
        ]
        biases = [padding_bias(padding, keys_values[SOURCE][0].dtype) for _, padding in memories]
        return ProjectedSource(keys_values, biases, video)

    def embed(
        self, tokens: Tensor, positions: Tensor, table: Tensor, video: Tensor | None
    ) -> Tensor:
        """The first layer's input. `video` is as for `features`."""
        x = self.embedding.tokens(tokens)
        if self._fuse:
            x = self._fuse(x, video, (positions == 0)[:, None], self.embedding.scale)
        return self.embedding.with_positions(x, positions, table)

    def features(
        self, x: Tensor, attending: Attending, video: Tensor | None, rates: Dropout = NO_DROPOUT
    ) -> Tensor:
        """The decoder's (tokens, dim) output, before the projection to the vocabulary.

        `video` has a row for each token. Under a rule that changes the embeddings, it is that
        rule's vector. Under hierarchical attention, it says whether the sentence has a video.
        """
        x = dropout(x, rates.residual)
        for index, layer in enumerate(self.layers):
            x = layer.self_attention(x, partial(attending.self_attention, index), rates)
            context = partial(layer.context, index, attending, video)
            x = layer.feed_forward(layer.residual(x, context, layer.cross_norm, rates), rates)
        return self._norm(x)

    def logits(self, features: Tensor) -> Tensor:
        """(tokens, padded vocabulary), with -inf past the real vocabulary."""
        logits = F.linear(features, self.output_weight)
        logits[:, self.vocabulary_size :].fill_(-torch.inf)
        return logits
