"""Joining examples to their videos, by id."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fairseq.data import (
    BaseWrapperDataset,
    ConcatDataset,
    FairseqDataset,
    ResamplingDataset,
    SampledMultiDataset,
)
from torch import Tensor

from vmt_fairseq.data.devices import padded_batch, upload
from vmt_fairseq.data.features.store import FeatureStore, as_segments
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.protocols import ExtraEntries

logger = logging.getLogger(__name__)


def find_videos(
    ids: Sequence[str], store: FeatureStore, *, split: str, policy: str, required: bool = True
) -> np.ndarray:
    """Whether each id has features. Names the missing ones, and refuses them under `error`.

    If videos are `required`, a split that has none at all is refused under any policy.
    """
    missing = dict.fromkeys(video for video in dict.fromkeys(ids) if video not in store)
    found = np.array([video not in missing for video in ids], dtype=bool)
    if not missing:
        return found
    names = name_some([video or "(no id)" for video in missing])
    if required and not found.any():
        raise InputError(f"no video of split {split!r} is in {store.path}. Check the ids: {names}.")
    report = (
        f"{len(missing):,} of {len(set(ids)):,} videos of split {split!r} are not in "
        f"{store.path}, which affects {(~found).sum():,} of {len(ids):,} sentences: {names}."
    )
    if policy == "error":
        raise InputError(f"{report} Add them, or pass --missing-videos drop or keep.")
    logger.warning(report)
    return found


@dataclass(frozen=True)
class VideoBatch:
    """The distinct videos of a batch, on the host. No dict, or fairseq would cast it to half."""

    ids: list[str]
    #: (videos, segments, dim) in float32, padded on the right with zeros.
    features: Tensor
    segment_counts: Tensor
    #: For each sentence, the index of its video above, or None.
    of_sentence: list[int | None]

    @classmethod
    def read(
        cls, store: FeatureStore, sentence_videos: Sequence[str | None], *, pooled: bool = False
    ) -> "VideoBatch":
        """If `pooled`, each video is one segment, the mean of its own."""
        ids = [video for video in dict.fromkeys(sentence_videos) if video is not None]
        arrays = (store[video] for video in ids)
        if pooled:
            arrays = (array.mean(axis=0, dtype=np.float32, keepdims=True) for array in arrays)
        return cls._padded(dict(zip(ids, arrays, strict=True)), sentence_videos, store.dim)

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray | None], dim: int) -> "VideoBatch":
        """From each sentence's (segments, dim) or (dim,) array. A video's id is its position."""
        videos = {
            str(position): as_segments(np.asarray(array), name="a video")
            for position, array in enumerate(arrays)
            if array is not None
        }
        if other := {segments.shape[1] for segments in videos.values()} - {dim}:
            raise InputError(f"a video has width {other.pop()}, but the model takes {dim}.")
        return cls._padded(videos, [str(position) for position in range(len(arrays))], dim)

    @classmethod
    def _padded(
        cls, videos: dict[str, np.ndarray], sentence_videos: Sequence[str | None], dim: int
    ) -> "VideoBatch":
        counts = [len(segments) for segments in videos.values()]
        features = padded_batch(list(videos.values()), dim)
        index: dict[str | None, int] = {video: row for row, video in enumerate(videos)}
        of_sentence = [index.get(video) for video in sentence_videos]
        return cls(list(videos), features, torch.tensor(counts, dtype=torch.long), of_sentence)

    def select(self, sentences: Sequence[int]) -> "VideoBatch":
        """The batch of these sentences only, in this order."""
        return replace(self, of_sentence=[self.of_sentence[each] for each in sentences])

    def pin_memory(self) -> "VideoBatch":
        """torch's loader calls this on a thread of its own, for each place that holds the batch."""
        return self._pinned

    @cached_property
    def _pinned(self) -> "VideoBatch":
        return replace(self, features=self.features.pin_memory())

    def by_sentence(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each sentence's (segments, dim) features on `device`, and which segments are real.

        A sentence that has no video gets only padding.
        """
        blank, least = len(self.ids), int(not self.ids)
        rows = torch.tensor([blank if video is None else video for video in self.of_sentence])
        features = F.pad(upload(self.features, device), (0, 0, 0, least, 0, 1))
        real = torch.arange(features.size(1)) < F.pad(self.segment_counts, (0, 1))[rows, None]
        return features[upload(rows, device)], upload(real, device)


def select_sentences(entries: dict[str, Any], rows: list[int]) -> dict[str, Any]:
    """These rows of each tensor and video among `entries`, such as a batch's `net_input`."""

    def select(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.index_select(0, upload(rows, value.device))
        return value.select(rows) if isinstance(value, VideoBatch) else value

    return {name: select(value) for name, value in entries.items()}


class _Renumbered(BaseWrapperDataset):
    def __init__(self, dataset: FairseqDataset, first_id: int) -> None:
        super().__init__(dataset)
        self.first_id = first_id

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if isinstance(item, dict):
            return {**item, "id": self.first_id + index}
        return replace(item, index=self.first_id + index)  # Speech tasks' items are dataclasses.

    def collater(self, samples: list[Any], **options: Any) -> Any:
        return self.dataset.collater(samples, **options)


def number_examples(dataset: Any) -> list[int]:
    """Give every example its own `id`, and return the sizes of the dataset's parts.

    In a dataset of several language pairs or splits, each part counts from zero.
    """
    if not isinstance(dataset, ConcatDataset | SampledMultiDataset):
        return [len(dataset)]
    if any(isinstance(part, ResamplingDataset) for part in dataset.datasets):
        raise InputError("videos cannot be joined to resampled splits. Leave sampling_alpha at 1.")
    sizes = [len(part) for part in dataset.datasets]
    first_ids = accumulate(sizes[:-1], initial=0)
    dataset.datasets = [
        _Renumbered(*each) for each in zip(dataset.datasets, first_ids, strict=True)
    ]
    return sizes


class VideoDataset(BaseWrapperDataset):
    """Adds `batch["video"]` to a dataset whose `batch["id"]` holds indices into `ids`."""

    def __init__(
        self,
        dataset: FairseqDataset,
        store: FeatureStore,
        ids: Sequence[str],
        found: np.ndarray,
        *,
        drop_missing: bool,
        for_model: bool,
        pooled: bool = False,
        extra: ExtraEntries | None = None,
    ) -> None:
        super().__init__(dataset)
        self.store, self.ids, self.found, self.drop_missing = store, ids, found, drop_missing
        #: Whether the model's own input gets the videos too.
        self.for_model = for_model
        self.pooled, self.extra = pooled, extra
        # Workers outlive an epoch and are not told of the next, so they share this number.
        self._epoch = torch.tensor(1).share_memory_() if extra else torch.tensor(1)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._epoch.fill_(epoch)

    def ordered_indices(self) -> np.ndarray:
        indices = self.dataset.ordered_indices()
        return indices[self.found[indices]] if self.drop_missing else indices

    def collater(self, samples: list[Any]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if batch:
            # Collaters sort their rows, so only the batch's own ids give the order.
            videos = [self.ids[i] if self.found[i] else None for i in batch["id"].tolist()]
            batch["video"] = VideoBatch.read(self.store, videos, pooled=self.pooled)
            if self.for_model:
                batch["net_input"]["video"] = batch["video"]
            if self.extra:
                batch |= self.extra(int(self._epoch), batch)
        return batch
