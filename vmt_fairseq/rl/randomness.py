"""The sampler's random numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

#: SplitMix64's step, and the shifts and factors of its mixing function (Steele et al. 2014).
_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)
_FLOAT_BITS = 24


def count_visits(batches: Iterable[Sequence[int]]) -> list[np.ndarray]:
    """For each id of each batch, how often it has come before."""
    seen: Counter[int] = Counter()
    visits = []
    for ids in batches:
        visits.append(np.zeros(len(ids), np.int64))
        for row, sentence in enumerate(ids):
            visits[-1][row] = seen[sentence]
            seen[sentence] += 1
    return visits


def sampling_uniforms(
    seed: int, ids: Sequence[int], visits: np.ndarray, *, samples: int, steps: int
) -> Tensor:
    """(sentences, samples, steps, 2) numbers in [0, 1), from a stream for each visit to a sentence.

    So samples differ between workers, which fairseq seeds alike, and yet do not depend on
    how an update's batches are spread over workers, on dummy batches, or on a restart.
    """
    # The trainer seeds torch with --seed plus the update's number, under every task.
    update = torch.initial_seed()
    state = np.random.SeedSequence([seed, update]).generate_state(1, np.uint64)
    for of_sentence in (ids, visits):
        state = _next(state, np.asarray(of_sentence))
    for size in (samples, 2 * steps):
        state = _next(state[..., None], np.arange(size))
    uniforms = (state >> np.uint64(64 - _FLOAT_BITS)).astype(np.float32) / 2**_FLOAT_BITS
    return torch.from_numpy(uniforms).view(len(ids), samples, steps, 2)


def _next(seeds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The numbers at `places` in the streams of `seeds`. NumPy's generators do one at a time."""
    bits = seeds + (places + 1).astype(np.uint64) * _STEP
    for shift, factor in _MIXING:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
