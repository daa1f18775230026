"""Noticing when a reward is being gamed by length or by repetition."""

import logging
from dataclasses import astuple, dataclass
from operator import add
from typing import Literal

import numpy as np
from torch import Tensor

logger = logging.getLogger(__name__)

WINDOW = 1000
#: By what outputs are compared with. Languages differ in length, so sources say less.
LENGTH_RATIOS = {"references": (0.75, 1.25), "sources": (0.5, 2)}
EXTRA_REPETITION = 0.1


@dataclass(frozen=True)
class TokenCounts:
    """A repeat is a bigram that its sentence has had before."""

    sentences: int = 0
    tokens: int = 0
    repeats: int = 0

    @classmethod
    def of(cls, rows: Tensor, *, pad: int) -> "TokenCounts":
        """From (sentences, length) tokens on the CPU, padded on the right."""
        tokens = rows.numpy()
        real = tokens != pad
        bigrams = np.sort(np.where(real[:, 1:], tokens[:, :-1] << 32 | tokens[:, 1:], -1))
        repeats = (bigrams[:, 1:] == bigrams[:, :-1]) & (bigrams[:, 1:] >= 0)
        return cls(len(tokens), int(real.sum()), int(repeats.sum()))

    def __add__(self, other: "TokenCounts") -> "TokenCounts":
        return TokenCounts(*map(add, astuple(self), astuple(other)))


class RunawayWatch:
    """Compares outputs with their references or sources, a window of sentences at a time."""

    def __init__(self, against: Literal["references", "sources"] = "references") -> None:
        self._against = against
        self._outputs, self._references = TokenCounts(), TokenCounts()
        self._raised: set[str] = set()

    def observe(self, outputs: TokenCounts, references: TokenCounts) -> None:
        ours = self._outputs = self._outputs + outputs
        theirs = self._references = self._references + references
        if theirs.sentences < WINDOW:
            return
        ratio = ours.tokens / theirs.tokens
        rate, usual = ours.repeats / ours.tokens, theirs.repeats / theirs.tokens
        least, most = LENGTH_RATIOS[self._against]
        self._report(
            "length_ratio",
            not least <= ratio <= most,
            f"outputs are {ratio:.2f} times as long as their {self._against}",
        )
        self._report(
            "repetition",
            rate > usual + EXTRA_REPETITION,
            f"{rate:.0%} of output bigrams are repeats, against {usual:.0%} in the {self._against}",
        )
        self._outputs, self._references = TokenCounts(), TokenCounts()

    def _report(self, name: str, running_away: bool, evidence: str) -> None:
        if not running_away:
            self._raised.discard(name)
        elif name not in self._raised:
            self._raised.add(name)
            logger.warning(
                f"{name} is running away: {evidence}. Unless the starting model did the same, "
                "a reward is being gamed: lower its weight or --lr, or add --xe-weight."
            )
