"""Decoding and inference at the same time, in batches that span clips, in bounded memory."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from queue import Empty, Queue
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vmt_fairseq.data.features.store import MAX_VALUES_PER_VIDEO
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.clips import Clip
from vmt_fairseq.video.decoding import image_segment, read_clips, read_segments
from vmt_fairseq.video.extractor import Extractor

MAX_CPU_BATCHES = 4

# What tells one clip or image from another.
_Key = TypeVar("_Key")
# An event is a clip's key with one of three things: a prepared segment, None when the clip has
# ended, or the exception that ended it.
_Event = tuple[_Key, list[Tensor] | Exception | None]


def extract_clips(
    clips: Sequence[Clip], extractor: Extractor, *, batch_size: int, workers: int
) -> Generator[tuple[Clip, np.ndarray | Exception], None, None]:
    """Each clip as it is finished, with its features or the reason why it has none."""
    decoded = _decode(clips, extractor, workers=workers, ahead=2 * batch_size)
    return _results(decoded, extractor, batch_size)


def extract_spans(
    clips: Sequence[Clip], extractor: Extractor
) -> Generator[tuple[Clip, np.ndarray | Exception], None, None]:
    """Like `extract_clips`, for clips of one file, which is decoded only once.

    A clip that starts after the end of the file gives no result.
    """
    settings, threads = extractor.settings, extractor.default_workers

    def decode() -> Generator[_Event[Clip], None, None]:
        found = read_clips(clips, fps=settings.fps, length=settings.segment_length, threads=threads)
        try:
            for clip, segment in found if clips else ():
                yield clip, None if segment is None else extractor.prepare(segment)
        except Exception as error:  # FFmpeg and Pillow raise many types for a damaged file.
            yield clips[0], error

    return _results(decode(), extractor, extractor.default_batch_size)


def extract_images(
    images: Mapping[_Key, Image.Image], extractor: Extractor
) -> Generator[tuple[_Key, np.ndarray | Exception], None, None]:
    """Like `extract_clips`, for photos that are in memory."""

    def prepare() -> Generator[_Event[_Key], None, None]:
        for key, image in images.items():
            try:
                yield key, extractor.prepare(image_segment(image))
                yield key, None
            except Exception as error:  # Pillow reads an opened file only now.
                yield key, error

    return _results(prepare(), extractor, extractor.default_batch_size)


def _results(
    decoded: Generator[_Event[_Key], None, None], extractor: Extractor, batch_size: int
) -> Generator[tuple[_Key, np.ndarray | Exception], None, None]:
    rows: dict[_Key, list[np.ndarray]] = defaultdict(list)
    with closing(decoded):
        for events, features in _infer(_batches(decoded, batch_size), extractor):
            remaining = iter(features)
            for clip, content in events:
                if isinstance(content, list):
                    rows[clip].append(next(remaining))
                else:
                    yield clip, _result(rows.pop(clip, []), content)


def _result(rows: list[np.ndarray], error: Exception | None) -> np.ndarray | Exception:
    if error is not None:
        return error
    features = np.concatenate(rows)
    if features.size > MAX_VALUES_PER_VIDEO:
        return InputError(f"features of shape {features.shape} are too many. Cut it into clips")
    if not np.isfinite(features).all():
        return InputError("a backbone gave NaN or infinity")
    if not features.any():
        return InputError("the backbones gave only zeros")
    return features


def _decode(
    clips: Sequence[Clip], extractor: Extractor, *, workers: int, ahead: int
) -> Generator[_Event[Clip], None, None]:
    """Decode clips side by side. Threads suffice, as FFmpeg and Pillow release the GIL."""
    queue: Queue[_Event[Clip]] = Queue(ahead)
    waiting, stop, settings = deque(clips), threading.Event(), extractor.settings

    def work() -> None:
        with suppress(IndexError):
            while not stop.is_set():
                clip = waiting.popleft()
                queue.put((clip, decode(clip)))

    def decode(clip: Clip) -> Exception | None:
        try:
            for segment in read_segments(clip, fps=settings.fps, length=settings.segment_length):
                queue.put((clip, extractor.prepare(segment)))
                if stop.is_set():
                    break
        except Exception as error:  # Whatever a damaged file causes must not stop the others.
            return error
        return None

    threads = [threading.Thread(target=work, daemon=True) for _ in range(workers)]
    for thread in threads:
        thread.start()
    try:
        unfinished = len(clips)
        while unfinished:
            event = queue.get()
            unfinished -= not isinstance(event[1], list)
            yield event
    finally:
        stop.set()
        while any(thread.is_alive() for thread in threads):
            with suppress(Empty):
                queue.get(timeout=0.01)


def _batches(events: Iterator[_Event[_Key]], size: int) -> Iterator[list[_Event[_Key]]]:
    """Group events into batches of `size` segments. The last batch may have fewer."""
    batch: list[_Event[_Key]] = []
    segments = 0
    for event in events:
        is_segment = isinstance(event[1], list)
        if is_segment and segments == size:
            yield batch
            batch, segments = [], 0
        batch.append(event)
        segments += is_segment
    yield batch


@contextmanager
def _inference_threads(device: torch.device) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """On a CPU, run several batches at once, each on its share of torch's threads.

    Threads that share one batch wait for each other after every operator. If video decoding took a
    core from one of them, all would stall.
    """
    cores = torch.get_num_threads()
    share = math.ceil(cores / MAX_CPU_BATCHES) if device.type == "cpu" else cores
    parallel_batches = cores // share
    torch.set_num_threads(share)
    pool = ThreadPoolExecutor(
        parallel_batches, initializer=torch.set_num_threads, initargs=(share,)
    )
    try:
        yield pool, parallel_batches
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _infer(
    batches: Iterator[list[_Event[_Key]]], extractor: Extractor
) -> Iterator[tuple[list[_Event[_Key]], Sequence[np.ndarray]]]:
    def run(events: list[_Event[_Key]]) -> tuple[list[_Event[_Key]], Sequence[np.ndarray]]:
        segments = [content for _, content in events if isinstance(content, list)]
        return events, list(extractor(segments)) if segments else []

    running: deque[Future] = deque()
    with _inference_threads(extractor.device) as (pool, parallel_batches):
        for batch in batches:
            running.append(pool.submit(run, batch))
            while running and (len(running) > parallel_batches or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
