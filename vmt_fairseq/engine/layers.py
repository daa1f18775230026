"""What the encoder and the decoder share, as plain functions of fairseq's weights.

Calling a module takes as long as a small kernel. fairseq's modules also read values back from the
GPU, which a CUDA graph cannot record.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.modules import LearnedPositionalEmbedding
from torch import Tensor, nn

from vmt_fairseq.engine.dropout import Dropout, dropout
from vmt_fairseq.models.positions import sinusoids

Function = Callable[[Tensor], Tensor]


def cast_for_autocast(weight: Tensor) -> Tensor:
    """Cast a weight to autocast's type now, so that decoding does not cast it at every step."""
    device_type = weight.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return weight.to(torch.get_autocast_dtype(device_type))
    return weight


def linear(*linears: nn.Linear) -> Function:
    """One matrix product that gives the concatenated outputs of `linears`."""

    def joined(parts: list[Tensor]) -> Tensor:
        return cast_for_autocast(torch.cat(parts) if len(parts) > 1 else parts[0])

    bias = None if linears[0].bias is None else joined([each.bias for each in linears])
    return partial(F.linear, weight=joined([each.weight for each in linears]), bias=bias)


def layer_norm(module: nn.LayerNorm | None) -> Function:
    if module is None:
        return lambda x: x
    shape, weight, bias, eps = module.normalized_shape, module.weight, module.bias, module.eps
    return lambda x: torch.layer_norm(x, shape, weight, bias, eps)


class Embedding:
    """The input of an encoder's or a decoder's first layer."""

    def __init__(self, stack: Any) -> None:
        self.tokens: Function = stack.embed_tokens
        self.scale: float = stack.embed_scale
        self.pad: int = stack.padding_idx
        self._positions, self._token_weight = stack.embed_positions, stack.embed_tokens.weight
        self._norm = layer_norm(stack.layernorm_embedding)

    def positions_of(self, tokens: Tensor) -> Tensor:
        """Each token's position in its sentence, from 0, whichever side the padding is on."""
        return (tokens.ne(self.pad).cumsum(dim=1) - 1).clamp(min=0)

    def position_table(self, length: int) -> Tensor:
        """The embeddings of the first positions. A learned table may have fewer than `length`."""
        first = self.pad + 1
        if self._positions is None:
            return self._token_weight.new_zeros(length, 1)
        if isinstance(self._positions, LearnedPositionalEmbedding):
            return self._positions.weight[first : first + length]
        return sinusoids(first + length, self._token_weight.size(1), self._token_weight)[first:]

    def with_positions(self, embedded: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        return self._norm(torch.add(F.embedding(positions, table), embedded, alpha=self.scale))


class Layer:
    """Self-attention and the feed-forward block, which every layer has."""

    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        self._qkv = linear(attention.q_proj, attention.k_proj, attention.v_proj)
        self._output = linear(attention.out_proj)
        self._fc1, self._fc2 = linear(layer.fc1), linear(layer.fc2)
        self._activation = torch.relu_ if layer.activation_fn is F.relu else layer.activation_fn
        self._normalize_before: bool = layer.normalize_before
        self._attention_norm = layer_norm(layer.self_attn_layer_norm)
        self._final_norm = layer_norm(layer.final_layer_norm)

    def residual(self, x: Tensor, block: Function, norm: Function, rates: Dropout) -> Tensor:
        if self._normalize_before:
            return x + dropout(block(norm(x)), rates.residual)
        return norm(x + dropout(block(x), rates.residual))

    def self_attention(self, x: Tensor, attend: Function, rates: Dropout) -> Tensor:
        """`attend` is given the queries, keys and values, concatenated as (tokens, 3 * dim)."""

        def block(x: Tensor) -> Tensor:
            return self._output(attend(self._qkv(x)))

        return self.residual(x, block, self._attention_norm, rates)

    def feed_forward(self, x: Tensor, rates: Dropout) -> Tensor:
        def block(x: Tensor) -> Tensor:
            return self._fc2(dropout(self._activation(self._fc1(x)), rates.activation))

        return self.residual(x, block, self._final_norm, rates)
