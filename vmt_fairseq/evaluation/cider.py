"""CIDEr-D (Vedantam et al. 2015): the tf-idf cosine of a caption and each of its references."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ORDERS = 4
#: The width, in words, of the Gaussian penalty on a difference in length.
_SIGMA = 6
_SCALE = 10

Words = Sequence[str]


class Vector(NamedTuple):
    #: For each order, the tf-idf weight of each n-gram, and the norm of those weights.
    weights: list[dict[str, float]]
    norms: list[float]
    length: int


def _ngrams(words: Words, order: int) -> Iterable[str]:
    return map(" ".join, zip(*(words[start:] for start in range(order)), strict=False))


class TfIdf:
    """Weighs n-grams by how few of the `documents` have them. A document is a video's captions."""

    def __init__(self, documents: Iterable[Sequence[Words]]) -> None:
        frequencies: Counter[str] = Counter()
        count, orders = 0, range(1, ORDERS + 1)
        for captions in documents:
            count += 1
            frequencies.update({x for words in captions for n in orders for x in _ngrams(words, n)})
        self._highest = math.log(max(count, 1))
        # Most n-grams occur once. They weigh as much as unseen ones, and so need no entry.
        self._idf = {x: self._highest - math.log(n) for x, n in frequencies.items() if n > 1}

    def vector(self, words: Words) -> Vector:
        counts = (Counter(_ngrams(words, order)) for order in range(1, ORDERS + 1))
        weights = [
            {ngram: count * self._idf.get(ngram, self._highest) for ngram, count in each.items()}
            for each in counts
        ]
        return Vector(weights, [math.hypot(*each.values()) for each in weights], len(words))


def cider_d(caption: Vector, references: Sequence[Vector]) -> float:
    """From 0 to 10. Papers print a hundred times this."""
    total = sum(_similarity(caption, reference) for reference in references)
    return _SCALE * total / max(len(references), 1)


def _similarity(caption: Vector, reference: Vector) -> float:
    cosines = 0.0
    for order, (given, wanted) in enumerate(zip(caption.weights, reference.weights, strict=True)):
        # Clipping keeps a caption from gaining by repeating a rare word.
        shared = sum(min(x, wanted[key]) * wanted[key] for key, x in given.items() if key in wanted)
        if shared:
            cosines += shared / (caption.norms[order] * reference.norms[order])
    penalty = math.exp(-((caption.length - reference.length) ** 2) / (2 * _SIGMA**2))
    return penalty * cosines / ORDERS
