"""The video of each line that is to be translated or scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.video_dataset import VideoBatch, find_videos
from vmt_fairseq.errors import InputError


@dataclass(frozen=True)
class Videos:
    store: FeatureStore
    #: None for a line whose video has no features.
    ids: list[str | None]

    @classmethod
    def find(cls, store: FeatureStore, ids: Sequence[str], *, name: str, policy: str) -> "Videos":
        found = find_videos(ids, store, split=name, policy=policy)
        if len(ids) and not found.any():
            raise InputError(f"no video of {name!r} is in {store.path}. Check the ids.")
        return cls(store, [video if has else None for video, has in zip(ids, found, strict=True)])

    @property
    def seen(self) -> list[int]:
        """The indices of the lines that have a video."""
        return [index for index, video in enumerate(self.ids) if video is not None]

    def select(self, lines: Iterable[int]) -> "Videos":
        return Videos(self.store, [self.ids[index] for index in lines])

    def read(self) -> VideoBatch:
        return VideoBatch.read(self.store, self.ids)
