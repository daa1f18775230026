"""How many sentences a batch holds: enough to fill the device, and few enough to fit."""

from collections.abc import Sequence
from typing import Any

from vmt_fairseq.decoding.search import Search
from vmt_fairseq.engine.graphs import available_memory
from vmt_fairseq.engine.shapes import aligned, length_bucket

#: On a CPU, larger batches than this take more memory, and no less time for each hypothesis.
CPU_HYPOTHESES = 640
_DEFAULT_SENTENCES, _DEFAULT_TOKENS = 128, 4096
_GPU_HYPOTHESES = 8192

_CPU_BYTES = 2 * 2**30
#: The share is small because the first batch of a shape needs its memory twice: for the eager run
#: that checks the graphs, and for the graphs.
_SHARE_OF_FREE_GPU_MEMORY = 0.2
#: A translation is about as long as its source, but a CPU's cache grows by doubling.
_CACHED_STEPS_PER_SOURCE_TOKEN = 2
#: A step holds three (beams, vocabulary) tensors: the logits, the log-probabilities, and their sums
#: with the beams' scores.
_TABLES_OF_SCORES = 3
_BYTES_PER_SCORE = 4


def sentences_in_a_batch(
    models: Sequence[Any], search: Search, source_length: int, *, fast_search: bool
) -> int:
    """The batch size for sources of this length. `fast_search` is False for fairseq's search."""
    device = next(models[0].parameters()).device
    on_gpu = device.type == "cuda"
    budget = int(_SHARE_OF_FREE_GPU_MEMORY * available_memory(device)) if on_gpu else _CPU_BYTES
    if on_gpu and fast_search:
        source_length = length_bucket(source_length)
        steps = aligned(int(search.max_len_a * source_length) + search.max_len_b + 1)
        fitting = budget // _bytes_for_a_sentence(models, search.beam, source_length, steps)
        # A power of two needs no padding, and stays the same while free memory varies.
        size = 2 ** (max(min(fitting, _GPU_HYPOTHESES // search.beam), 1).bit_length() - 1)
        size, tokens = min(search.batch_size or size, fitting), search.max_tokens
        return max(1, min(size, tokens // source_length) if tokens else size)

    steps = source_length * _CACHED_STEPS_PER_SOURCE_TOKEN
    limits = [
        budget // _bytes_for_a_sentence(models, search.beam, source_length, steps),
        search.batch_size or _DEFAULT_SENTENCES,
        (search.max_tokens or _DEFAULT_TOKENS) // source_length,
    ]
    # Our search divides a batch of many hypotheses itself, and fairseq's does not.
    if not (fast_search or on_gpu):
        limits.append(CPU_HYPOTHESES // search.beam)
    return max(1, min(limits))


def _bytes_for_a_sentence(models: Sequence[Any], beam: int, source_length: int, steps: int) -> int:
    """An estimate from the keys and values that each layer keeps, and the vocabulary's scores."""
    needed = 0
    for model in models:
        decoder = model.decoder
        # Decoders of other kinds keep little from one step to the next.
        per_token = 2 * len(getattr(decoder, "layers", ())) * getattr(decoder, "embed_dim", 0)
        cached = per_token * (2 * source_length + beam * steps)
        needed += next(model.parameters()).element_size() * cached
        needed += _BYTES_PER_SCORE * _TABLES_OF_SCORES * beam * len(decoder.dictionary)
    return needed
