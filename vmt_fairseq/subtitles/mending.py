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
_TIME = r"(?:\d\d?: ?[0-5]?\d: ?[0-5]?\d(?: ?[.,:] ?\d{1,3})?|[0-5]?\d:[0-5]?\d[.,] ?\d{1,3})"
_TIMING = re.compile(rf"({_TIME})\s*[-–—][- ]*>\s*({_TIME})(\s+[A-Za-z][^>]*)?", re.ASCII)
_ARROW = re.compile(r"[-–—] ?>")
_OTHER_BLOCK = re.compile(r"NOTE(\s.*)?|STYLE|REGION")


def is_timing(line: str) -> bool:
    """Whether a line is meant to hold a cue's times."""
    return bool(_STARTS_WITH_TIME.match(line.lstrip()) and _ARROW.search(line))


def mend(lines: Sequence[str], path: Path) -> tuple[str, bool, list[int]]:
    """The WebVTT, whether the file was WebVTT already, and the line number of each cue's times."""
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
        identifier = chain.from_iterable(_blocks(lines[start:row]))
        blocks.append([*identifier, _strict_timing(lines[row], path, row + 1)])
        for index, block in enumerate(_blocks(lines[row + 1 : end])):
            follows_empty_line = index > 0 or not lines[row + 1]
            if is_webvtt and follows_empty_line and _OTHER_BLOCK.fullmatch(block[0]):
                blocks.append(block)
            else:
                blocks[-1] += block
    return "\n\n".join(map("\n".join, blocks)), is_webvtt, [row + 1 for row in timings]


def _holds_times(lines: Sequence[str], row: int) -> bool:
    """Below a cue's number, broken times still show by their first half or by their arrow."""
    line = lines[row]
    if row and lines[row - 1].isdecimal() and _starts_block(lines, row - 1):
        return bool(_STARTS_WITH_TIME.match(line)) or "-->" in line
    return is_timing(line)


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
    return above if is_webvtt and is_adjacent and is_alone else timing


def _blocks(lines: Sequence[str]) -> list[list[str]]:
    """The runs of filled lines. An arrow in them would start a cue, so it is escaped."""
    runs = (run for is_filled, run in groupby(lines, key=bool) if is_filled)
    return [[line.replace("-->", "--&gt;") for line in run] for run in runs]


def _strict_timing(line: str, path: Path, number: int) -> str:
    found = _TIMING.fullmatch(line)
    if not found:
        raise InputError(f"{path}, line {number}: cannot read the times {line!r}. Mend them.")
    return f"{_strict_time(found[1])} --> {_strict_time(found[2])}{found[3] or ''}"


def _strict_time(time: str) -> str:
    fields = re.findall(r"\d+", time)
    if time.count(":") == 1:
        fields.insert(0, "0")
    hours, minutes, seconds, fraction = [*fields, "0"][:4]
    return f"{hours}:{minutes}:{seconds}.{fraction}"
