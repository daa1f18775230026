"""Putting translated sentences back into the cues, with the source's marks and styles.

This follows Cherry et al. (2021), "Subtitle Translation as Markup Translation", in translating
sentences and then carrying the markup over. It goes by length, and needs nothing of the model.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import regex

from vmt_fairseq.data.text.form import one_line
from vmt_fairseq.data.text.languages import has_unspaced_script
from vmt_fairseq.data.text.sentences import has_words
from vmt_fairseq.subtitles.cues import Cue, cue_names
from vmt_fairseq.subtitles.layout import break_places, is_too_long, share_out, wrapped
from vmt_fairseq.subtitles.markup import StyledText
from vmt_fairseq.subtitles.speech import Speech
from vmt_fairseq.subtitles.transcript import Sentence, Transcript

logger = logging.getLogger(__name__)

_SENTENCE_END = regex.compile(r"\p{STerm}\W*$")
_FINAL_STOP = regex.compile(r"(?<![.。]) ?[.。]$")
_LEADING_DASH = regex.compile(r"^[-–—](?: |(?=\p{L}))")


def translated_cues(transcript: Transcript, translations: Sequence[str]) -> list[Cue]:
    """Every cue, given a translation of each of the transcript's sentences."""
    separator = "" if has_unspaced_script(translations) else " "
    shares: dict[int, dict[Speech, list[StyledText]]] = defaultdict(lambda: defaultdict(list))
    untranslated: set[int] = set()
    for sentence, translation in zip(transcript.sentences, translations, strict=True):
        if not any(map(str.isalpha, sentence.text)):
            # A model may well change a year or a countdown that stands alone.
            parts = [piece.text for piece in sentence.pieces]
        elif has_words(translation):
            lengths = [len(piece.text) for piece in sentence.pieces]
            parts = share_out(_without_added_marks(one_line(translation), sentence), lengths)
        else:
            parts = [piece.text for piece in sentence.pieces]
            untranslated.update(piece.speech.cue for piece in sentence.pieces)
        for piece, part in zip(sentence.pieces, parts, strict=True):
            shares[piece.speech.cue][piece.speech].append(_styled_like(piece.content, part))
    if untranslated:
        names = cue_names(transcript.cues)
        logger.warning(
            "the model gave no words for these cues, which keep their source text: "
            + ", ".join(names[cue] for cue in sorted(untranslated))
        )
    return [
        replace(cue, content=_filled(cue.content, shares[index], separator))
        for index, cue in enumerate(transcript.cues)
    ]


def _without_added_marks(translation: str, sentence: Sentence) -> str:
    """A model ends even a title with a full stop, and one trained on subtitles may add a dash."""
    if not _SENTENCE_END.search(sentence.text):
        translation = _FINAL_STOP.sub("", translation)
    return translation if _LEADING_DASH.match(sentence.text) else _LEADING_DASH.sub("", translation)


def _filled(
    source: StyledText, shares: dict[Speech, list[StyledText]], separator: str
) -> StyledText:
    """The cue's content with each speech replaced. What lies between them stays."""
    if not shares:
        return source
    parts: list[StyledText] = []
    done = 0
    for speech in sorted(shares, key=lambda speech: speech.start):
        parts += source[done : speech.start], StyledText.join(shares[speech], separator)
        done = speech.end
    content = StyledText.join(StyledText.join([*parts, source[done:]]).lines, "\n")
    # Any line break that is left lies between two speakers, or beside a sound or a label.
    keeps_lines = "\n" in content.text and (len(shares) > 1 or not is_too_long(content))
    return content if keeps_lines else wrapped(content)


def _styled_like(source: StyledText, text: str) -> StyledText:
    common = source.common_style
    styles = [common] * len(text)
    for tag, start, end in _partial_styles(source):
        for index in range(*_counterpart(source.text, start, end, text)):
            if tag not in styles[index]:
                styles[index] += (tag,)
    return StyledText(text, tuple(styles))


def _partial_styles(source: StyledText) -> Iterator[tuple[str, int, int]]:
    """Each tag that covers only some of the words, with the start and end of what it covers."""
    common = source.common_style
    visible = [index for index, character in enumerate(source.text) if not character.isspace()]
    # A `<c>` without a class shows nothing. Automatic captions put one round each timed word.
    ignored = {*common, "<c>"}
    for tag in dict.fromkeys(tag for style in source.styles for tag in style if tag not in ignored):
        covered = [tag in style for style in source.styles]
        for is_covered, run in groupby(visible, key=covered.__getitem__):
            if is_covered:
                indices = list(run)
                yield tag, indices[0], indices[-1] + 1


def _counterpart(source: str, start: int, end: int, text: str) -> tuple[int, int]:
    """Where `text` has the words of `source[start:end]`, or else the same relative position."""
    if same := regex.search(rf"(?i)\b{regex.escape(source[start:end])}\b", text):
        return same.span()
    places, scale = break_places(text), len(text) / len(source)
    first = min([0, *places], key=lambda place: abs(place - start * scale))
    ends = [*(place for place in places if place > first), len(text)]
    return first, min(ends, key=lambda place: abs(place - end * scale))
