"""Reading and writing SRT and WebVTT files."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from webvtt import Caption, WebVTT
from webvtt.models import Timestamp

from vmt_fairseq.data.corpora.text_files import clean_sentence
from vmt_fairseq.data.text.languages import join_parts
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines
from vmt_fairseq.subtitles.markup import StyledText, for_other_format, parse_markup, write_markup
from vmt_fairseq.subtitles.mending import mend

_TOP_IN_SRT = re.compile(r"\\an[789]")
_TOP_IN_WEBVTT = re.compile(r"\bline:(?:[0-2]|1?\d(?:\.\d+)?%)(?![\d.%])")


@dataclass(frozen=True)
class Cue:
    start_ms: int
    end_ms: int
    content: StyledText
    #: SRT's number, or WebVTT's id.
    identifier: str = ""
    #: What follows the times, such as `line:0`.
    settings: str = ""
    #: SRT's tags for the whole cue, such as `{\an8}`.
    overrides: str = ""

    @property
    def text(self) -> str:
        """On one line, without tags. It may be empty."""
        return join_parts(self.content.text.split("\n"))

    @property
    def is_at_top(self) -> bool:
        return bool(_TOP_IN_SRT.search(self.overrides) or _TOP_IN_WEBVTT.search(self.settings))


@dataclass(frozen=True)
class Subtitles:
    cues: list[Cue]
    #: A WebVTT file as it was parsed, for its header, styles, regions and notes. None for SRT.
    document: WebVTT | None = None

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "Subtitles":
        text, is_webvtt, line_numbers = mend(read_lines(path, encoding), path)
        document = WebVTT.from_string(text)
        captions = zip(document.captions, line_numbers, strict=True)
        cues = [_cue(caption, f"{path}, line {number}") for caption, number in captions]
        return cls(cues, document if is_webvtt else None)

    def with_cues(self, cues: Sequence[Cue]) -> "Subtitles":
        """The same file, with a new cue in the place of each."""
        return replace(self, cues=list(cues))

    def rows(self, suffix: str) -> list[str]:
        """The lines of a file with this suffix."""
        webvtt = suffix == ".vtt"
        cues = self.cues
        if webvtt != (self.document is not None):
            cues = [_converted(cue, to_webvtt=webvtt) for cue in cues]
        text = self._webvtt(cues) if webvtt else _srt(cues)
        return text.rstrip("\n").split("\n")

    def _webvtt(self, cues: Sequence[Cue]) -> str:
        document = WebVTT() if self.document is None else copy.copy(self.document)
        notes = [caption.comments for caption in document.captions] or [[] for _ in cues]
        document.captions = []
        for cue, comments in zip(cues, notes, strict=True):
            text = cue.overrides + write_markup(cue.content, webvtt=True)
            times = _clock(cue.start_ms), _clock(cue.end_ms)
            caption = Caption(*times, text, cue.identifier or None, cue.settings)
            caption.comments = comments
            document.captions.append(caption)
        return document.content


def cue_names(cues: Sequence[Cue]) -> list[str]:
    """What a message calls each cue: its number or id in the file, or else its position."""
    return [cue.identifier or str(number) for number, cue in enumerate(cues, 1)]


def _cue(caption: Caption, place: str) -> Cue:
    start, end = caption.start_time.in_milliseconds(), caption.end_time.in_milliseconds()
    if end < start:
        raise InputError(f"{place}: the cue ends before it starts.")
    clean_sentence(caption.raw_text, place)
    content, overrides = parse_markup(caption.raw_text)
    return Cue(start, end, content, caption.identifier or "", str(caption.settings), overrides)


def _converted(cue: Cue, *, to_webvtt: bool) -> Cue:
    """The cue for the other format. Of all positions, only that at the top is carried over."""
    plain = Cue(cue.start_ms, cue.end_ms, for_other_format(cue.content))
    if not cue.is_at_top:
        return plain
    return replace(plain, settings="line:0") if to_webvtt else replace(plain, overrides=r"{\an8}")


def _srt(cues: Sequence[Cue]) -> str:
    blocks = []
    for number, cue in enumerate(cues, 1):
        times = f"{_clock(cue.start_ms)} --> {_clock(cue.end_ms)}".replace(".", ",")
        text = cue.overrides + write_markup(cue.content, webvtt=False)
        lines = cue.identifier or str(number), f"{times} {cue.settings}".rstrip(), text
        blocks.append("\n".join(filter(None, lines)))
    return "\n\n".join(blocks)


def _clock(time_ms: int) -> str:
    return str(Timestamp.from_seconds(time_ms / 1000))
