"""What a beam search has tried, and reading its hypotheses back."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vmt_fairseq.errors import InputError


class Found(NamedTuple):
    #: The forced tokens, the translation, and the end mark.
    tokens: list[int]
    #: The natural log-probability of each of them.
    token_scores: list[float]
    #: Their sum, divided by length ** lenpen.
    score: float
    #: Whether the length limit ended it.
    cut_off: bool


class SearchTree:
    """A node for each beam at each step. It stays on the device until the search is over."""

    def __init__(self, eos: int) -> None:
        self._eos, self._size = eos, 0
        self._links: list[Tensor] = []
        self._scores: list[Tensor] = []

    def add(
        self, sentences: Tensor, parents: Tensor, tokens: Tensor, scores: Tensor, endings: Tensor
    ) -> Tensor:
        """Record one step's (sentences, beams) nodes, and return their numbers.

        `endings` has a node's score with the end mark after it, or -inf if it does not end.
        """
        self._links.append(torch.stack([sentences.expand_as(tokens), parents, tokens]).flatten(1))
        self._scores.append(torch.stack([scores, endings]).flatten(1))
        first, self._size = self._size, self._size + tokens.numel()
        return torch.arange(first, self._size, device=tokens.device).view(tokens.shape)

    def best(self, limits: Tensor, *, width: int, count: int, lenpen: float) -> list[list[Found]]:
        """Of the first `width` hypotheses that ended in each sentence, the `count` best."""
        sentences, parents, tokens = torch.cat(self._links, dim=1).cpu().numpy()
        scores, endings = torch.cat(self._scores, dim=1).cpu().numpy()
        lengths = np.repeat(np.arange(len(self._links)) + 1, [s.size(1) for s in self._links])
        final = endings / (lengths ** float(lenpen)).astype(np.float32)
        ended = np.flatnonzero(endings > -np.inf)
        ended = ended[np.lexsort((-endings[ended], lengths[ended], sentences[ended]))]
        starts = np.searchsorted(sentences[ended], np.arange(len(limits) + 1))
        parent_of, token_of, score_of = parents.tolist(), tokens.tolist(), scores.tolist()

        def read(leaf: int, limit: int) -> Found:
            path, node = [], leaf
            while parent_of[node] >= 0:
                path.append(node)
                node = parent_of[node]
            path.reverse()
            totals = [0.0, *(score_of[node] for node in path), float(endings[leaf])]
            return Found(
                tokens=[*(token_of[node] for node in path), self._eos],
                token_scores=[after - before for before, after in pairwise(totals)],
                score=float(final[leaf]),
                cut_off=len(path) >= limit,
            )

        found = []
        for (start, end), limit in zip(pairwise(starts), limits.tolist(), strict=True):
            if start == end:
                raise InputError("the model's scores are NaN: it has diverged, or overflows.")
            leaves = sorted(ended[start:end][:width].tolist(), key=lambda leaf: -final[leaf])
            found.append([read(leaf, limit) for leaf in leaves[:count]])
        return found
