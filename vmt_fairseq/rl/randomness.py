"""The sampler's random numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class SentenceStreams:
    """A stream of its own for each sentence in each update.

    So samples differ between workers, which fairseq seeds alike, and yet do not depend on
    how an update's sentences are spread over workers and micro-batches, or on a restart.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._update = -1
        self._visits: Counter[int] = Counter()

    def uniforms(self, sentence_ids: Sequence[int], *, samples: int, steps: int) -> Tensor:
        """(steps, sentences * samples, 2) numbers in [0, 1); a sentence's samples are adjacent."""
        # The trainer seeds torch with --seed plus the update's number, under every task.
        if torch.initial_seed() != self._update:
            self._update = torch.initial_seed()
            self._visits.clear()
        parts = []
        for sentence in sentence_ids:
            self._visits[sentence] += 1
            key = (self._seed, self._update, sentence, self._visits[sentence])
            parts.append(np.random.default_rng(key).random((steps, samples, 2), dtype=np.float32))
        return torch.from_numpy(np.concatenate(parts, axis=1))
