"""The arithmetic of fairseq's Transformer decoder, computed directly from its weights.

Sampling, scoring and beam search all use it, and differ only in how they attend.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt_fairseq.decoding.choice import padded_size
from vmt_fairseq.models.hierarchical_attention import ContextMixer, HierarchicalAttention

Function = Callable[[Tensor], Tensor]
#: What a layer can attend to besides its own tokens.
SOURCE, VIDEO = 0, 1


class Attending(Protocol):
    def own(self, layer: int, qkv: Tensor) -> Tensor:
        """Attention over the earlier tokens, from (tokens, 3 * dim) projections."""

    def across(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        """Attention over the `SOURCE` or the `VIDEO`."""


def _for_products(weight: Tensor) -> Tensor:
    """Cast once. Without gradient, autocast would do it again at every step."""
    kind = weight.device.type
    casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return weight.to(torch.get_autocast_dtype(kind)) if casting else weight


def _linear(*linears: nn.Linear) -> Function:
    """One function that gives the outputs of `linears` side by side."""

    def joined(parts: list[Tensor]) -> Tensor:
        return _for_products(torch.cat(parts) if len(parts) > 1 else parts[0])

    bias = None if linears[0].bias is None else joined([each.bias for each in linears])
    return partial(F.linear, weight=joined([each.weight for each in linears]), bias=bias)


def _norm(module: nn.LayerNorm) -> Function:
    shape, weight, bias, eps = module.normalized_shape, module.weight, module.bias, module.eps
    return lambda x: torch.layer_norm(x, shape, weight, bias, eps)


class _Across:
    def __init__(self, attention: Any) -> None:
        self.queries, self.output = _linear(attention.q_proj), _linear(attention.out_proj)
        self.keys_values = _linear(attention.k_proj, attention.v_proj)


class _Layer:
    """A decoder layer as plain functions: a module call costs as much as a small kernel."""

    def __init__(self, layer: Any) -> None:
        own, source = layer.self_attn, layer.encoder_attn
        self.qkv, self.output = _linear(own.q_proj, own.k_proj, own.v_proj), _linear(own.out_proj)
        self.across, self.mixer = [_Across(source)], None
        if isinstance(source, HierarchicalAttention):
            self.across.append(_Across(source.video_attention))
            self.mixer = ContextMixer(*map(_linear, source.mixing_maps()))
        self.fc1, self.fc2 = _linear(layer.fc1), _linear(layer.fc2)
        self.activation = torch.relu_ if layer.activation_fn is F.relu else layer.activation_fn
        self.normalize_before = layer.normalize_before
        norms = layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.norms = [_norm(module) for module in norms]

    def context(self, index: int, x: Tensor, attending: Attending, video: Tensor | None) -> Tensor:
        found = [
            each.output(attending.across(index, memory, each.queries(x)))
            for memory, each in enumerate(self.across)
        ]
        if self.mixer is None or video is None:
            return found[SOURCE]
        return self.mixer(x, found[SOURCE], found[VIDEO], video)


class DirectDecoder:
    """Holds joined copies of some weights, so it must be made anew after they change."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._fuse = getattr(decoder, "fuse", None)
        self.layers = [_Layer(layer) for layer in decoder.layers.children()]
        self.heads: int = decoder.layers[0].self_attn.num_heads
        weight = _for_products(decoder.output_projection.weight)
        self.vocabulary_size = len(weight)
        self.output_weight = F.pad(weight, (0, 0, 0, padded_size(len(weight)) - len(weight)))

    def position_table(self, length: int) -> Tensor:
        """The (length, dim) embeddings of the first positions."""
        decoder, like = self._decoder, self._decoder.embed_tokens.weight
        if decoder.embed_positions is None:
            return like.new_zeros(length, 1)
        tokens = torch.full((1, length), decoder.padding_idx + 1, device=like.device)
        return decoder.embed_positions(tokens)[0]

    def embed(
        self, tokens: Tensor, positions: Tensor, table: Tensor, video: Tensor | None
    ) -> Tensor:
        """The first layer's input. `video` is as for `features`."""
        decoder = self._decoder
        x = decoder.embed_tokens(tokens)
        if self._fuse:
            x = self._fuse(x, video, (positions == 0)[:, None], decoder.embed_scale)
        x = torch.add(table.index_select(0, positions), x, alpha=decoder.embed_scale)
        return x if decoder.layernorm_embedding is None else decoder.layernorm_embedding(x)

    def features(
        self, x: Tensor, attending: Attending, video: Tensor | None, drop: Function = lambda x: x
    ) -> Tensor:
        """The (tokens, dim) output.

        `video` has a row for each token: a fusion rule's vector for the embeddings or, under
        hierarchical attention, whether there is a video. `drop` is dropout.
        """
        x = drop(x)
        for index, layer in enumerate(self.layers):
            before, (norm1, norm2, norm3) = layer.normalize_before, layer.norms
            x = x + drop(layer.output(attending.own(index, layer.qkv(norm1(x) if before else x))))
            x = x if before else norm1(x)
            x = x + drop(layer.context(index, norm2(x) if before else x, attending, video))
            x = x if before else norm2(x)
            x = x + drop(layer.fc2(layer.activation(layer.fc1(norm3(x) if before else x))))
            x = x if before else norm3(x)
        return x if self._decoder.layer_norm is None else self._decoder.layer_norm(x)

    def logits(self, features: Tensor) -> Tensor:
        """(tokens, padded vocabulary), with -inf past the real vocabulary."""
        logits = F.linear(features, self.output_weight)
        logits[:, self.vocabulary_size :].fill_(-torch.inf)
        return logits
