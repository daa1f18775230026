"""Subtitles as people save them, rewritten as the strict WebVTT that the parser takes.

The parser follows the standard, and so would silently drop a cue with sloppy times, or text
after a stray empty line. SRT has the same cues, with another mark before the milliseconds.
"""

import re
from collections.abc import Sequence
from itertools import chain, groupby
from pathlib import Path

from vmt_fairseq.errors import InputError

# A time has hours or a fraction, so that a line of text such as `10:30 --> 11:45` is none.
_STARTS_WITH_TIME = re.compile(r"-?\d+: ?\d+[.,:] ?\d", re.ASCII)
_HAS_FRACTION = re.compile(r"\d[.,] ?\d|:\d{3}", re.ASCII)
# Two digits after a third colon count frames, whose rate is unknown, so they are not accepted.
_FRACTION = r"(?: ?[.,] ?\d{1,3}|:\d{3})"
_TIME = rf"(?:\d\d?: ?[0-5]?\d: ?[0-5]?\d{_FRACTION}?|[0-5]?\d:[0-5]?\d[.,] ?\d{{1,3}})"
# Only settings such as `line:0` may follow the times. Other words there would go untranslated.
_SETTINGS = r"(?:\s+[A-Za-z][\w-]*: ?[^\s>]*)*"
_TIMING = re.compile(rf"({_TIME})\s*[-–—][- ]*>\s*({_TIME})({_SETTINGS})", re.ASCII)
_NUMBER_AND_TIMING = re.compile(rf"\d+\s+{_TIME}\s*-->", re.ASCII)
_ARROW = re.compile(r"[-–—] ?>")
#: A cue's number in SRT, perhaps with a stop, a `#` or a mark of writing direction.
_SLOPPY_NUMBER = re.compile(r"[#\u200e\u200f\u202a-\u202e]*(\d+)[.\u200e\u200f\u202c]*")
_OTHER_BLOCK = re.compile(r"NOTE(\s.*)?|STYLE|REGION")


def is_timing(line: str) -> bool:
    """Whether a line is meant to hold a cue's times."""
    return bool(_STARTS_WITH_TIME.match(line.lstrip()) and _ARROW.search(line))


def mend(lines: Sequence[str], path: Path) -> tuple[str, bool, list[int]]:
    """The strict text, whether the file was WebVTT, and the line number of each cue's times."""
    # Joining files that each start with a byte-order mark leaves marks in the middle.
    lines = [line.replace("\ufeff", "").replace("\r", " ").strip() for line in lines]
    timings = [row for row in range(len(lines)) if _holds_times(lines, row)]
    if not timings:
        raise InputError(
            f"{path} is not SRT or WebVTT, in which each cue begins with a line such as "
            "00:00:01,000 --> 00:00:02,500."
        )
    is_webvtt = next(filter(None, lines)).startswith("WEBVTT")
    starts = [_cue_start(lines, row, is_webvtt) for row in timings]
    blocks = _blocks(lines[: starts[0]]) if is_webvtt else [["WEBVTT"]]
    for start, row, end in zip(starts, timings, [*starts[1:], len(lines)], strict=True):
        identifier = [*chain.from_iterable(_blocks(lines[start:row]))]
        if not is_webvtt:
            identifier = [_SLOPPY_NUMBER.sub(r"\1", number) for number in identifier]
            _refuse_cue_without_times(lines, identifier, range(row + 1, end), path)
        blocks.append([*identifier, _strict_timing(lines[row], path, row + 1)])
        for index, block in enumerate(_blocks(lines[row + 1 : end])):
            follows_empty_line = index > 0 or not lines[row + 1]
            if is_webvtt and follows_empty_line and _OTHER_BLOCK.fullmatch(block[0]):
                blocks.append(block)
            elif is_webvtt and follows_empty_line and block[0].startswith("WEBVTT"):
                # Each segment of a stream repeats the header. Another header may move the times.
                if block != blocks[0]:
                    raise InputError(
                        f"{path}, after line {row + 1}: a second WebVTT file begins, with another "
                        "header. Give one file at a time."
                    )
            else:
                blocks[-1] += block
    return "\n\n".join(map("\n".join, blocks)), is_webvtt, [row + 1 for row in timings]


def _holds_times(lines: Sequence[str], row: int) -> bool:
    """Whether a row is meant as a cue's times. If they are broken, the file is refused later."""
    line, above = lines[row], lines[row - 1] if row else ""
    if above.isdecimal() and _starts_block(lines, row - 1):
        return bool(_STARTS_WITH_TIME.match(line)) or "-->" in line
    if not is_timing(line):
        return bool(_NUMBER_AND_TIMING.match(line))
    # Among a cue's words, `10:00:00 -> 11:00:00` is text.
    is_among_words = is_timing(above) or not (
        _starts_block(lines, row) or above.isdecimal() or _starts_block(lines, row - 1)
    )
    return not is_among_words or bool(_HAS_FRACTION.search(line))


def _refuse_cue_without_times(
    lines: Sequence[str], identifier: Sequence[str], text_rows: range, path: Path
) -> None:
    """The next cue's number among this cue's text shows that its line of times is missing."""
    next_numbers = [str(int(number) + 1) for number in identifier if len(number) < 10]
    for row in [row for row in text_rows if lines[row]][1:]:
        if lines[row] in next_numbers and _starts_block(lines, row):
            raise InputError(f"{path}, line {row + 1}: cue {lines[row]} has no times. Add them.")


def _starts_block(lines: Sequence[str], row: int) -> bool:
    return row == 0 or not lines[row - 1]


def _cue_start(lines: Sequence[str], timing: int, is_webvtt: bool) -> int:
    """The row of the cue's number or name, or else that of its times."""
    above = next((row for row in reversed(range(timing)) if lines[row]), None)
    if above is None or lines[above].startswith("WEBVTT") or _holds_times(lines, above):
        return timing
    is_adjacent, is_alone = above == timing - 1, _starts_block(lines, above)
    if lines[above].isdecimal():
        return above if is_adjacent or is_alone else timing
    may_be_name = is_webvtt or _SLOPPY_NUMBER.fullmatch(lines[above])
    return above if may_be_name and is_adjacent and is_alone else timing


def _blocks(lines: Sequence[str]) -> list[list[str]]:
    """The runs of filled lines. An arrow in them would start a cue, so it is escaped."""
    runs = (run for is_filled, run in groupby(lines, key=bool) if is_filled)
    return [[line.replace("-->", "--&gt;") for line in run] for run in runs]


def _strict_timing(line: str, path: Path, number: int) -> str:
    found = _TIMING.fullmatch(line)
    if not found:
        raise InputError(f"{path}, line {number}: cannot read the times {line!r}. Mend them.")
    return f"{_strict_time(found[1])} --> {_strict_time(found[2])}{found[3]}"


def _strict_time(time: str) -> str:
    fields = re.findall(r"\d+", time)
    if time.count(":") == 1:
        fields.insert(0, "0")
    hours, minutes, seconds, fraction = [*fields, "0"][:4]
    return f"{hours}:{minutes}:{seconds}.{fraction}"
