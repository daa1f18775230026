"""The history of a beam search, and the backtracking that reads hypotheses from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vmt_fairseq.engine.shapes import padded_to
from vmt_fairseq.errors import InputError


@dataclass(frozen=True)
class BeamRules:
    width: int
    #: How many hypotheses of each sentence are wanted.
    count: int
    lenpen: float
    #: A translation has at least this many tokens before its end-of-sentence token.
    min_length: int
    eos: int
    pad: int
    vocabulary_size: int


class BeamHypothesis(NamedTuple):
    #: The forced tokens, the translation, and the end-of-sentence token.
    tokens: list[int]
    #: The natural log-probability of each of them.
    token_scores: list[float]
    #: Their sum, divided by length ** lenpen.
    score: float
    #: Whether the length limit ended it.
    cut_off: bool


def history_entry(
    tokens: Tensor, origins: Tensor, scores: Tensor, endings: Tensor, width: int
) -> Tensor:
    """One step of the search, as (sentences, 4, width) in float32, which holds any token exactly.

    `tokens`, `origins` and `scores` describe the new beams: each one's last token, the old beam
    that it extends, and its log-probability. `endings` has the log-probability of each old beam
    that ends at this step, and -inf for the others.
    """
    parts = tokens, origins, scores, endings
    full = [padded_to(part.float(), len(part), width, value=-torch.inf) for part in parts]
    return torch.stack(full, dim=1)


def best_hypotheses(
    history: Tensor, limits: Tensor, rules: BeamRules
) -> list[list[BeamHypothesis]]:
    """Of the first `width` hypotheses that ended in each sentence, the `count` best.

    `history` is on the CPU, and has an entry for each step.
    """
    tokens, origins, scores, endings = history.permute(2, 0, 1, 3).numpy()
    steps, sentences, beams = np.nonzero(endings > -np.inf)
    if len(np.unique(sentences)) < len(limits):
        raise InputError("the model's scores are NaN: it has diverged, or overflows.")
    totals = endings[steps, sentences, beams]
    final = totals / ((steps + 1) ** float(rules.lenpen)).astype(np.float32)
    first = _first_per_sentence(np.lexsort((-totals, steps, sentences)), sentences, rules.width)
    best = _first_per_sentence(
        first[np.lexsort((-final[first], sentences[first]))], sentences, rules.count
    )
    steps, sentences, beams = steps[best], sentences[best], beams[best]

    # Follow all hypotheses back from their last tokens at once, one step at a time.
    paths = np.full((len(best), len(history)), rules.eos)
    sums = np.repeat(totals[best, None].astype(np.float64), len(history), axis=1)
    for step in reversed(range(steps.max(initial=0))):
        rows = np.flatnonzero(steps > step)
        nodes = step, sentences[rows], beams[rows]
        paths[rows, step], sums[rows, step] = tokens[nodes], scores[nodes]
        beams[rows] = origins[nodes]

    results: list[list[BeamHypothesis]] = [[] for _ in range(len(limits))]
    cut_off, token_scores = steps >= limits.numpy()[sentences], np.diff(sums, axis=1, prepend=0)
    columns = sentences, steps + 1, paths, token_scores, final[best], cut_off
    for sentence, length, path, each_token, score, cut in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        results[sentence].append(BeamHypothesis(path[:length], each_token[:length], score, cut))
    return results


def _first_per_sentence(order: np.ndarray, sentences: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of each sentence, from indices that are sorted by sentence."""
    in_order = sentences[order]
    return order[np.arange(len(order)) - np.searchsorted(in_order, in_order) < count]
