"""Cutting lines into the parts that are translated, and joining the translations again.

Models learn from single sentences, and drop most of a second one. Nothing here knows the model.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from vmt_fairseq.data.text.form import one_line
from vmt_fairseq.data.text.languages import join_parts
from vmt_fairseq.data.text.sentences import has_words, split_sentences
from vmt_fairseq.errors import name_some
from vmt_fairseq.inference.hypothesis import Hypothesis

_CLAUSE_END = re.compile(r"[,;:]\s+|[，；：、]\s*")
_WORD_END = re.compile(r"\s+")


@dataclass(frozen=True)
class LineParts:
    texts: Sequence[str]
    #: The index of each part's line.
    lines: Sequence[int]
    #: Each line's output if no part of it is translated.
    copies: Sequence[str]
    #: For subtitles, the name of the cue in which each line begins.
    cues: Sequence[str] | None = None

    @classmethod
    def whole(cls, lines: Sequence[str]) -> "LineParts":
        """Each line as it is, the way fairseq reads a split."""
        return cls(lines, range(len(lines)), [""] * len(lines))

    @classmethod
    def of_raw_text(cls, lines: Sequence[str], lang: str, *, keep_lines: bool) -> "LineParts":
        """Each line's sentences. A line without words is copied, as a model would invent some."""
        texts, indices, copies = [], [], [""] * len(lines)
        for index, line in enumerate(map(one_line, lines)):
            if not has_words(line):
                copies[index] = line
                continue
            sentences = [line] if keep_lines else split_sentences(line, lang)
            texts += sentences
            indices += [index] * len(sentences)
        return cls(texts, indices, copies)

    def name(self, lines: Iterable[int]) -> str:
        """Where the user finds the lines with these indices, for a warning."""
        indices = sorted(set(lines))
        if self.cues is None:
            return f"lines {name_some([index + 1 for index in indices])}"
        return f"cues {name_some([*dict.fromkeys(self.cues[index] for index in indices)])}"

    def join(
        self, beams: Sequence[Sequence[Hypothesis]], lines: Sequence[int], count: int
    ) -> list[list[Hypothesis]]:
        """The `count` best translations of each line, from the beams of the parts of `lines`."""
        by_line = defaultdict(list)
        for line, beam in zip(lines, beams, strict=True):
            by_line[line].append(beam[:count])
        return [
            _best_combinations(by_line[line], count)
            if line in by_line
            else [Hypothesis(copy, 0.0)] * count
            for line, copy in enumerate(self.copies)
        ]


def _best_combinations(beams: Sequence[Sequence[Hypothesis]], count: int) -> list[Hypothesis]:
    """One hypothesis from each beam, in the ways that have the highest mean score."""
    if len(beams) == 1:
        return list(beams[0])
    best: list[tuple[float, tuple[str, ...]]] = [(0.0, ())]
    for beam in beams:
        longer = ((total + one.score, (*texts, one.text)) for total, texts in best for one in beam)
        best = heapq.nlargest(count, longer, key=lambda combination: combination[0])
    return [Hypothesis(join_parts(texts), total / len(beams)) for total, texts in best]


def short_parts(text: str, lang: str, fits: Callable[[str], bool]) -> list[str]:
    """A text that the model cannot read at once, cut at sentences, clauses and then words."""
    halves = (_halved(sentence, fits) for sentence in split_sentences(text, lang))
    return [part for parts in halves for part in parts if part]


def _halved(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    if len(text) < 2 or fits(text):
        yield text
        return
    cut = _best_cut(text)
    yield from _halved(text[:cut].strip(), fits)
    yield from _halved(text[cut:].strip(), fits)


def _best_cut(text: str) -> int:
    """The end of a clause, or else of a word, in the middle half of the text."""
    middle, quarter = len(text) // 2, len(text) // 4
    for pattern in (_CLAUSE_END, _WORD_END):
        ends = [match.end() for match in pattern.finditer(text, quarter, len(text) - quarter - 1)]
        if ends:
            return min(ends, key=lambda end: abs(end - middle))
    return middle
