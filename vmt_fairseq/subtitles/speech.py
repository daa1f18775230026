"""Finding the language in a cue, between its dashes, labels, music notes and brackets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import regex

from vmt_fairseq.data.text.languages import KANA_AND_HAN
from vmt_fairseq.data.text.sentences import has_words
from vmt_fairseq.subtitles.cues import Cue
from vmt_fairseq.subtitles.markup import StyledText

_MARK = regex.compile(
    r"""
    (?(DEFINE)
        (?P<after_sentence> (?<=[\p{STerm}…]["”»]?\ | [。？！]) )
        # Chinese subtitles put both speakers on one line, and have no stop between them.
        (?P<after_first_speaker> (?<=^[-‐–—－].*[\p{Han}\p{Hiragana}\p{Katakana}]\ ) )
        (?P<dash_mark>
            (?= [-‐–—－] (?![-–—－]) )
            (?: ^ | (?&after_sentence) | (?&after_first_speaker) ) . \ ? )
        (?P<name>
            (?:Ma?c)?\p{Lu}[\p{Lu}\d.'’-]+ (?:\ \#?[\p{Lu}\d.'’-]+){0,2} (?:\ ?\([^()\n]*\))? )
    )
      (?P<speaker>
        (?: (?&dash_mark) | >>+\ ? | ^ | (?&after_sentence) ) (?&name) [:：](?![\d/]) | (?<!\S)>>+ )
    | (?P<dash> (?&dash_mark) )
    | (?P<music> [♩♪♫♬🎵🎶¶]+ | ^\#(?!\S) | (?<!\S)\#$ )
    | [\[【] (?P<sound> [^\[\]【】]* ) [\]】] :?
    | (?<=^(?:[-‐–—]\ ?)? | \p{STerm}\ ) [(（] (?P<sound> [^()（）]* ) [)）] :?
    | (?<=^(?:[-‐–—]\ ?)?) \* (?P<sound> [^*]+ ) \*$
    """,
    regex.VERBOSE | regex.MULTILINE,
)
#: Text of only these characters has no mark, and need not go through the slow pattern above.
_ONLY_WORDS = regex.compile(r"(?:[\w\s.,?!'’\"，。？！]++|(?<=\w)-(?=\w))*+")
#: A label that is not in capitals, as in `Jane Doe:` or `小明：`. It could also be `Listen:`.
_POSSIBLE_LABEL = regex.compile(
    rf"^(?:\p{{Lu}}[\w.'’-]*(?: [\p{{Lu}}\d][\w.'’-]*){{0,3}}|[{KANA_AND_HAN}]{{1,5}})"
    r"(?::(?!\S)|：)",
    regex.MULTILINE,
)
#: These count as labels if a file begins so many of its cues with one, as a meeting's does.
_MIN_LABELS, _MIN_SHARE_LABELLED = 3, 1 / 5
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
    labelled = sum(_POSSIBLE_LABEL.match(cue.content.text) is not None for cue in cues)
    has_labels = labelled >= max(_MIN_LABELS, _MIN_SHARE_LABELLED * len(cues))
    for index in sorted(range(len(cues)), key=lambda index: cues[index].start_ms):
        text = cues[index].content.text
        for kind, start, end in _stretches(cues[index].content, has_labels):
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


def _stretches(content: StyledText, has_labels: bool) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each mark, and of the words between the marks."""
    marks: list[tuple[int, int, str, tuple[int, int]]] = []
    for found in () if _ONLY_WORDS.fullmatch(content.text) else _MARK.finditer(content.text):
        kind = next(
            kind for kind in ("speaker", "dash", "music", "sound") if found[kind] is not None
        )
        marks.append((found.start(), found.end(), kind, found.span(kind)))
    labels = [found.span() for found in _POSSIBLE_LABEL.finditer(content.text) if has_labels]
    for start, end in [*labels, *((place, place) for place in _changes_of_voice(content))]:
        if not any(mark[0] <= start < mark[1] for mark in marks):
            marks.append((start, end, "speaker", (start, end)))
    done = 0
    for start, end, kind, inside in sorted(marks):
        yield "words", done, start
        yield kind, inside[0], inside[1]
        done = end
    yield "words", done, len(content.text)


def _changes_of_voice(content: StyledText) -> list[int]:
    """The indices of the line breaks after which the voice or the colour is another."""
    if not any(content.styles):
        return []
    line_breaks = (found.start() for found in regex.finditer("\n", content.text))
    places = zip(line_breaks, pairwise(content.lines), strict=True)
    return [place for place, (above, below) in places if above.speaker != below.speaker]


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
