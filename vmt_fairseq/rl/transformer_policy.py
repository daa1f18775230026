"""The fast path: fairseq's Transformer decoder, computed directly from its weights."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.models.transformer import (
    TransformerDecoder,
    TransformerDecoderBase,
    TransformerModelBase,
)
from fairseq.modules import MultiheadAttention
from fairseq.modules.transformer_layer import TransformerDecoderLayer, TransformerDecoderLayerBase
from torch import Tensor, nn

from vmt_fairseq.rl.choice import padded_size
from vmt_fairseq.rl.output_layer import target_log_probs
from vmt_fairseq.rl.policy import Decoding

Attend = Callable[[int, Tensor], Tensor]

_DECODER_EXTRAS = ("adaptive_softmax", "project_in_dim", "project_out_dim", "quant_noise")
_LAYER_EXTRAS = ("attn_ln", "c_attn", "ffn_layernorm", "w_resid")


def obstacle(model: Any) -> str | None:
    """Why `TransformerPolicy` would not compute what the model does; None if it would."""
    decoder = model.decoder
    if type(decoder) not in (TransformerDecoder, TransformerDecoderBase):
        return f"its decoder is a {type(decoder).__name__}"
    for method in ("forward", "get_normalized_probs", "get_normalized_probs_scriptable"):
        if getattr(type(model), method) is not getattr(TransformerModelBase, method):
            return f"{type(model).__name__} has its own {method}"
    if any(
        m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in decoder.modules()
    ):
        return "its decoder has hooks or wrappers, such as --checkpoint-activations"
    extras = [name for name in _DECODER_EXTRAS if getattr(decoder, name) is not None]
    linears = [decoder.output_projection]
    for layer in decoder.layers._modules.values():
        if type(layer) not in (TransformerDecoderLayer, TransformerDecoderLayerBase):
            return f"its decoder has a {type(layer).__name__}"
        extras += [name for name in _LAYER_EXTRAS if getattr(layer, name, None) is not None]
        for attention in (layer.self_attn, layer.encoder_attn):
            if layer.cross_self_attention or not _is_plain(attention):
                return "its decoder's attention is not the standard one"
            linears += [attention.q_proj, attention.k_proj, attention.v_proj]
    if extras:
        return f"its decoder uses {extras[0]}"
    if any(type(linear) is not nn.Linear for linear in linears) or linears[0].bias is not None:
        return "its decoder's projections are not the standard ones"
    return None


def _is_plain(attention: Any) -> bool:
    return (
        type(attention) is MultiheadAttention
        and attention.bias_k is None
        and not attention.add_zero_attn
        and not attention.use_xformers
    )


def _fused(*linears: nn.Linear) -> tuple[Tensor, Tensor]:
    return torch.cat([each.weight for each in linears]), torch.cat([each.bias for each in linears])


class TransformerPolicy:
    name = "fast"

    def __init__(self, model: Any, net_input: dict[str, Any], *, pad: int) -> None:
        self.decoder, self.pad = model.decoder, pad
        self.layers = list(self.decoder.layers)
        self.heads = self.layers[0].self_attn.num_heads
        attentions = [layer.self_attn for layer in self.layers]
        self._qkv = [_fused(each.q_proj, each.k_proj, each.v_proj) for each in attentions]

        encoded = model.encoder.forward_torchscript(net_input)
        states = encoded["encoder_out"][0].transpose(0, 1).contiguous()
        attentions = [layer.encoder_attn for layer in self.layers]
        #: For each layer, keys and values as (batch, source length, 2 * dim).
        self.source = [F.linear(states, *_fused(each.k_proj, each.v_proj)) for each in attentions]
        self.source_bias = self.source[0].new_zeros(states.shape[:2])
        for padding in encoded["encoder_padding_mask"]:
            self.source_bias.masked_fill_(padding, -torch.inf)

        weight = self.decoder.output_projection.weight
        self._output_weight = F.pad(weight, (0, 0, 0, padded_size(len(weight)) - len(weight)))
        self._output_bias = weight.new_zeros(len(self._output_weight))
        self._output_bias[pad : pad + 1].fill_(-torch.inf)
        self._output_bias[len(weight) :].fill_(-torch.inf)

    def positions(self, length: int) -> Tensor:
        """The (length, dim) embeddings of the first positions."""
        if self.decoder.embed_positions is None:
            return self._output_bias.new_zeros(length, 1)
        tokens = torch.full((1, length), self.pad + 1, device=self._output_bias.device)
        return self.decoder.embed_positions(tokens)[0]

    def features(self, tokens: Tensor, positions: Tensor, own: Attend, source: Attend) -> Tensor:
        """The decoder's (tokens, dim) output, with attention left to the caller."""
        decoder = self.decoder
        x = torch.add(positions, decoder.embed_tokens(tokens), alpha=decoder.embed_scale)
        if decoder.layernorm_embedding is not None:
            x = decoder.layernorm_embedding(x)
        for index, layer in enumerate(self.layers):
            before = layer.normalize_before

            norm = layer.self_attn_layer_norm
            y = own(index, F.linear(norm(x) if before else x, *self._qkv[index]))
            x = x + layer.self_attn.out_proj(y)
            x = x if before else norm(x)

            norm = layer.encoder_attn_layer_norm
            y = source(index, layer.encoder_attn.q_proj(norm(x) if before else x))
            x = x + layer.encoder_attn.out_proj(y)
            x = x if before else norm(x)

            norm = layer.final_layer_norm
            x = x + layer.fc2(layer.activation_fn(layer.fc1(norm(x) if before else x)))
            x = x if before else norm(x)
        return x if decoder.layer_norm is None else decoder.layer_norm(x)

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self._output_weight, self._output_bias)

    def start(self, sentences: Tensor, *, steps: int, fixed_shapes: bool) -> Decoding:
        return _CachedDecoding(self, sentences, steps, fixed_shapes)

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperature: float
    ) -> Tensor:
        # Everything but attention runs on the real tokens only.
        rows, length = previous.shape
        real = previous.flatten().ne(self.pad).nonzero()[:, 0]
        source_bias = self.source_bias[sentences, None, None]

        def split_heads(padded: Tensor, parts: int) -> tuple[Tensor, ...]:
            return tuple(
                part.transpose(1, 2)
                for part in padded.unflatten(2, (parts, self.heads, -1)).unbind(2)
            )

        def spread(packed: Tensor) -> Tensor:
            padded = packed.new_zeros(rows * length, packed.size(1))
            return padded.index_copy_(0, real, packed).view(rows, length, -1)

        def pack(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(rows * length, -1).index_select(0, real)

        def own(_: int, qkv: Tensor) -> Tensor:
            queries, keys, values = split_heads(spread(qkv), 3)
            return pack(F.scaled_dot_product_attention(queries, keys, values, is_causal=True))

        def source(layer: int, query: Tensor) -> Tensor:
            keys, values = split_heads(self.source[layer].index_select(0, sentences), 2)
            (queries,) = split_heads(spread(query), 1)
            return pack(F.scaled_dot_product_attention(queries, keys, values, source_bias))

        positions = self.positions(length).index_select(0, real % length)
        features = self.features(previous.flatten()[real], positions, own, source) / temperature
        wanted = targets.flatten()[real]
        log_probs = target_log_probs(features, self._output_weight, self._output_bias, wanted)
        return spread(log_probs.masked_fill(wanted == self.pad, 0)[:, None]).sum(dim=(1, 2))


class _CachedDecoding:
    """Decoding into caches that are allocated once.

    With `fixed_shapes`, a step reads nothing back to the host and runs the same kernels on
    the same memory each time, which is what a CUDA graph needs.
    """

    def __init__(
        self, policy: TransformerPolicy, sentences: Tensor, steps: int, fixed_shapes: bool
    ) -> None:
        self._policy, self._fixed_shapes = policy, fixed_shapes
        self._positions = policy.positions(steps)
        self._position = sentences.new_zeros(1)
        self._done = 0
        # Keys and values are (time, 2, rows, heads, head dim), so unused steps touch no memory.
        self._source = [
            layer.unflatten(2, (2, policy.heads, -1))
            .permute(1, 2, 0, 3, 4)
            .index_select(2, sentences)
            for layer in policy.source
        ]
        like = self._source[0]
        allocate = like.new_zeros if fixed_shapes else like.new_empty
        self._own = [allocate(steps, *like.shape[1:]) for _ in policy.layers]
        self._source_bias = policy.source_bias[sentences, None, None]
        self._own_bias = like.new_full((1, 1, 1, steps), -torch.inf)

    def step(self, tokens: Tensor) -> Tensor:
        self._done += 1
        self._own_bias.index_fill_(3, self._position, 0)
        positions = self._positions.index_select(0, self._position)
        features = self._policy.features(tokens, positions, self._attend_own, self._attend_source)
        self._position += 1
        return self._policy.logits(features)

    def _attend_own(self, layer: int, qkv: Tensor) -> Tensor:
        cache, parts = self._own[layer], qkv.unflatten(1, (3, self._policy.heads, -1))
        keys_values = parts[:, 1:].transpose(0, 1)
        if self._fixed_shapes:
            cache.index_copy_(0, self._position, keys_values[None])
            return _attend(parts[:, 0], cache, self._own_bias)
        cache[self._done - 1] = keys_values
        return _attend(parts[:, 0], cache[: self._done], None)

    def _attend_source(self, layer: int, query: Tensor) -> Tensor:
        heads = query.unflatten(1, (self._policy.heads, -1))
        return _attend(heads, self._source[layer], self._source_bias)

    def keep(self, rows: Tensor) -> None:
        # Only the rows that change place are copied.
        moved = rows.ne(torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        origins = rows[moved]
        for cache in (*self._source, *(own[: self._done] for own in self._own)):
            cache.index_copy_(2, moved, cache.index_select(2, origins))
        self._source = [cache[:, :, : len(rows)] for cache in self._source]
        self._own = [cache[:, :, : len(rows)] for cache in self._own]
        self._source_bias = self._source_bias[rows]


def _attend(query: Tensor, cache: Tensor, bias: Tensor | None) -> Tensor:
    """One (rows, heads, head dim) query on cached keys and values, as (rows, dim)."""
    keys, values = cache.permute(1, 2, 3, 0, 4)
    if query.is_cuda:
        return F.scaled_dot_product_attention(query[:, :, None], keys, values, bias).flatten(1)
    # On a CPU the fused kernel takes about twice as long for a single query.
    scores = (query[:, :, None] * query.size(-1) ** -0.5) @ keys.mT
    return ((scores if bias is None else scores + bias).softmax(dim=-1) @ values).flatten(1)
