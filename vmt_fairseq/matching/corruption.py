"""Damaged copies of captions, which a matcher learns to score below the captions themselves.

A matcher that has seen only good captions pays for every word that fits the video, so a translator
earns most by repeating those words. Cho et al. (2022) guard a captioner's reward in a similar way.
"""

from collections.abc import Sequence

import numpy as np

KINDS = ("repeated", "added", "dropped", "swapped")
_LONGEST_SPAN, _MOST_REPEATS = 4, 3


def corrupted(
    caption: np.ndarray, other: np.ndarray, kind: str, rng: np.random.Generator
) -> np.ndarray:
    """A copy of `caption` with a span repeated or dropped, or one of `other` added or swapped in.

    Both are tokens with an end mark, which stays last. The copy may by chance equal the caption.
    """
    words, end = caption[:-1], caption[-1:]
    span, foreign = _span(words, rng), other[_span(other[:-1], rng)]
    place = int(rng.integers(len(words) + 1))
    gap = slice(place, place)
    replaced, replacement = {
        "repeated": (gap, np.tile(words[span], rng.integers(1, _MOST_REPEATS + 1))),
        "added": (gap, foreign),
        "dropped": (span, words[:0]),
        "swapped": (span, foreign),
    }[kind]
    return np.concatenate([words[: replaced.start], replacement, words[replaced.stop :], end])


def corrupted_batch(captions: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """A copy of each caption, of a random kind. The foreign words come from the caption before."""
    kinds = rng.integers(len(KINDS), size=len(captions))
    return [
        corrupted(caption, captions[row - 1], KINDS[kind], rng)
        for row, (caption, kind) in enumerate(zip(captions, kinds, strict=True))
    ]


def _span(words: np.ndarray, rng: np.random.Generator) -> slice:
    length = min(int(rng.integers(1, _LONGEST_SPAN + 1)), len(words))
    start = int(rng.integers(len(words) - length + 1))
    return slice(start, start + length)
