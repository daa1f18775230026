"""Pairing captions that have no punctuation and are cut at different places.

Such files do not show where a sentence ends, but they share their pauses. So the passages between
pauses are matched.
"""

from collections.abc import Sequence
from itertools import pairwise

from vmt_fairseq.subtitles.alignment import FRAGMENTS, Pair, match_spans, merged
from vmt_fairseq.subtitles.timing import Span, Stretch

_MIN_PAUSE_MS = 500
#: A passage of more characters is cut if that is possible.
_LONG_PASSAGE = 600
#: A longer text is left out. At about three bytes a subword, in Chinese as in English, it would
#: not fit the 1,024 positions of a Transformer.
_MAX_BYTES = 3000


def pair_passages(
    source: Sequence[Span], target: Sequence[Span]
) -> tuple[list[Pair], list[Stretch]]:
    """The pairs, and the stretches of the source that gave them."""
    matched, stretches = match_spans(_passages(source), _passages(target), FRAGMENTS)
    pairs = []
    for left, right in matched:
        if max(len(left.text), len(right.text)) <= _LONG_PASSAGE:
            pairs.append((left, right))
        else:
            pairs += _cut_at_shared_starts(_within(source, left), _within(target, right))
    fitting = [
        pair for pair in pairs if all(len(side.text.encode()) <= _MAX_BYTES for side in pair)
    ]
    return fitting, stretches


def _passages(spans: Sequence[Span]) -> list[Span]:
    runs: list[list[Span]] = []
    for span in spans:
        if not runs or span.start_ms - runs[-1][-1].end_ms >= _MIN_PAUSE_MS:
            runs.append([])
        runs[-1].append(span)
    return [merged(run) for run in runs]


def _within(spans: Sequence[Span], passage: Span) -> list[Span]:
    inside = (span for span in spans if passage.start_ms <= span.start_ms <= passage.end_ms)
    return sorted(inside, key=lambda span: span.start_ms)


def _cut_at_shared_starts(source: Sequence[Span], target: Sequence[Span]) -> list[Pair]:
    """Cut a passage where both files start a cue at the same millisecond of it.

    A cut at times that are merely close would leave words on the wrong side.
    """
    rows, columns = (
        {span.start_ms - side[0].start_ms: index for index, span in [*enumerate(side)][::-1]}
        for side in (source, target)
    )
    cuts = [(rows[time], columns[time]) for time in sorted(rows.keys() & columns.keys())]
    return [
        (merged(source[row:next_row]), merged(target[column:next_column]))
        for (row, column), (next_row, next_column) in pairwise([*cuts, (len(source), len(target))])
    ]
