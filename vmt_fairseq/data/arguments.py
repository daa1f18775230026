"""The one door through which the Python API takes sentences, videos, ids and numbers.

Whatever holds them is read by position. A pandas Series looks `series[0]` up by label, which after
a shuffle or a filter is another row.
"""

import os
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vmt_fairseq.data.features.store import as_segments
from vmt_fairseq.errors import InputError

#: The path of a photo or a video, a PIL image, features as an array or a tensor of shape
#: (segments, dim) or (dim,), or None for a line without a video.
Video = Any
AnyPath = str | os.PathLike[str]
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Stretch:
    """The part of a film that a sentence of its subtitles covers, in seconds."""

    film: Path
    start: float
    end: float


class LazyVideos(Sequence[np.ndarray | None]):
    """Features that are read one at a time, so they must not be copied into a list."""


def by_position(values: Any, name: str, *, of: str) -> Iterator[Any]:
    """The items of the argument `name`. Refuses a holder that would yield something else."""
    if isinstance(values, str | bytes):
        problem = "is one string"
    elif isinstance(values, Mapping):
        problem = "is a mapping, whose keys would be read"
    elif isinstance(values, set | frozenset):
        problem = "is a set, which has no order"
    elif hasattr(values, "columns"):
        problem = "is a whole table, whose headings would be read"
    else:
        try:
            return iter(values)
        except TypeError:
            problem = f"is {reprlib.repr(values)}"
    raise InputError(f"{name} {problem}. Give a list of {of}.")


def as_sentences(values: Iterable[str], name: str) -> list[str]:
    sentences = list(by_position(values, name, of="sentences"))
    for position, cell in enumerate(sentences):
        if not isinstance(cell, str):
            raise InputError(
                f"{_place(name, position)} is {reprlib.repr(cell)}, not a sentence. "
                'Give a string, or "" where there is none.'
            )
    return sentences


def as_sentence_lists(values: Iterable[Iterable[str]], name: str) -> list[list[str]]:
    lists = by_position(values, name, of="lists of sentences")
    return [as_sentences(each, _place(name, position)) for position, each in enumerate(lists)]


def as_ids(values: Iterable[Any], name: str) -> list[str | None]:
    # The items of a tensor are tensors, which print as `tensor(7)`.
    plain = values.tolist() if hasattr(values, "tolist") else values
    ids = list(by_position(plain, name, of="ids"))
    for position, cell in enumerate(ids):
        _refuse_missing(cell, _place(name, position))
    return [None if cell is None else str(cell) for cell in ids]


def as_names(value: AnyPath | Iterable[AnyPath] | None, name: str) -> list[str]:
    """No name or path, one, or several, as a list."""
    if value is None:
        return []
    single = isinstance(value, str | os.PathLike)
    names: list[Any] = [value] if single else list(by_position(value, name, of="names or paths"))
    for each in names:
        if not isinstance(each, str | os.PathLike):
            raise InputError(f"{name} takes names or paths, not {reprlib.repr(each)}.")
    return [os.fspath(each) for each in names]


def as_videos(values: Iterable[Video], name: str) -> Sequence[Video]:
    """Features become arrays, and the names of files become paths. Images stay as they are."""
    return values if isinstance(values, LazyVideos) else list(each_video(values, name))


def each_video(values: Iterable[Video], name: str) -> Iterator[Video]:
    """As `as_videos`, with one video in memory at a time."""
    for position, cell in enumerate(by_position(values, name, of="videos, one for each line")):
        yield None if cell is None else _as_video(cell, _place(name, position))


def as_number(value: Any, name: str, kind: type[Number]) -> Number:
    """A plain int or float, from any of Python's or NumPy's numbers."""
    if not isinstance(value, Integral if kind is int else Real):
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")
    return kind(value)  # type: ignore[call-overload]


def _as_video(cell: Any, place: str) -> Video:
    if isinstance(cell, str | os.PathLike):
        if not os.path.isfile(cell):
            raise InputError(
                f"{place} is {os.fspath(cell)!r}, but there is no such file. Give the path of a "
                "photo or a video, or stored features as FeatureStore(...)[id] returns them."
            )
        return Path(cell)
    # Pillow is optional, and whoever holds an image has imported it.
    pillow = sys.modules.get("PIL.Image")
    if isinstance(cell, Stretch) or (pillow and isinstance(cell, pillow.Image)):
        return cell
    # NumPy takes no tensor that has a gradient, lies on a GPU, or is in bfloat16.
    if hasattr(cell, "detach"):
        cell = cell.detach().float().cpu()
    try:
        array = np.asarray(cell)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{place} is not one array of numbers ({error}).") from error
    if array.ndim == 0:
        _refuse_missing(cell, place)
    return as_segments(array, name=place)


def _refuse_missing(cell: Any, place: str) -> None:
    try:
        missing = bool(cell != cell)
    except TypeError:  # A comparison with pandas.NA is neither true nor false.
        missing = True
    if missing:
        raise InputError(f"{place} is missing ({cell}). Give None for a line without a video.")


def _place(name: str, position: int) -> str:
    return f"{name}[{position}]"
