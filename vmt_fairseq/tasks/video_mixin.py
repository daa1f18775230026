"""Gives any fairseq task's batches their videos."""

from argparse import ArgumentParser
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

from fairseq.data import SampledMultiDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import gen_parser_from_dataclass

from vmt_fairseq import compat
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import MISSING_VIDEO_POLICIES, FeatureStore
from vmt_fairseq.data.video_dataset import VideoDataset, find_videos, number_examples
from vmt_fairseq.decoding.ensembles import without_unread_video
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines
from vmt_fairseq.models.checkpoint import our_state
from vmt_fairseq.protocols import ExtraEntries
from vmt_fairseq.tasks.data_folders import folder_of
from vmt_fairseq.training.options import check_choice


@dataclass
class VideoConfig(FairseqDataclass):
    video_features: Optional[str] = field(
        default=None, metadata={"help": "HDF5 file with one (segments, dim) array per video id"}
    )
    missing_videos: str = field(
        default="error",
        metadata={
            "help": "error, keep or drop: stop at a video that has no features, give its "
            "sentences no visual term, or also remove them from training"
        },
    )


class VideoTaskMixin:
    """List it before a task class, and that task's batches gain `batch["video"]`."""

    datasets: dict[str, Any]
    _pool_videos = False
    _extra_entries: ExtraEntries | None = None
    _model_reads_video = False

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)  # type: ignore[misc]
        gen_parser_from_dataclass(parser, VideoConfig())

    @cached_property
    def video_features(self) -> FeatureStore | None:
        settings = compat.task_settings(self)
        if not hasattr(settings, "video_features"):
            raise InputError(f"the dataclass of {type(self).__name__} must extend VideoConfig.")
        check_choice("--missing-videos", settings.missing_videos, MISSING_VIDEO_POLICIES)
        return FeatureStore(settings.video_features) if settings.video_features else None

    def pass_videos_to_model(self, dim: int) -> None:
        """Called by a model that takes `video` among its inputs, with features of width `dim`."""
        if self.video_features is None:
            raise InputError("a fusion model reads the video. Give it --video-features F.h5.")
        stored = our_state(self.state_dict())  # type: ignore[attr-defined]
        FeatureKind.expected(stored, dim).check(self.video_features, name="the model")
        self._model_reads_video = True
        for dataset in self.datasets.values():
            dataset.for_model = True

    def pool_videos_in_loader(self, extra: ExtraEntries | None) -> None:
        self._pool_videos, self._extra_entries = True, extra

    def build_generator(self, models: Any, *args: Any, **kwargs: Any) -> Any:
        models = without_unread_video(models)
        return super().build_generator(models, *args, **kwargs)  # type: ignore[misc]

    def inference_step(self, generator: Any, models: Any, *args: Any, **kwargs: Any) -> Any:
        models = without_unread_video(models)
        return super().inference_step(generator, models, *args, **kwargs)  # type: ignore[misc]

    def video_ids(self, split: str, folder: Path) -> list[str]:
        """The video of each example, in the dataset's order; empty where there is none."""
        return [line.strip() for line in read_lines(folder / f"{split}.ids")]

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **kw: Any) -> None:
        super().load_dataset(split, epoch=epoch, combine=combine, **kw)  # type: ignore[misc]
        # Some tasks keep the previous epoch's dataset, which already has its videos.
        if self.video_features is None or isinstance(self.datasets[split], VideoDataset):
            return
        settings, training = compat.task_settings(self), split == compat.train_subset(self)
        folder = folder_of(self, split, epoch)
        dataset, ids = self.datasets[split], self.video_ids(split, folder)
        sizes, policy = number_examples(dataset), settings.missing_videos
        if all(size == len(ids) for size in sizes):
            ids *= len(sizes)
        if len(ids) != sum(sizes):
            raise InputError(
                f"split {split!r} of {folder} has {sum(sizes):,} examples "
                f"but {len(ids):,} video ids. Give one line of {split}.ids for each example."
            )
        if policy == "drop" and (len(sizes) > 1 or isinstance(dataset, SampledMultiDataset)):
            raise InputError("a task that mixes several datasets needs --missing-videos keep.")
        required = training or self._model_reads_video
        found = find_videos(ids, self.video_features, split=split, policy=policy, required=required)
        self.datasets[split] = VideoDataset(
            dataset,
            self.video_features,
            ids,
            found,
            drop_missing=training and policy == "drop",
            for_model=self._model_reads_video,
            pooled=self._pool_videos,
            extra=self._extra_entries if training else None,
        )
