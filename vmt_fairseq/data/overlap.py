"""What held-out data shares with the training data: footage, or whole pairs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vmt_fairseq.data.ids import (
    IdIndex,
    counted_series,
    parse_clip_id,
    video_key,
    without_caption_number,
)
from vmt_fairseq.data.text.vocabulary import untagged


class Footage:
    """What the videos of one place show, with the one rule for when two ids overlap.

    They overlap if they are one video, if one is a clip of the other, or if they are clips of one
    video that share some time. Which of the two is held out makes no difference.

    `P01_11_123` has the form of a clip. Beside `P01_11_5`, which cannot be one, it is only a name.
    """

    def __init__(self, ids: Iterable[str], place: str) -> None:
        self._spans: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
        videos = [*filter(None, dict.fromkeys(ids))]
        self._series = {counted_series(_name_of(video)) for video in videos}
        for video in videos:
            for name, start, end in self._spans_shown(video):
                self._spans[name].append((start, end, video))
        self._names = IdIndex(self._spans, place)

    def overlapping(self, video_id: str, origin: str = "") -> str | None:
        """An id here that overlaps `video_id`. Look-alikes are refused, as by `IdIndex.find`."""
        for name, start, end in self._spans_shown(video_id):
            if found := self._names.find(name, origin):
                for other_start, other_end, other in self._spans[found]:
                    if start < other_end and other_start < end:
                        return other
        return None

    def _spans_shown(self, video_id: str) -> Iterator[tuple[str, float, float]]:
        """An id shows all of the video of its own name and, if it is a clip, a part of another."""
        name = _name_of(video_id)
        yield name, -math.inf, math.inf
        if (clip := parse_clip_id(name)) and clip[0] not in self._series:
            yield video_key(clip[0]), clip[1], clip[2]


def _name_of(video_id: str) -> str:
    return video_key(without_caption_number(video_id))


def count_in_training(held_out: Sequence[Sequence[str]], train: Sequence[Sequence[str]]) -> int:
    """How many held-out pairs stand in `train` too, letter case and empty pairs aside.

    Each is a list of sides. Where the held-out pairs have no target side, the source decides.
    """

    def keys(sides: Sequence[Sequence[str]]) -> list[str]:
        pairs = zip(*sides[: len(held_out)], strict=True)
        return ["\t".join((untagged(source), *rest)).casefold() for source, *rest in pairs]

    seen = set(keys(train))
    return sum(key in seen for key in keys(held_out) if key.strip())
