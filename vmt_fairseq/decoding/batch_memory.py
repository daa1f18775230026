"""How many sentences a batch can hold, so that a large model or a wide beam fits in memory."""

from collections.abc import Sequence
from typing import Any

import torch

_CPU_BYTES = 2 * 2**30
#: The weights need the rest.
_SHARE_OF_A_GPU = 0.25
#: A translation is about as long as its source, but the cache grows by doubling.
_CACHED_STEPS_PER_SOURCE_TOKEN = 2
#: The logits, their log-probabilities and the beams' sums.
_TABLES_OF_SCORES = 3


def sentences_that_fit(models: Sequence[Any], beam: int, source_length: int) -> int:
    """An estimate from the keys and values that each layer keeps, and the vocabulary's scores."""
    needed = 0
    for model in models:
        decoder, weight = model.decoder, next(model.parameters())
        # Decoders of other kinds keep little from one step to the next.
        per_token = 2 * len(getattr(decoder, "layers", ())) * getattr(decoder, "embed_dim", 0)
        cached = per_token * source_length * (1 + beam * _CACHED_STEPS_PER_SOURCE_TOKEN)
        scores = _TABLES_OF_SCORES * beam * len(decoder.dictionary)
        needed += weight.element_size() * (cached + scores)
    return _budget(weight.device) // needed


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_BYTES
    return int(_SHARE_OF_A_GPU * torch.cuda.get_device_properties(device).total_memory)
