"""Finding the language in a cue, between its dashes, labels, music notes and brackets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import regex

from vmt_fairseq.data.text.sentences import has_words
from vmt_fairseq.subtitles.cues import Cue
from vmt_fairseq.subtitles.markup import StyledText

_MARK = regex.compile(
    r"""
    (?(DEFINE)
        (?P<dash_mark> (?: ^ | (?<=[\p{STerm}…]["”»]?\ ) ) [-‐–—](?![-–—]) \ ? )
        (?P<name> \p{Lu}[\p{Lu}\d.'’-]+ (?:\ \#?[\p{Lu}\d.'’-]+){0,2} (?:\ ?\([^()\n]*\))? )
    )
      (?P<speaker> (?: (?&dash_mark) | >>+\ ? | ^ ) (?&name) [:：](?![\d/]) | (?<!\S)>>+ )
    | (?P<dash> (?&dash_mark) )
    | (?P<music> [♩♪♫♬🎵🎶]+ | ^\#(?!\S) | (?<!\S)\#$ )
    | [\[【] (?P<sound> [^\[\]【】]* ) [\]】] :?
    | (?<=^(?:[-‐–—]\ ?)? | \p{STerm}\ ) [(（] (?P<sound> [^()（）]* ) [)）] :?
    """,
    regex.VERBOSE | regex.MULTILINE,
)
# Dots or dashes at either end say that the speech breaks off, or goes on in another cue.
_EDGES = regex.compile(
    r"\s*(?P<before>(?:\.{2,}|…+|-{2,}|[–—])\s*)?(?P<words>.*?)"
    r"(?P<after>\s*(?:\.{2,}|…+|[-–—]+))?\s*",
    regex.DOTALL,
)
#: Rolling captions follow each other at once.
_MAX_ROLLING_GAP_MS = 100


@dataclass(frozen=True)
class Speech:
    """One speaker's words in one cue, or the description of a sound."""

    #: The index of the cue, and the place in its content.
    cue: int
    start: int
    end: int
    #: The kinds of mark since the speech before it: speaker, dash, music or sound.
    marks: frozenset[str] = frozenset()
    is_sound: bool = False
    #: The dots or dashes before and after the words.
    before: str = ""
    after: str = ""


def find_speech(cues: Sequence[Cue]) -> list[Speech]:
    """All that there is to translate, in the order in which it is shown."""
    found = []
    marks: set[str] = set()
    for index in sorted(range(len(cues)), key=lambda index: cues[index].start_ms):
        text = cues[index].content.text
        for kind, start, end in _stretches(cues[index].content):
            if kind in ("words", "sound") and has_words(text[start:end]):
                edges = _EDGES.fullmatch(text, start, end)
                before, after = edges["before"] or "", edges["after"] or ""
                first, stop = edges.span("words")
                is_sound = kind == "sound"
                found.append(Speech(index, first, stop, frozenset(marks), is_sound, before, after))
                marks.clear()
            if kind != "words":
                marks.add(kind)
    return found


def _stretches(content: StyledText) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each mark, and of the words between the marks."""
    marks: list[tuple[int, int, str, tuple[int, int]]] = []
    for found in _MARK.finditer(content.text):
        kind = next(
            kind for kind in ("speaker", "dash", "music", "sound") if found[kind] is not None
        )
        marks.append((found.start(), found.end(), kind, found.span(kind)))
    line_breaks = (found.start() for found in regex.finditer("\n", content.text))
    for place, (above, below) in zip(line_breaks, pairwise(content.lines), strict=True):
        if above.speaker != below.speaker and not any(mark[0] <= place < mark[1] for mark in marks):
            marks.append((place, place, "speaker", (place, place)))
    done = 0
    for start, end, kind, inside in sorted(marks):
        yield "words", done, start
        yield kind, inside[0], inside[1]
        done = end
    yield "words", done, len(content.text)


def without_rolling_repeats(cues: Sequence[Cue]) -> list[Cue]:
    """Rolling captions show a line again above the next. It stays in the first cue that has it.

    Other files stay as they are, since people do repeat themselves.
    """
    repeats = [0, *(_repeated_lines(*pair) for pair in pairwise(cues))]
    rolled = [(cue.content.lines, count) for cue, count in zip(cues, repeats, strict=False)]
    scrolls = any(0 < count < len(lines) for lines, count in rolled)
    if not scrolls or 2 * sum(map(bool, repeats)) < sum(bool(lines) for lines, _ in rolled):
        return list(cues)
    return [
        replace(cue, content=StyledText.join(lines[count:], "\n"))
        for cue, (lines, count) in zip(cues, rolled, strict=True)
    ]


def _repeated_lines(previous: Cue, cue: Cue) -> int:
    """How many of a cue's first lines are the last lines of the cue before."""
    if cue.start_ms - previous.end_ms > _MAX_ROLLING_GAP_MS:
        return 0
    old, new = (each.content.text.splitlines() for each in (previous, cue))
    return next((count for count in range(len(new), 0, -1) if new[:count] == old[-count:]), 0)
