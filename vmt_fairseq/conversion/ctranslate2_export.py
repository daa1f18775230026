"""A loaded Transformer in CTranslate2's format.

CTranslate2's own converter opens a checkpoint, and knows neither our tasks nor language tags. So
this gives it the model that is loaded already, and leaves the weights to its functions.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import Converter
from ctranslate2.converters.fairseq import set_transformer_decoder, set_transformer_encoder
from ctranslate2.specs import (
    Activation,
    TransformerDecoderSpec,
    TransformerEncoderSpec,
    TransformerSpec,
)
from fairseq.models.transformer import TransformerModelBase

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import write_lines
from vmt_fairseq.inference.ctranslate2_model import FORMAT_VERSION, SETTINGS, adds_end_mark
from vmt_fairseq.inference.ensemble import Ensemble
from vmt_fairseq.models.language_tags import TAGS_KEY

_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_accurate": Activation.GELUTanh,
    "gelu_fast": Activation.GELUTanh,
    "swish": Activation.SWISH,
}
#: The converter would leave out any other weight, and say nothing.
_CONVERTED = re.compile(
    r"(en|de)coder\.(embed_tokens|embed_positions|layernorm_embedding|layer_norm|output_projection"
    r"|layers\.\d+\.((self|encoder)_attn\.([qkv]|out)_proj|(self_attn|encoder_attn|final)_layer_norm"
    r"|fc[12]))\.(weight|bias)"
)


def write_ctranslate2(
    folder: Path, loaded: Ensemble, quantization: str | None, *, name: str
) -> None:
    """Make `folder`, with the one model of `loaded`. `name` is its checkpoint, for messages."""
    if obstacle := _obstacle(loaded):
        raise InputError(f"CTranslate2 cannot run {name}: {obstacle}. Export it for fairseq.")
    _LoadedConverter(loaded).convert(str(folder), quantization=quantization)
    settings = {
        "format_version": FORMAT_VERSION,
        "max_positions": loaded.max_positions,
        "quantization": quantization,
        TAGS_KEY: loaded.tags.to_state(),
    }
    write_lines(folder / SETTINGS, [json.dumps(settings, indent=2)])


def _obstacle(loaded: Ensemble) -> str | None:
    [model] = loaded.models
    if not isinstance(model, TransformerModelBase):
        return "it is no Transformer"
    if extra := [name for name, _ in model.named_parameters() if not _CONVERTED.fullmatch(name)]:
        return f"it has no place for the weight {extra[0]}"
    for option in ("no_token_positional_embeddings", "no_cross_attention", "cross_self_attention"):
        if getattr(model.cfg, option):
            return f"it was trained with --{option.replace('_', '-')}"
    if str(model.cfg.activation_fn) not in _ACTIVATIONS:
        return f"its activation is {model.cfg.activation_fn}"
    if any(len(set(each.symbols)) < len(each.symbols) for each in (loaded.source, loaded.target)):
        return "its dictionary has a symbol twice"
    return None


class _LoadedConverter(Converter):
    def __init__(self, loaded: Ensemble) -> None:
        self._loaded = loaded

    @torch.no_grad()
    def _load(self) -> TransformerSpec:
        [model], tags = self._loaded.models, self._loaded.tags
        activation = _ACTIVATIONS[str(model.cfg.activation_fn)]
        spec = TransformerSpec(
            TransformerEncoderSpec(**_shape(model.encoder), activation=activation),
            TransformerDecoderSpec(**_shape(model.decoder), activation=activation),
        )
        set_transformer_encoder(spec.encoder, model.encoder)
        set_transformer_decoder(spec.decoder, model.decoder)
        spec.register_source_vocabulary(self._loaded.source.symbols)
        spec.register_target_vocabulary(self._loaded.target.symbols)
        spec.config.decoder_start_token = tags.start
        spec.config.eos_token = tags.after_target[-1]
        spec.config.add_source_eos = adds_end_mark(tags)
        return spec


def _shape(half: Any) -> dict[str, Any]:
    """The settings of an encoder or a decoder, under CTranslate2's names."""
    layer = half.layers[0]
    return {
        "num_layers": len(half.layers),
        "num_heads": layer.self_attn.num_heads,
        "pre_norm": bool(layer.normalize_before),
        "no_final_norm": half.layer_norm is None,
        "layernorm_embedding": half.layernorm_embedding is not None,
    }
