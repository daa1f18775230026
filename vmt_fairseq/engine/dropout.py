"""A dropout that is faster on a CPU, and the dropout rates of a Transformer."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 2**16


class Dropout(NamedTuple):
    """Dropout rates. `residual` is set by --dropout, and each other one by --NAME-dropout."""

    residual: float = 0
    attention: float = 0
    activation: float = 0
    video: float = 0


NO_DROPOUT = Dropout()


def dropout(x: Tensor, rate: float) -> Tensor:
    dropped = round(rate * _LEVELS)
    if not (x.is_cpu and 0 < dropped < _LEVELS):
        return F.dropout(x, rate) if rate else x
    # On a CPU, torch draws its mask one number at a time, and NumPy's raw bits are faster. Their
    # seed comes from torch, so they repeat whenever fairseq sets or restores torch's random state.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
    kept = bits.view(np.uint16)[: x.numel()] >= dropped
    mask = np.multiply(kept, _LEVELS / (_LEVELS - dropped), dtype=np.float32)
    return x * torch.from_numpy(mask).view(x.shape).to(x.dtype)


def training_rates(encoder: Any, decoder: Any) -> Dropout | None:
    """The rates with which fairseq would train. None if they differ from layer to layer."""
    layers = [*encoder.layers.children(), *decoder.layers.children()]
    attentions = [layer.self_attn for layer in layers]
    attentions += [layer.encoder_attn for layer in decoder.layers.children()]
    kinds = [
        {each.dropout_module.p for each in (encoder, decoder, *layers)},
        {each.dropout_module.p for each in attentions},
        {each.activation_dropout_module.p for each in layers},
        {encoder.video_dropout.p if hasattr(encoder, "video_dropout") else 0},
    ]
    if any(len(rates) > 1 for rates in kinds):
        return None
    return Dropout(*(rates.pop() for rates in kinds))
