"""The features that a model takes, made on the spot from photos, videos and stretches of a film."""

import logging
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm import tqdm

from vmt_fairseq.data.arguments import LazyVideos, Stretch, Video
from vmt_fairseq.data.features.kinds import FeatureKind, list_differences
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.clips import PHOTO_SUFFIXES, VIDEO_SUFFIXES, Clip
from vmt_fairseq.video.extra import require_video_extra
from vmt_fairseq.video.settings import DEFAULT_BACKBONE, ExtractionSettings

if TYPE_CHECKING:
    from vmt_fairseq.video.extractor import Extractor

logger = logging.getLogger(__name__)

_BACKBONE_OPTION = "--backbone, or with backbone= when you load the model in Python"


class PictureReader:
    """Makes features of one `kind`, as `vmt features extract` would make them.

    If `backbones` are given, they replace the names that `kind` records. The models are loaded for
    the first picture, and then kept.
    """

    def __init__(self, kind: FeatureKind, backbones: Sequence[str] = ()) -> None:
        self.kind = kind
        # A pretrained matcher has no record of an extraction, and is its own backbone.
        self._backbones = () if kind.backbones and not kind.extraction else backbones
        self._extractor: Extractor | None = None

    def features(
        self, videos: Sequence[Video], device: torch.device, *, name: str = "videos", start: int = 0
    ) -> Sequence[np.ndarray | None]:
        """`videos`, as `as_videos` returned them, with each picture replaced by its features.

        A picture that serves several lines is read once, and so is a film for all its stretches. A
        stretch that starts after the film has ended gets None. For messages, `name` is the caller's
        argument, and `start` is the position in it at which these videos begin.
        """
        if isinstance(videos, LazyVideos):
            return videos
        # A picture is identified by the first line that has it, so that it is extracted only once.
        first_lines: dict[Any, int] = {}
        first_line_of = {
            line: first_lines.setdefault(video if isinstance(video, Path) else id(video), line)
            for line, video in enumerate(videos)
            if video is not None and not isinstance(video, np.ndarray)
        }
        if not first_line_of:
            return videos
        pictures = {line: videos[line] for line in first_lines.values()}
        extractor = self._extractor_on(device)
        found: dict[int, np.ndarray] = {}
        with closing(_extract(pictures, extractor)) as results:
            for line, features in tqdm(results, "video", len(pictures), unit="clip", delay=1):
                if isinstance(features, Exception):
                    place = f"{name}[{start + line}]"
                    raise _unusable(pictures[line], place, features) from features
                if features.shape[1] != self.kind.dim:
                    raise InputError(
                        f"{' + '.join(extractor.settings.backbones)} gives features of width "
                        f"{features.shape[1]}, but the model takes {self.kind.dim}."
                    )
                found[line] = features
        return [
            found.get(first_line_of[line]) if line in first_line_of else video
            for line, video in enumerate(videos)
        ]

    def _extractor_on(self, device: torch.device) -> "Extractor":
        if self._extractor is not None and self._extractor.device == device:
            return self._extractor
        require_video_extra()
        from vmt_fairseq.video.extractor import Extractor

        settings, record = self._settings(), self.kind.extraction
        advice = f"Name the backbones of the model's features with {_BACKBONE_OPTION}."
        try:
            extractor = Extractor(settings, device)
        except InputError as error:
            # A checkpoint records only the last part of a local backbone's path.
            if record and not self._backbones:
                raise InputError(f"{error}\n{advice}") from error
            raise
        if record and extractor.record != record:
            raise InputError(
                f"{' + '.join(settings.backbones)} gives another kind of features than the model "
                f"was trained on:{list_differences(record, extractor.record)}\n{advice}"
            )
        self._extractor = extractor
        return extractor

    def _settings(self) -> ExtractionSettings:
        names = self._backbones or self.kind.backbones
        if self.kind.extraction:
            # Older checkpoints name no backbone, so the default is tried. If it is the wrong one,
            # the comparison with the recorded extraction refuses it.
            return ExtractionSettings(names or [DEFAULT_BACKBONE]).as_recorded(self.kind.extraction)
        if not names:
            raise InputError(
                "the model was trained on imported features, so it does not say how to make them "
                f"from a picture. Name the network that made them with {_BACKBONE_OPTION}."
            )
        return ExtractionSettings(names)


_Results = Generator[tuple[int, np.ndarray | Exception], None, None]


def _extract(pictures: dict[int, Any], extractor: "Extractor") -> _Results:
    """Each picture's line, with its features or the reason why it has none."""
    from vmt_fairseq.video.pipeline import extract_clips, extract_images

    files, images = [], {}
    films: dict[Path, list[Clip]] = defaultdict(list)
    for line, picture in pictures.items():
        if isinstance(picture, Stretch):
            span = _exact(picture.start), _exact(picture.end)
            films[picture.film].append(Clip(str(line), picture.film, span))
        elif isinstance(picture, Path):
            files.append(Clip(str(line), picture))
        else:
            images[line] = picture
    yield from extract_images(images, extractor)
    sizes = {"batch_size": extractor.default_batch_size, "workers": extractor.default_workers}
    with closing(extract_clips(files, extractor, **sizes)) as results:
        yield from ((int(clip.video_id), features) for clip, features in results)
    for film, clips in films.items():
        yield from _extract_stretches(film, clips, extractor)


def _extract_stretches(film: Path, clips: list[Clip], extractor: "Extractor") -> _Results:
    from vmt_fairseq.video.pipeline import extract_spans

    late = len(clips)
    with closing(extract_spans(clips, extractor)) as results:
        for clip, features in results:
            late -= 1
            yield int(clip.video_id), features
    if late == len(clips):
        raise InputError(f"{film} ends before any of the given times. Is it the right video?")
    if late:
        logger.warning(
            f"{film} ends before {late:,} of the {len(clips):,} clips, which get no video"
        )


def _unusable(picture: Any, place: str, reason: Exception) -> InputError:
    if isinstance(picture, Stretch):
        return InputError(f"cannot use {picture.film}: {reason}.")
    if not isinstance(picture, Path):
        return InputError(f"cannot use the image {place}: {reason}.")
    message = f"cannot use {place}, {picture}: {reason}."
    if picture.suffix.lower() not in PHOTO_SUFFIXES + VIDEO_SUFFIXES:
        message += (
            f" It was read as a video, as its name ends in none of {', '.join(PHOTO_SUFFIXES)}. "
            "Give a photo of another format as PIL.Image.open(path)."
        )
    return InputError(message)


def _exact(seconds: float) -> Fraction:
    """Round to the microsecond, because a float such as 0.12 is a little less than it says."""
    return max(Fraction(0), round(Fraction(seconds), 6))
