"""The video of each line that is to be translated or scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.arguments import LazyVideos


@dataclass(frozen=True)
class Videos(LazyVideos):
    """Each line's features, read from the store when they are needed."""

    store: FeatureStore
    #: None for a line whose video has no features.
    ids: list[str | None]

    @classmethod
    def find(cls, store: FeatureStore, ids: Sequence[str], *, name: str, policy: str) -> "Videos":
        # Only here, so that text is translated without the seconds that importing fairseq takes.
        from vmt_fairseq.data.video_dataset import find_videos

        found = find_videos(ids, store, split=name, policy=policy)
        return cls(store, [video if has else None for video, has in zip(ids, found, strict=True)])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, line: Any) -> Any:
        if isinstance(line, slice):
            return Videos(self.store, self.ids[line])
        return None if self.ids[line] is None else self.store[self.ids[line]]

    @property
    def seen(self) -> list[int]:
        """The indices of the lines that have a video."""
        return [index for index, video in enumerate(self.ids) if video is not None]

    def select(self, lines: Iterable[int]) -> "Videos":
        return Videos(self.store, [self.ids[index] for index in lines])


#: One array of shape (segments, dim) for each line, or None for a line without a video.
LineVideos = Sequence[np.ndarray | None]


def select_videos(videos: LineVideos, lines: Iterable[int]) -> LineVideos:
    return videos.select(lines) if isinstance(videos, Videos) else [videos[line] for line in lines]
