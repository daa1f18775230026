"""From a video or a photo to segments of upright RGB frames, chosen by timestamp."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from vmt_fairseq.errors import InputError
from vmt_fairseq.video.clips import PHOTO_SUFFIXES, Clip
from vmt_fairseq.video.truncation import missing_bytes

logger = logging.getLogger(__name__)

MAX_SECONDS_PER_FRAME = 3600
MAX_ASPECT_RATIO = 100
# Matroska rounds to the millisecond, so a frame can be stamped just after its true time.
_ROUNDING = Fraction(1, 1000)
# Other formats include playlists, which would make FFmpeg open other files or addresses.
_CONTAINERS = "mov,matroska,avi,flv,mpeg,mpegts,asf,ogg,gif,h264,hevc"
# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told not to.
_LENIENT: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)

_Decoding = tuple[av.VideoStream, Iterator[av.VideoFrame]]


class Segment:
    """Consecutive frames. Only those that a backbone picks are converted to RGB."""

    def __init__(self, frames: Sequence[Any], to_image: Callable[[Any], Image.Image]) -> None:
        self._frames = frames
        self._to_image = to_image
        self._images: dict[int, Image.Image] = {}

    def pick(self, count: int) -> list[Image.Image]:
        """`count` frames spread evenly: the middle one for 1, and repeats if there are too few."""
        total = len(self._frames)
        frames = [self._frames[(2 * i + 1) * total // (2 * count)] for i in range(count)]
        for frame in frames:
            if id(frame) not in self._images:
                self._images[id(frame)] = self._to_image(frame)
        return [self._images[id(frame)] for frame in frames]


class _ClipSegmenter:
    """Gathers one clip's segments from the frames of its file, as they go by."""

    def __init__(self, clip: Clip, fps: Fraction, length: int) -> None:
        self.clip, self._fps, self._length = clip, fps, length
        self.start = clip.span[0] if clip.span else 0
        self._end = clip.span[1] if clip.span else None
        self._frames: list[av.VideoFrame] = []
        self.count = 0

    @property
    def _time(self) -> Fraction:
        """The time in the file at which the clip's next frame is sampled."""
        return self.start + self.count / self._fps

    @property
    def is_done(self) -> bool:
        return self._end is not None and self.count > 0 and self._time >= self._end

    def take(
        self, frame: av.VideoFrame, until: Fraction, to_image: "_FrameConverter"
    ) -> Iterator[Segment]:
        """Take `frame` for each sampling time before `until`. Yield full segments."""
        if frame.is_corrupt and self._time < until:
            raise InputError(f"the picture is damaged at {float(self._time):.1f} s")
        while not self.is_done and self._time + _ROUNDING < until:
            self._frames.append(frame)
            self.count += 1
            if len(self._frames) == self._length:
                yield Segment(self._frames, to_image)
                self._frames = []

    def finish(self, to_image: "_FrameConverter") -> Iterator[Segment]:
        """Yield the remaining frames if they fill half a segment, or if the clip has no others."""
        if self._end is not None and self._time < self._end - 1:
            seconds = float(self._time - self.start)
            logger.warning(f"{self.clip}: the video ends {seconds:.1f} s into the clip")
        if 2 * len(self._frames) >= self._length or self.count < self._length:
            yield Segment(self._frames, to_image)


def read_segments(clip: Clip, *, fps: Fraction, length: int) -> Iterator[Segment]:
    """One clip's segments of `length` frames."""
    # Clips are decoded side by side, so each takes one thread.
    found = read_clips([clip], fps=fps, length=length, threads=1)
    segments = (segment for _, segment in found if segment is not None)
    if (first := next(segments, None)) is None:
        start = clip.span[0] if clip.span else 0
        raise InputError(f"no frames after {float(start):g} s" if start else "it has no frames")
    yield first
    yield from segments


def read_clips(
    clips: Sequence[Clip], *, fps: Fraction, length: int, threads: int
) -> Iterator[tuple[Clip, Segment | None]]:
    """The segments of clips of one file, in one pass over it. None follows a clip's last one.

    A clip takes the frame on screen at its start, and then every 1/fps seconds. One that starts
    after the video has ended gives nothing.
    """
    path = clips[0].path
    if path.suffix.lower() in PHOTO_SUFFIXES:
        for clip in clips:
            yield clip, Segment([path], _read_photo)
            yield clip, None
        return
    if missing := missing_bytes(path):
        raise InputError(f"the file is cut off: its last {missing:,} bytes are missing")
    segmenters = (_ClipSegmenter(clip, fps, length) for clip in clips)
    waiting = deque(sorted(segmenters, key=lambda segmenter: segmenter.start))
    begun: list[_ClipSegmenter] = []
    for frame, until, to_image in _frames_from(path, waiting[0].start, fps, threads):
        while waiting and waiting[0].start < until:
            begun.append(waiting.popleft())
        for segmenter in begun:
            for segment in segmenter.take(frame, until, to_image):
                yield segmenter.clip, segment
            if segmenter.is_done:
                yield from _ending(segmenter, to_image)
        begun = [segmenter for segmenter in begun if not segmenter.is_done]
        if not (waiting or begun):
            return
    for segmenter in begun:
        if segmenter.count:
            yield from _ending(segmenter, to_image)


def _ending(
    segmenter: _ClipSegmenter, to_image: "_FrameConverter"
) -> Iterator[tuple[Clip, Segment | None]]:
    return ((segmenter.clip, segment) for segment in [*segmenter.finish(to_image), None])


def _check_shape(width: int, height: int) -> None:
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(f"a picture of {width} by {height} pixels is too thin to use")


def _read_photo(path: Path) -> Image.Image:
    # Photos from the web often have the wrong suffix.
    with Image.open(path, formats=["JPEG", "PNG", "WEBP", "GIF", "BMP"]) as stored:
        return _as_shown(stored)


def image_segment(image: Image.Image) -> Segment:
    """The one segment of a photo that is in memory."""
    if image.mode in ("I", "F"):
        raise InputError(f"its mode {image.mode} has no fixed value for white. Scale it to 8 bits")
    return Segment([image], _as_shown)


def _as_shown(photo: Image.Image) -> Image.Image:
    """An upright copy in RGB."""
    _check_shape(*photo.size)
    image = ImageOps.exif_transpose(photo)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


class _FrameConverter:
    """Converts frames to what a player shows: square pixels, turned and mirrored."""

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame) -> None:
        self._stretch = stream.sample_aspect_ratio or 1
        self._reformatter = VideoReformatter()
        self._steps = []
        matrix = first.side_data.get("DISPLAYMATRIX")
        if matrix is not None:
            # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                self._steps.append(Image.Transpose.TRANSPOSE)
                a, d = c, b
            if a < 0:
                self._steps.append(Image.Transpose.FLIP_LEFT_RIGHT)
            if d < 0:
                self._steps.append(Image.Transpose.FLIP_TOP_BOTTOM)

    def __call__(self, frame: av.VideoFrame) -> Image.Image:
        width = round(frame.width * self._stretch)
        _check_shape(width, frame.height)
        rgb = self._reformatter.reformat(frame, width=width, format="rgb24", threads=1)
        image = Image.fromarray(rgb.to_ndarray())
        for step in self._steps:
            image = image.transpose(step)
        return image


@contextmanager
def _decode(path: Path, threads: int, start: Fraction | None = None) -> Iterator[_Decoding]:
    """The stream and its frames: all of them, or from a key frame near `start`."""
    options = {"format_whitelist": _CONTAINERS}
    with av.open(f"file:{path}", "r", container_options=options, **_LENIENT) as file:
        stream = file.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise InputError("it has no video stream that can be decoded")
        stream.codec_context.thread_count = threads
        if threads > 1:
            stream.codec_context.thread_type = "AUTO"
        if start is not None and stream.time_base:
            with suppress(av.FFmpegError):
                file.seek(int(start / stream.time_base), stream=stream)
        yield stream, file.decode(stream)


def _timestamp(frame: av.VideoFrame | None) -> Fraction | None:
    if frame is None or frame.pts is None or frame.time_base is None:
        return None
    return frame.pts * frame.time_base


def _frames_from(
    path: Path, start: Fraction | int, fps: Fraction, threads: int
) -> Iterator[tuple[av.VideoFrame, Fraction, _FrameConverter]]:
    """The frames from `start` or a little before, each with the time at which it is replaced.

    Times are counted from the file's first frame.
    """
    with ExitStack() as stack:
        stream, frames = stack.enter_context(_decode(path, threads))
        first = next(frames, None)
        if first is None:
            return
        origin, to_image = _timestamp(first) or Fraction(0), _FrameConverter(stream, first)
        if start:
            _, later = stack.enter_context(_decode(path, threads, origin + start))
            key_frame = next(later, None)
            landed = _timestamp(key_frame)
            # If the file's index is missing or wrong, a seek can land too late. The file is then
            # decoded from its beginning.
            if key_frame is not None and landed is not None and landed <= origin + start:
                first, frames = key_frame, later
        for frame, until in _on_screen(first, frames, 1 / (stream.guessed_rate or fps)):
            yield frame, until - origin, to_image


def _on_screen(
    frame: av.VideoFrame, following: Iterable[av.VideoFrame], step: Fraction
) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Each frame, and the time until which it is shown.

    That is the next frame's timestamp. If that is missing or out of order, the frame lasts for its
    own duration, or else for `step`.
    """
    time = _timestamp(frame) or Fraction(0)
    for next_frame in chain(following, [None]):
        until = _timestamp(next_frame)
        if until is None or until <= time:
            until = time + ((frame.duration or 0) * (frame.time_base or 0) or step)
        if until - time > MAX_SECONDS_PER_FRAME:
            raise InputError(f"its timestamps jump by {float(until - time):,.0f} s")
        yield frame, until
        if next_frame is not None:
            frame, time = next_frame, until
