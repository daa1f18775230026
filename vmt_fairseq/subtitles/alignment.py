"""Matching the sentences of two files by their times and lengths."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from vmt_fairseq.data.text.languages import join_parts
from vmt_fairseq.subtitles.timing import (
    MIN_SENTENCES,
    Span,
    Stretch,
    find_stretches,
    typical_log_ratio,
)

#: A perfect match gains 1. An error of this size in its start, its end or the logarithm of its
#: length ratio cancels that gain. Each sentence beyond one on a side has a cost too.
_MAX_START_ERROR_MS, _MAX_END_ERROR_MS, _MAX_LOG_RATIO = 1500, 2000, 1.1
_COST_OF_EXTRA_SENTENCE = 0.1
#: A few characters more or less say little about short sentences.
_LENGTH_SMOOTHING = 10
#: Files are in step where this share of the sentences are matched, with starts at most this far
#: apart.
_MIN_SHARE_IN_STEP, _SAME_START_MS = 0.6, 500
#: Short sentences would start that close by chance, so the limit is also this share of their time.
_SAME_START_SHARE = 0.2
#: Of n sentences, the count that agree by chance has a standard deviation of at most sqrt(n) / 2.
#: This factor of sqrt(n) asks for three such deviations.
_LUCK = 1.5
#: Where the offset changes, this many sentences on each side are left out as uncertain.
_UNSURE_AT_CUT = 2

Pair = tuple[Span, Span]


class Limits(NamedTuple):
    """What may form a match."""

    #: The possible numbers of source and target spans.
    shapes: Sequence[tuple[int, int]]
    start_error_ms: float
    end_error_ms: float
    #: How long one side may show text while the other shows none, within a match or at its end.
    silence_ms: float


SENTENCES = Limits(
    ((1, 1), (1, 2), (2, 1), (1, 3), (3, 1)), _MAX_START_ERROR_MS, _MAX_END_ERROR_MS, math.inf
)
#: Without punctuation a span may be any part of a sentence, and only the times show whether both
#: sides hold the same words. A pause on one side may be a sentence that its subtitler left out.
FRAGMENTS = Limits([*product(range(1, 5), range(1, 5))], 500, 600, 1000)


class Match(NamedTuple):
    source: range
    target: range
    gain: float
    start_error_ms: int


def merged(spans: Sequence[Span]) -> Span:
    text = spans[0].text if len(spans) == 1 else join_parts([span.text for span in spans])
    return Span(spans[0].start_ms, max(span.end_ms for span in spans), text)


def match_spans(
    source: Sequence[Span], target: Sequence[Span], limits: Limits
) -> tuple[list[Pair], list[Stretch]]:
    """The pairs, each side with its own times, and the stretches of the source that gave them."""
    if not source or not target:
        return [], []
    source, target = (sorted(side, key=lambda span: span.start_ms) for side in (source, target))
    log_ratio = typical_log_ratio(source, target)
    stretches = find_stretches(source, target)
    pairs, used = [], []
    for stretch in stretches:
        first, stop = stretch.sentences.start, stretch.sentences.stop
        if len(stretches) > 1 and stop - first < MIN_SENTENCES:
            continue
        first += _UNSURE_AT_CUT if first else 0
        stop -= _UNSURE_AT_CUT if stop < len(source) else 0
        part = source[first:stop]
        shifted = [stretch.shifted(span) for span in part]
        matches = _best_chain(list(_candidates(shifted, target, log_ratio, limits)), len(target))
        found = [
            (merged([part[i] for i in match.source]), merged([target[i] for i in match.target]))
            for match in _in_step(matches, shifted, target, corrected=stretch.is_correction)
        ]
        pairs += found
        used += [stretch] if found else []
    return pairs, used


def _candidates(
    source: Sequence[Span], target: Sequence[Span], log_ratio: float, limits: Limits
) -> Iterator[Match]:
    """Every match that gains anything, in the order of the source."""
    starts = [span.start_ms for span in target]
    for row, span in enumerate(source):
        near = (
            bisect_left(starts, span.start_ms + sign * limits.start_error_ms) for sign in (-1, 1)
        )
        for column in range(*near):
            for rows, columns in limits.shapes:
                left, right = source[row : row + rows], target[column : column + columns]
                if len(left) < rows or len(right) < columns:
                    continue
                start_error = abs(left[0].start_ms - right[0].start_ms)
                end_error = abs(left[-1].end_ms - right[-1].end_ms)
                if end_error > _MAX_END_ERROR_MS:
                    continue
                following = (
                    *source[row + rows : row + rows + 1],
                    *target[column + columns : column + columns + 1],
                )
                if not _is_within(limits, left, right, following):
                    continue
                expected = math.exp(log_ratio) * sum(len(each.text) for each in left)
                length = sum(len(each.text) for each in right)
                ratio = (length + _LENGTH_SMOOTHING) / (expected + _LENGTH_SMOOTHING)
                error = math.hypot(
                    start_error / _MAX_START_ERROR_MS,
                    end_error / _MAX_END_ERROR_MS,
                    math.log(ratio) / _MAX_LOG_RATIO,
                )
                gain = 1 - error - _COST_OF_EXTRA_SENTENCE * (rows + columns - 2)
                if gain > 0:
                    sides = range(row, row + rows), range(column, column + columns)
                    yield Match(*sides, gain, start_error)


def _is_within(
    limits: Limits, left: Sequence[Span], right: Sequence[Span], following: Sequence[Span]
) -> bool:
    """Whether two sides end together and have no long pause. `following` has each one's next."""
    earlier, later = sorted((left[-1].end_ms, right[-1].end_ms))
    # Before a pause, one subtitler leaves a cue on the screen for longer than another.
    is_before_pause = all(span.start_ms >= later for span in following)
    if later - earlier > (limits.silence_ms if is_before_pause else limits.end_error_ms):
        return False
    neighbours = (*pairwise(left), *pairwise(right))
    return all(new.start_ms - old.end_ms <= limits.silence_ms for old, new in neighbours)


def _best_chain(candidates: Sequence[Match], target_count: int) -> list[Match]:
    """The matches with the most gain that keep both files' order and share no sentence."""
    # For each number of target sentences: the best chain within them, by its gain and last match.
    gains, last_matches = np.zeros(target_count + 1), np.full(target_count + 1, -1)
    waiting: dict[int, list[tuple[int, float]]] = defaultdict(list)
    previous = []

    def admit_chains_before(row: float) -> None:
        for stop in [stop for stop in waiting if stop <= row]:
            for index, gain in waiting.pop(stop):
                first = candidates[index].target.stop
                better = slice(first, max(first, int(np.searchsorted(gains, gain))))
                gains[better], last_matches[better] = gain, index

    for index, match in enumerate(candidates):
        admit_chains_before(match.source.start)
        previous.append(last_matches[match.target.start])
        waiting[match.source.stop].append((index, gains[match.target.start] + match.gain))
    admit_chains_before(math.inf)
    chain, index = [], last_matches[-1]
    while index >= 0:
        chain.append(candidates[index])
        index = previous[index]
    return chain[::-1]


def _in_step(
    matches: Sequence[Match], source: Sequence[Span], target: Sequence[Span], *, corrected: bool
) -> Iterator[Match]:
    """The matches whose neighbours mostly start together too. A lone match may be chance."""
    starts = [span.start_ms for span in target]
    spacing_ms = np.median(np.diff(starts)) if len(starts) > 1 else math.inf
    limit_ms = min(_SAME_START_MS, _SAME_START_SHARE * float(spacing_ms))
    sharp = {row for each in matches if each.start_error_ms <= limit_ms for row in each.source}
    matched = {row for match in matches for row in match.source}
    # A sentence that the target has nothing for says nothing about being in step.
    judged = [
        row
        for row, span in enumerate(source)
        if row in matched or _is_shown(target, starts, (span.start_ms + span.end_ms) // 2)
    ]
    agrees = [row in sharp for row in judged]
    # The best of thousands of offsets fits a few sentences by luck, so it must do better.
    if corrected and sum(agrees) < _MIN_SHARE_IN_STEP * len(agrees) + _LUCK * len(agrees) ** 0.5:
        return
    last = max(len(judged) - MIN_SENTENCES, 0)
    for match in matches:
        # The sentences before a match and those after it must each pass. Otherwise a match just
        # after the files fall out of step would pass thanks to the good ones before it.
        middle = bisect_left(judged, match.source.start)
        firsts = (min(max(first, 0), last) for first in (middle - MIN_SENTENCES + 1, middle))
        windows = (agrees[first : first + MIN_SENTENCES] for first in firsts)
        if all(sum(window) >= _MIN_SHARE_IN_STEP * len(window) for window in windows):
            yield match


def _is_shown(spans: Sequence[Span], starts: Sequence[int], time_ms: int) -> bool:
    before = bisect_left(starts, time_ms) - 1
    return before >= 0 and spans[before].end_ms > time_ms
