"""Pairing captions that have no punctuation and are cut at different places.

All that such files share is their pauses, so the passages between pauses are matched.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from vmt_fairseq.subtitles.alignment import Pair, match_spans, merged
from vmt_fairseq.subtitles.layout import break_places
from vmt_fairseq.subtitles.timing import Span, Stretch

_MIN_PAUSE_MS = 500
#: A longer passage is of no use for training, and is cut by time alone.
_MAX_PASSAGE_LENGTH = 600


def pair_passages(
    sides: Sequence[Sequence[Span]], guide: int
) -> tuple[list[Pair], list[Stretch], int]:
    """The pairs, their stretches, and how many were cut by time, at the side `guide`'s cuts."""
    matched, stretches = match_spans(_passages(sides[0]), _passages(sides[1]))
    pairs, estimated = [], 0
    for pair in matched:
        if len(pair[guide].text) <= _MAX_PASSAGE_LENGTH:
            pairs.append(pair)
            continue
        leader, follower = (_within(sides[side], pair[side]) for side in (guide, 1 - guide))
        parts = _cut_like(leader, follower)
        pairs += [part[::-1] for part in parts] if guide else parts
        estimated += len(parts)
    return pairs, stretches, estimated


def _passages(spans: Sequence[Span]) -> list[Span]:
    runs: list[list[Span]] = []
    for span in spans:
        if not runs or span.start_ms - runs[-1][-1].end_ms >= _MIN_PAUSE_MS:
            runs.append([])
        runs[-1].append(span)
    return [merged(run) for run in runs]


def _within(spans: Sequence[Span], passage: Span) -> list[Span]:
    return sorted(span for span in spans if passage.start_ms <= span.start_ms <= passage.end_ms)


def _cut_like(leader: Sequence[Span], follower: Sequence[Span]) -> list[Pair]:
    """Each of the leader's spans, with the follower's words that are said in its time."""
    whole, other = merged(leader), merged(follower)
    speed = (other.end_ms - other.start_ms) / max(whole.end_ms - whole.start_ms, 1)
    starts = [other.start_ms + speed * (span.start_ms - whole.start_ms) for span in leader]
    shares: list[list[Span]] = [[] for _ in leader]
    for start, end, text in follower:
        pace = (end - start) / len(text)
        for first, stop in pairwise([0, *break_places(text), len(text)]):
            times = start + round(pace * first), start + round(pace * stop)
            word = Span(*times, text[first:stop].strip())
            shares[bisect_right(starts, sum(times) / 2) - 1].append(word)
    return [(span, merged(words)) for span, words in zip(leader, shares, strict=True) if words]
