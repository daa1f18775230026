"""Which models the engine can compute. It must refuse any module that it does not reproduce."""

from typing import Any

from fairseq.models.transformer import (
    TransformerDecoder,
    TransformerDecoderBase,
    TransformerEncoder,
    TransformerEncoderBase,
    TransformerModelBase,
)
from fairseq.modules import (
    LearnedPositionalEmbedding,
    MultiheadAttention,
    SinusoidalPositionalEmbedding,
    transformer_layer,
)
from torch import nn

from vmt_fairseq.models.captioner import SegmentEncoder
from vmt_fairseq.models.fusion import FusionEncoder, SeeingTransformer
from vmt_fairseq.models.fusion_decoders import EmbeddingFusionDecoder, HierarchicalDecoder
from vmt_fairseq.models.hierarchical_attention import HierarchicalAttention

_STACKS = {
    "decoder": (
        TransformerDecoder,
        TransformerDecoderBase,
        EmbeddingFusionDecoder,
        HierarchicalDecoder,
    ),
    "encoder": (TransformerEncoder, TransformerEncoderBase, FusionEncoder, SegmentEncoder),
}
_LAYERS = (
    transformer_layer.TransformerEncoderLayer,
    transformer_layer.TransformerEncoderLayerBase,
    transformer_layer.TransformerDecoderLayer,
    transformer_layer.TransformerDecoderLayerBase,
)
_POSITIONS = (SinusoidalPositionalEmbedding, LearnedPositionalEmbedding, type(None))
_STACK_EXTRAS = ("adaptive_softmax", "project_in_dim", "project_out_dim", "quant_noise")
_LAYER_EXTRAS = ("attn_ln", "c_attn", "ffn_layernorm", "w_resid")
_METHODS = ("forward", "get_normalized_probs", "get_normalized_probs_scriptable", "get_targets")


def obstacle(model: Any) -> str | None:
    """Why the engine would not compute what the model does; None if it would."""
    if not (hasattr(model, "encoder") and hasattr(model, "decoder")):
        return f"{type(model).__name__} is no encoder with a decoder"
    for name, known in _STACKS.items():
        stack = getattr(model, name)
        if type(stack) not in known:
            return f"the {name} is a {type(stack).__name__}"
        if reason := _stack_obstacle(stack):
            return f"the {name} {reason}"
    # A seeing model's own `forward` only hands the video to the encoder.
    base = SeeingTransformer if isinstance(model, SeeingTransformer) else TransformerModelBase
    for method in _METHODS:
        if getattr(type(model), method, None) is not getattr(base, method):
            return f"{type(model).__name__} has its own {method}"
    if model._forward_hooks or model._forward_pre_hooks:
        return "the model has hooks"
    output = model.decoder.output_projection
    if type(output) is not nn.Linear or output.bias is not None:
        return "the decoder's output layer is not the standard one"
    if len({(weight.dtype, weight.device) for weight in model.parameters()}) > 1:
        return "the weights are of several types, or on several devices"
    return None


def is_altered(module: nn.Module) -> bool:
    """Whether hooks, a replaced `forward` or --retain-dropout change what the module computes."""
    state = vars(module)
    hooks = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return "forward" in state or any(map(state.get, (*hooks, "apply_during_inference")))


def _stack_obstacle(stack: Any) -> str | None:
    if any(getattr(module, "apply_during_inference", False) for module in stack.modules()):
        return "keeps its dropout, under --retain-dropout"
    if any(map(is_altered, stack.modules())):
        return "has hooks or wrappers, such as --checkpoint-activations"
    if type(stack.embed_tokens) is not nn.Embedding:
        return f"has a {type(stack.embed_tokens).__name__}"
    if type(stack.embed_positions) not in _POSITIONS:
        return f"has a {type(stack.embed_positions).__name__}"
    layers = list(stack.layers.children())
    if not layers or len(layers) != len(stack.layers):
        return "has no layers, or uses one twice"
    extras = [name for name in _STACK_EXTRAS if getattr(stack, name, None) is not None]
    for layer in layers:
        if type(layer) not in _LAYERS:
            return f"has a {type(layer).__name__}"
        extras += [name for name in _LAYER_EXTRAS if getattr(layer, name, None) is not None]
        attentions = [layer.self_attn, getattr(layer, "encoder_attn", layer.self_attn)]
        plain = all(_is_standard_attention(each, like=layers[0].self_attn) for each in attentions)
        if getattr(layer, "cross_self_attention", False) or not plain:
            return "has an attention that is not the standard one"
        linears = [layer.fc1, layer.fc2]
        for each in attentions:
            linears += [each.q_proj, each.k_proj, each.v_proj, each.out_proj]
        if any(type(linear) is not nn.Linear for linear in linears):
            return "has projections that are not the standard ones"
    return f"uses {extras[0]}" if extras else None


def _is_standard_attention(attention: Any, *, like: Any) -> bool:
    return (
        type(attention) in (MultiheadAttention, HierarchicalAttention)
        and (attention.num_heads, attention.embed_dim) == (like.num_heads, like.embed_dim)
        and attention.bias_k is None
        and not attention.add_zero_attn
        and not attention.use_xformers
    )
