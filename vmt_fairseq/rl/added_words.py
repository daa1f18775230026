"""The words that translations add. A visual reward pays for naming whatever the picture shows."""

import logging
from collections import Counter
from collections.abc import Iterable

from sacrebleu.metrics import BLEU

logger = logging.getLogger(__name__)

FIRST_WINDOW = 200
_WORDS_NAMED = 8


class AddedWords:
    """Words are BLEU's tokens. The commonest are named after ever longer runs of sentences."""

    def __init__(self, bleu_tokenizer: str) -> None:
        self._tokenize = BLEU(tokenize=bleu_tokenizer).tokenizer
        self._surplus: Counter[str] = Counter()
        self._sentences, self._window = 0, FIRST_WINDOW

    def count(self, outputs: Iterable[str], references: Iterable[str], *, tally: bool) -> int:
        """How many words the outputs have that their own references lack."""
        added = 0
        for output, reference in zip(outputs, references, strict=True):
            surplus = Counter(self._tokenize(output).split())
            surplus.subtract(self._tokenize(reference).split())
            added += sum(count for count in surplus.values() if count > 0)
            if tally:
                # Words that are missed count against, so that synonyms cancel out.
                self._surplus.update(surplus)
                self._sentences += 1
        if self._sentences >= self._window:
            self._report()
        return added

    def _report(self) -> None:
        most = (+self._surplus).most_common(_WORDS_NAMED)
        listed = ", ".join(f"{word!r} +{count}" for word, count in most) or "none"
        logger.info(f"words added most to the last {self._sentences:,} references: {listed}")
        self._surplus.clear()
        self._sentences, self._window = 0, 2 * self._window
