"""All that `vmt caption` does: from a split, or photos and videos, to its output files."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vmt_fairseq.data.arguments import Video
from vmt_fairseq.data.features.sources import files_by_id
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, write_lines
from vmt_fairseq.inference.captioner import Captioner, caption_data
from vmt_fairseq.inference.startup import prepare_torch
from vmt_fairseq.inference.videos import Videos
from vmt_fairseq.video.clips import PHOTO_SUFFIXES, VIDEO_SUFFIXES


@dataclass(frozen=True)
class CaptionJob:
    """The command's options, under their own names."""

    data: Path
    path: list[Path]
    #: The arguments of `Captioner.caption` that were given.
    decoding: dict[str, Any]
    files: list[Path] | None = None
    split: str | None = None
    video_features: Path | None = None
    missing_videos: str = "error"
    backbone: list[str] = field(default_factory=list)
    output: Path | None = None
    coco: Path | None = None
    submission: Path | None = None
    overwrite: bool = False
    cpu: bool = False

    def __post_init__(self) -> None:
        if bool(self.files) == bool(self.split) or bool(self.split) != bool(self.video_features):
            raise InputError("give photos and videos, or else --split NAME --video-features F.h5.")
        if self.backbone and self.split:
            raise InputError("--backbone says how to read photos and videos, and a split has none.")
        outputs = [path.resolve() for path in (self.output, self.coco, self.submission) if path]
        if len(set(outputs)) < len(outputs):
            raise InputError("--output, --coco and --submission must name different files.")


@dataclass(frozen=True)
class CaptionOutcome:
    lang: str
    ids: list[str]
    #: A split's have the data's form, like its references. Those of files are ordinary text.
    captions: list[str]
    #: The lines of the output.
    rows: list[str]


def run_caption_job(job: CaptionJob) -> CaptionOutcome:
    """Caption, and write the files that `job` names. They appear whole or not at all."""
    data = PreparedData(job.data)
    files = files_by_id(job.files or (), VIDEO_SUFFIXES + PHOTO_SUFFIXES)
    inputs = [job.video_features, job.decoding.get("rerank"), *job.path, *files.values()]
    inputs += data.files
    with ExitStack() as outputs:
        output, coco, submission = (
            path and outputs.enter_context(new_output(path, overwrite=job.overwrite, inputs=inputs))
            for path in (job.output, job.coco, job.submission)
        )
        prepare_torch()
        ids, videos = _videos_of_split(job) if job.split else (list(files), list(files.values()))
        captioner = Captioner.load(job.path, job.data, cpu=job.cpu, backbone=job.backbone)
        rows = captions = captioner.caption(videos, **job.decoding)
        by_id = dict(zip(ids, captioner.ordinary_text(captions), strict=True))
        if files:
            captions = list(by_id.values())
            rows = [f"{files[video]}\t{caption}" for video, caption in by_id.items()]
        if output:
            write_lines(output, rows)
        if coco:
            numbers = data.image_ids(job.split) if job.split else {}
            results = [{"image_id": numbers.get(x, x), "caption": by_id[x]} for x in ids]
            write_lines(coco, [json.dumps(results, indent=0)])
        if submission:
            write_lines(submission, [json.dumps(by_id, indent=0)])
    return CaptionOutcome(captioner.lang, ids, captions, rows)


def _videos_of_split(job: CaptionJob) -> tuple[list[str], Sequence[Video]]:
    assert job.split and job.video_features
    ids, store = caption_data(job.data, job.path).ids(job.split), FeatureStore(job.video_features)
    return ids, Videos.find(store, ids, name=job.split, policy=job.missing_videos)
