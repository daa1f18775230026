"""Which clips to extract: files, or spans of whole videos, and one machine's share of them."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from vmt_fairseq.data.features.sources import files_by_id
from vmt_fairseq.data.ids import IdIndex, parse_clip_id
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_text

logger = logging.getLogger(__name__)

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mkv", ".webm", ".mov", ".avi")
#: A start and an end, in seconds.
Span = tuple[Fraction | int, Fraction | int]

_VATEX_ID = re.compile(r"(.+)_(\d+)_(\d+)", re.ASCII)
_YT_DLP_NAME = re.compile(r".* \[([\w-]{11})\]")


@dataclass(frozen=True)
class Clip:
    video_id: str
    path: Path
    span: Span | None = None  # None is the whole file.

    def __str__(self) -> str:
        return str(self.path) if self.span is None else f"{self.path} ({self.video_id})"


def find_clips(paths: Sequence[Path], annotations: Sequence[Path] = ()) -> list[Clip]:
    """A clip for each file; or, given VATEX's annotations, for each id whose video is there."""
    if not annotations:
        files = files_by_id(paths, VIDEO_SUFFIXES + PHOTO_SUFFIXES)
        return [Clip(video_id, path) for video_id, path in files.items()]
    cuts: dict[str, tuple[str, Span]] = {}
    for source in annotations:
        for video_id in _annotated_ids(source):
            parts = _VATEX_ID.fullmatch(video_id)
            if parts is None or int(parts[2]) >= int(parts[3]):
                raise InputError(
                    f"{source}: {video_id!r} is not of the form <video>_<start>_<end>."
                )
            cuts[video_id] = parts[1], (int(parts[2]), int(parts[3]))
    return _cut(paths, cuts, advice="Name each file after its YouTube id.")


def find_prepared_clips(paths: Sequence[Path], folder: Path) -> list[Clip]:
    """A clip for each id of the data that `vmt prepare subtitles` wrote to `folder`."""
    data = PreparedData(folder)
    cuts: dict[str, tuple[str, Span]] = {}
    for split, counts in data.manifest.splits.items():
        for video_id in filter(None, data.ids(split) if counts.has_ids else ()):
            if (parts := parse_clip_id(video_id)) is None:
                raise InputError(
                    f"{folder}: the id {video_id!r} is not of the form <video>_<start>ms_<end>ms "
                    "that `vmt prepare subtitles` gives. For whole files, leave out --clips."
                )
            video, start, end = parts
            cuts[video_id] = video, (Fraction(start, 1000), Fraction(end, 1000))
    if not cuts:
        raise InputError(f"{folder} has no video ids. Give a folder from `vmt prepare subtitles`.")
    return _cut(paths, cuts, advice="Give the folder that the subtitles and their videos are in.")


def _cut(paths: Sequence[Path], cuts: Mapping[str, tuple[str, Span]], *, advice: str) -> list[Clip]:
    """The clips whose video is in `paths`, given the video and the span of each id."""
    # Photos are ignored here: beside whole videos, they are the thumbnails that a downloader saved.
    files = files_by_id(paths, VIDEO_SUFFIXES)
    titled = {found[1]: files[stem] for stem in files if (found := _YT_DLP_NAME.fullmatch(stem))}
    files = titled | files
    index = IdIndex(files, "the names of the videos")
    clips, missing = [], []
    for video_id, (video, span) in cuts.items():
        if cut_already := index.match(video_id):
            clips.append(Clip(video_id, files[cut_already]))
        elif whole := index.find(video):
            clips.append(Clip(video_id, files[whole], span))
        else:
            missing.append(video_id)
    if not clips:
        raise InputError(f"found no video for any annotated clip ({name_some(missing)}). {advice}")
    if missing:
        logger.warning(
            f"{len(missing):,} of {len(cuts):,} annotated clips have no video: {name_some(missing)}"
        )
    return clips


def _annotated_ids(path: Path) -> list[str]:
    try:
        return [entry["videoID"].strip() for entry in json.loads(read_text(path), strict=False)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a JSON list of clips, each with a videoID ({error})."
        ) from error


def shard_of(clips: Sequence[Clip], index: int, count: int) -> list[Clip]:
    """One of `count` shards, chosen by id alone because machines may list different files."""

    def number(clip: Clip) -> int:
        return int.from_bytes(hashlib.sha256(clip.video_id.encode()).digest()[:8], "big")

    return [clip for clip in clips if number(clip) % count == index % count]
