"""Counting the n-grams that sentences share with their references, many sentences at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

#: No token has these numbers. They differ, so that no match runs past the end of a sentence.
_END_OF_HYPOTHESIS, _END_OF_REFERENCE = 2**32 - 2, 2**32 - 1


@dataclass(frozen=True)
class Sentences:
    """The tokens of several sentences as numbers, end to end, and each sentence's length."""

    tokens: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of_characters(cls, lines: Sequence[str]) -> "Sentences":
        """White space does not count."""
        joined = ["".join(line.split()) for line in lines]
        encoded = "".join(joined).encode("utf-32-le", "surrogatepass")
        return cls(np.frombuffer(encoded, "<u4"), np.array([len(line) for line in joined]))

    @classmethod
    def of_words(cls, lines: Sequence[Sequence[str]]) -> "Sentences":
        """A word's number is the position where it first occurs."""
        lengths = np.array([len(line) for line in lines])
        numbers: dict[str, int] = {}
        tokens = map(numbers.setdefault, chain.from_iterable(lines), range(lengths.sum()))
        return cls(np.fromiter(tokens, np.uint32), lengths)

    def split(self, count: int) -> tuple["Sentences", "Sentences"]:
        """The first `count` sentences, and the others."""
        cut = self.lengths[:count].sum()
        first = Sentences(self.tokens[:cut], self.lengths[:count])
        return first, Sentences(self.tokens[cut:], self.lengths[count:])

    def ngram_counts(self, orders: int) -> np.ndarray:
        """Shape (sentences, orders)."""
        return np.maximum(self.lengths[:, None] - np.arange(orders), 0)

    def closed_by(self, end: int, padding: int) -> np.ndarray:
        """The tokens with `end` after each sentence, and `padding` more of it after the last."""
        ends = np.cumsum(self.lengths)
        return np.insert(self.tokens, np.append(ends, [ends[-1]] * padding), end)


def clipped_matches(
    hypotheses: Sentences,
    references: Sentences,
    group_of: np.ndarray,
    *,
    orders: int,
    group_size: int = 1,
) -> np.ndarray:
    """Shape (hypotheses, orders). An n-gram counts at most as often as one reference has it.

    The references come in groups of `group_size`, and `group_of` gives each hypothesis its group.
    """
    table = _ReferenceNgrams(references, group_size, orders)
    tokens, lengths = hypotheses.closed_by(_END_OF_HYPOTHESIS, orders), hypotheses.lengths + 1
    # Each hypothesis has a counter for each position in its references.
    group_starts, widths = table.group_starts[group_of], table.group_lengths[group_of]
    first_counters = np.cumsum(widths) - widths
    shifts = first_counters - group_starts
    counted_ngrams = np.arange(widths.sum()) - np.repeat(shifts, widths)
    shifts = np.repeat(shifts, lengths)

    matches = np.zeros((len(group_of), orders), np.int64)
    # At each position starts the empty n-gram, whose number is the start of the references.
    ngrams = np.repeat(group_starts, lengths)
    matched = np.ones(len(ngrams), bool)
    for order in range(orders):
        table.lengthen()
        table.extend(ngrams, matched, tokens[order : order - orders])
        counts = np.bincount((ngrams + shifts)[matched], minlength=len(counted_ngrams))
        np.minimum(counts, table.limits.take(counted_ngrams), out=counts)
        matches[:, order] = np.add.reduceat(counts, first_counters)
    return matches


class _ReferenceNgrams:
    """The references' n-grams of one length, which starts at zero.

    An n-gram's number is the position where its group of references first has it. Its prefix is
    the n-gram without its last token. Most prefixes occur once, so that the text itself says how
    they go on, and only the n-grams of the others have to be sorted and searched.
    """

    def __init__(self, references: Sentences, group_size: int, orders: int) -> None:
        lengths = references.lengths + 1
        self.group_lengths = lengths.reshape(-1, group_size).sum(axis=1)
        self.group_starts = np.cumsum(self.group_lengths) - self.group_lengths
        self._tokens = references.closed_by(_END_OF_REFERENCE, orders)
        self._group_size, self._length = group_size, 0
        self._place_in_group = np.repeat(np.arange(len(lengths)) % group_size, lengths)
        # Where the n-grams start that occur more than once, and their numbers.
        self._starts = np.arange(lengths.sum())
        self._repeated = np.repeat(self.group_starts, self.group_lengths)

    def lengthen(self) -> None:
        """Go on to the n-grams that have one token more."""
        starts, last_tokens = self._starts, self._tokens[self._starts + self._length]
        self._length += 1
        self._is_repeated_prefix = np.zeros(len(self._tokens), bool)
        self._is_repeated_prefix[self._repeated] = True
        self._keys, firsts, ranks = np.unique(
            self._repeated << 32 | last_tokens, return_index=True, return_inverse=True
        )
        self._numbers = starts[firsts]
        cells = self._place_in_group[starts] * len(firsts) + ranks
        counts = np.bincount(cells, minlength=self._group_size * len(firsts))
        counts = counts.reshape(self._group_size, len(firsts))
        #: For each n-gram's number, the most times that one reference has it.
        self.limits = np.ones(len(self._tokens), np.int64)
        self.limits[self._numbers] = counts.max(axis=0)
        repeats = (counts.sum(axis=0)[ranks] > 1) & (last_tokens != _END_OF_REFERENCE)
        self._starts, self._repeated = starts[repeats], self._numbers[ranks[repeats]]

    def extend(self, ngrams: np.ndarray, matched: np.ndarray, last_tokens: np.ndarray) -> None:
        """Turn prefixes into n-grams, in place. `matched` says which ones the references have."""
        goes_on = self._tokens[self._length - 1 :].take(ngrams) == last_tokens
        elsewhere = np.flatnonzero(matched & ~goes_on & self._is_repeated_prefix.take(ngrams))
        matched &= goes_on
        keys = ngrams[elsewhere] << 32 | last_tokens[elsewhere]
        # Without the last key, a rank cannot lie beyond it.
        ranks = np.searchsorted(self._keys[:-1], keys)
        ngrams[elsewhere], matched[elsewhere] = self._numbers[ranks], self._keys[ranks] == keys
