"""Awareness (Elliott 2018): how much better sentences score with their own videos than others'."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from vmt_fairseq.evaluation.score_files import read_score_files

#: The figures of a measure that also stand at the top of a result.
HEADLINE = ("awareness", "chi2", "p_value", "p_value_of_mean")


def derangement(count: int, rng: np.random.Generator) -> np.ndarray:
    """A random order of range(count), for two or more, in which nothing keeps its place."""
    while ((order := rng.permutation(count)) == np.arange(count)).any():
        pass
    return order


def _wilcoxon(differences: np.ndarray) -> float:
    """Two-sided, without the sentences whose score did not change."""
    changed = differences[differences != 0]
    return float(stats.wilcoxon(changed).pvalue) if len(changed) else 1.0


def _mean_is_zero(differences: np.ndarray, videos: Sequence[Any]) -> float:
    """A two-sided t-test on each video's sum, since its sentences are not independent.

    Wilcoxon's would not do: one score minus a mean of several is skewed even without awareness.
    """
    sums = np.bincount(np.unique(videos, return_inverse=True)[1], weights=differences)
    if len(sums) < 2 or not sums.any():
        return 1.0
    return float(stats.ttest_1samp(sums, 0).pvalue) if np.ptp(sums) else 0.0


def awareness(
    congruent: Sequence[float],
    incongruent: Sequence[Sequence[float]],
    videos: Sequence[str] | None = None,
) -> dict[str, Any]:
    """The mean difference and its tests. Without `videos`, each sentence has one of its own."""
    differences = np.array(congruent) - np.array(incongruent)
    by_shuffle, by_sentence = differences.mean(axis=1), differences.mean(axis=0)
    # A p that has underflowed to zero would make χ² infinite, which JSON cannot hold.
    p_values = [max(_wilcoxon(row), np.finfo(float).tiny) for row in differences]
    fisher = stats.combine_pvalues(p_values, method="fisher")
    return {
        "congruent": float(np.mean(congruent)),
        "incongruent": float(np.mean(incongruent)),
        "awareness": float(by_sentence.mean()),
        "std": float(by_shuffle.std()),
        "chi2": abs(float(fisher.statistic)),
        "p_value": float(fisher.pvalue),
        # Fisher's method assumes independent tests, but all five share the congruent scores.
        "p_value_of_mean": _mean_is_zero(by_sentence, videos or range(len(congruent))),
        "differences": by_sentence.tolist(),
    }


def awareness_of_files(congruent: Path, incongruent: Sequence[Path]) -> dict[str, Any]:
    """Awareness from per-sentence scores that were made elsewhere."""
    own, *others = read_score_files([congruent, *incongruent])
    measure = awareness(own, others)
    counts = {"sentences": len(own), "shuffles": len(others)}
    return {**counts, **{key: measure[key] for key in HEADLINE}, "measures": {"given": measure}}
