"""Finding how two files' times differ: by a frame rate, and by offsets that a cut may change.

The evidence is that sentences start and end together and have matching lengths. Overlap shows
nothing, since in unbroken dialogue every cue overlaps some other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

_STEP_MS = 100
MAX_OFFSET_MS = 600_000
_OFFSETS_MS = np.arange(-MAX_OFFSET_MS, MAX_OFFSET_MS + 1, _STEP_MS)
_FRAME_RATES = (24000 / 1001, 24, 25)
_SPEEDS = (1.0, *(first / second for first, second in permutations(_FRAME_RATES, 2)))
#: Times that are further apart, and lengths whose logarithms are, are no evidence at all.
_TIME_TOLERANCE_MS, _LENGTH_TOLERANCE = 600, 0.4
#: A sentence scores up to 1 each for its start, its end and its length. An offset, another frame
#: rate or a change of offset is accepted only if it raises the total by more than its cost.
_COST_OF_OFFSET, _COST_OF_SPEED, _COST_OF_CUT = 1.0, 3.0, 15.0
#: Fewer sentences could agree by chance at one of the many offsets.
MIN_SENTENCES = 20
#: The frame rate is found from a sample of the film, of at most this size.
_SENTENCES_FOR_SPEED = 300


class Span(NamedTuple):
    """A text, and when it is said."""

    start_ms: int
    end_ms: int
    text: str


@dataclass(frozen=True)
class Stretch:
    """Source sentences that the target shows at `speed` * their time + `offset_ms`."""

    sentences: range
    speed: float = 1.0
    offset_ms: int = 0

    @property
    def is_correction(self) -> bool:
        """Whether the times differ by more than two subtitlers' do."""
        return self.speed != 1 or abs(self.offset_ms) >= _TIME_TOLERANCE_MS

    def shifted(self, span: Span) -> Span:
        start, end = (round(self.speed * time) + self.offset_ms for time in span[:2])
        return Span(start, end, span.text)


def find_stretches(source: Sequence[Span], target: Sequence[Span]) -> list[Stretch]:
    """The corrections that suit the source best. Unrelated files get some too, so check them."""
    evidence = _Evidence(source, target)
    if min(len(source), len(target)) < MIN_SENTENCES:
        # So few sentences cannot prove an offset. If one fits better than none, nothing is paired.
        is_in_step = not any(each.is_correction for each in _best_path(source, evidence, 1.0))
        return [Stretch(range(len(source)))] if is_in_step else []

    def peak(speed: float) -> float:
        total = np.zeros(len(_OFFSETS_MS), np.float32)
        for span in source[:: 1 + len(source) // _SENTENCES_FOR_SPEED]:
            total += evidence.of_times(span, speed)
        return float(total.max()) - (0 if speed == 1 else _COST_OF_SPEED)

    return _best_path(source, evidence, max(_SPEEDS, key=peak))


def typical_log_ratio(source: Sequence[Span], target: Sequence[Span]) -> float:
    """The log of how much longer the target's text is, per second, so that gaps do not matter."""

    def pace(spans: Sequence[Span]) -> float:
        return float(np.median([len(text) / max(end - start, 1) for start, end, text in spans]))

    return float(np.log(pace(target) / pace(source)))


class _Evidence:
    """How well a source sentence would fit the target, at each of the offsets."""

    def __init__(self, source: Sequence[Span], target: Sequence[Span]) -> None:
        last = max(span.end_ms for span in (*source, *target)) * max(_SPEEDS)
        times = np.arange(-MAX_OFFSET_MS, last + MAX_OFFSET_MS + 2 * _STEP_MS, _STEP_MS)
        self._near_start = _nearness(times, [span.start_ms for span in target])
        self._near_end = _nearness(times, [span.end_ms for span in target])
        self._log_lengths = np.full(len(times), np.inf, np.float32)
        log_ratio = typical_log_ratio(source, target)
        for start, end, text in target:
            first, stop = np.searchsorted(times, (start, end))
            self._log_lengths[first:stop] = np.log(len(text)) - log_ratio

    def of_times(self, span: Span, speed: float) -> np.ndarray:
        starts = _at_offsets(self._near_start, speed * span.start_ms)
        return starts + _at_offsets(self._near_end, speed * span.end_ms)

    def of_length(self, span: Span, speed: float) -> np.ndarray:
        shown = _at_offsets(self._log_lengths, speed * (span.start_ms + span.end_ms) / 2)
        return np.maximum(1 - abs(shown - float(np.log(len(span.text)))) / _LENGTH_TOLERANCE, 0)


def _at_offsets(values: np.ndarray, time_ms: float) -> np.ndarray:
    first = round(time_ms / _STEP_MS)
    return values[first : first + len(_OFFSETS_MS)]


def _nearness(times: np.ndarray, events: Sequence[int]) -> np.ndarray:
    """1 at an event, falling to 0 at the tolerance."""
    edges = np.array([-np.inf, *sorted(events), np.inf])
    after = np.searchsorted(edges, times)
    distances = np.minimum(edges[after] - times, times - edges[after - 1])
    return np.maximum(1 - distances / _TIME_TOLERANCE_MS, 0).astype(np.float32)


def _best_path(source: Sequence[Span], evidence: _Evidence, speed: float) -> list[Stretch]:
    """Viterbi's search for an offset for each sentence, where every change has a cost."""
    # Among offsets that fit equally, as with cues of one fixed length, the smallest wins.
    totals = -_COST_OF_OFFSET * (_OFFSETS_MS != 0) - abs(_OFFSETS_MS) / MAX_OFFSET_MS
    since = np.zeros(len(totals), int)
    last_stretches = []
    for index, span in enumerate(source):
        after_cut = totals.max() - _COST_OF_CUT
        since[totals < after_cut] = index
        totals = np.maximum(totals, after_cut)
        totals += evidence.of_times(span, speed) + evidence.of_length(span, speed)
        best = totals.argmax()
        last_stretches.append(Stretch(range(since[best], index + 1), speed, int(_OFFSETS_MS[best])))
    path = [last_stretches[-1]]
    while path[-1].sentences.start:
        path.append(last_stretches[path[-1].sentences.start - 1])
    return path[::-1]
