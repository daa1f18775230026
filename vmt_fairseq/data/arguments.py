"""The one door through which the Python API takes sentences, videos, ids and numbers.

Whatever holds them is read by position. A pandas Series looks `series[0]` up by label, which after
a shuffle or a filter is another row.
"""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from vmt_fairseq.data.features.store import as_segments
from vmt_fairseq.errors import InputError

#: An array or a tensor of shape (segments, dim) or (dim,), or None for a line without a video.
Video = Any
Number = TypeVar("Number", int, float)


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


def as_videos(values: Iterable[Video], name: str) -> Sequence[np.ndarray | None]:
    # A sequence with a class of its own may read each video only when it is needed.
    if isinstance(values, Sequence) and not isinstance(values, list | tuple | str | bytes):
        return values
    return list(each_video(values, name))


def each_video(values: Iterable[Video], name: str) -> Iterator[np.ndarray | None]:
    """As `as_videos`, with one video in memory at a time."""
    for position, cell in enumerate(by_position(values, name, of="arrays, one for each line")):
        yield None if cell is None else _as_video(cell, _place(name, position))


def as_number(value: Any, name: str, kind: type[Number]) -> Number:
    """A plain int or float, from any of Python's or NumPy's numbers."""
    if not isinstance(value, Integral if kind is int else Real):
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")
    return kind(value)  # type: ignore[call-overload]


def _as_video(cell: Any, place: str) -> np.ndarray:
    if isinstance(cell, str):
        raise InputError(
            f"{place} is the string {reprlib.repr(cell)}. Give the video's features, as "
            "FeatureStore(...)[id] returns them."
        )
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
