"""Lazy reading of an HDF5 file that holds one (segments, dim) array for each video id."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np
from h5py.h5d import DatasetID

from vmt_fairseq.data.features.hdf5 import open_for_reading
from vmt_fairseq.data.ids import IdIndex, video_key
from vmt_fairseq.errors import InputError

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "vmt_format_version"
EXTRACTION_ATTRIBUTE = "vmt_extraction"
NAMES_ATTRIBUTE = "vmt_backbone_names"
SOURCE_ATTRIBUTE = "vmt_source_bytes"
MAX_VALUES_PER_VIDEO = 2**28
MISSING_VIDEO_POLICIES = ("error", "keep", "drop")

#: The JSON object that says which backbones and settings made a file's features.
ExtractionRecord = dict[str, Any]


def dataset_name(video_id: str) -> str:
    """The name under which we store an id: in HDF5 a slash makes a group, and "." is one."""
    return "%2E" if video_id == "." else video_id.replace("%", "%25").replace("/", "%2F")


def datasets_in(
    group: h5py.Group, above: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, h5py.Dataset]]:
    """Each dataset below `group`, with its path from there."""
    above = above or (group["."],)
    for name, entry in group.items():
        if isinstance(entry, h5py.Dataset):
            yield name, entry
        elif isinstance(entry, h5py.Group) and entry not in above:
            for rest, dataset in datasets_in(entry, (*above, entry)):
                yield f"{name}/{rest}", dataset


def refuse_too_large(shape: tuple[int, ...], *, name: str) -> None:
    if math.prod(shape) > MAX_VALUES_PER_VIDEO:
        raise InputError(f"{name} has shape {shape}, too large for one video.")


def _read_whole(dataset: DatasetID, *, name: str) -> np.ndarray:
    shape, dtype = dataset.shape, dataset.dtype
    refuse_too_large(shape or (), name=name)
    if not shape or dtype.kind not in "fiu":
        return np.asarray(h5py.Dataset(dataset)[()])
    array = np.zeros(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def as_segments(array: np.ndarray, *, name: str, allow_zero: bool = False) -> np.ndarray:
    """Bring (D,), (T, D) or (1, T, D) to (T, D), refusing what no model could use."""
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu" or array.itemsize > 8:
        raise InputError(
            f"{name} has shape {array.shape} and type {array.dtype}; "
            "expected numbers of shape (segments, dim)."
        )
    if array.size == 0:
        raise InputError(f"{name} has no segments (shape {array.shape}). Extract it again.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Extract it again.")
    # Some zero segments are ordinary padding. The first value nearly always settles the matter.
    if not (allow_zero or array.flat[0] or array.any()):
        raise InputError(
            f"{name} is all zero, as in a half-written array. Extract it again or, if zeros "
            "stand for a missing video, leave it out with `vmt features import --drop-zero`."
        )
    # torch takes no array in the other byte order.
    return np.atleast_2d(array).astype(array.dtype.newbyteorder("="), copy=False)


class FeatureStore(Mapping[str, np.ndarray]):
    """A feature file, as a read-only mapping from video ids to arrays of shape (segments, dim).

        videos = FeatureStore("features.h5")
        videos["123"].shape  # "123.jpg" and "123.jpg#0" find the same video.

    Videos are read one at a time, so the file may be larger than memory. A store survives fork
    and pickling, and takes no lock: any number of processes can share a file on a read-only or
    network disk, and `h5py` can open it meanwhile. Use `with`, or `close`, to let go of it early.

    Args:
        path: An HDF5 file with one dataset for each video, such as `vmt features` writes.

    Raises:
        InputError: The file is missing, is not HDF5, or comes from a later release.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._handle: h5py.File | None = None
        self._handle_pid = 0
        version = self._file.attrs.get(VERSION_ATTRIBUTE)
        #: Whether `vmt features` wrote the file.
        self.has_our_format = version is not None
        if self.has_our_format and str(version) != str(FORMAT_VERSION):
            raise InputError(f"{path} has feature format {version}. Upgrade vmt-fairseq.")

    @property
    def _file(self) -> h5py.File:
        if self._handle is None or self._handle_pid != os.getpid():
            self.close()
            self._handle, self._handle_pid = self._open(), os.getpid()
        return self._handle

    def _open(self) -> h5py.File:
        if not self.path.is_file():
            raise InputError(f"there is no feature file {self.path}.")
        try:
            return open_for_reading(self.path)
        except OSError as error:
            raise InputError(
                f"cannot open {self.path} as HDF5 ({error}). "
                "`vmt features import` makes a feature file from .npy, .npz and .pt files."
            ) from error

    def close(self) -> None:
        """Let go of the file. The next look-up opens it again."""
        if self._handle is not None:
            self._handle.close()
            self._handle = None

    def __enter__(self) -> "FeatureStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None}

    def __repr__(self) -> str:
        return f"FeatureStore({str(self.path)!r})"

    def _dataset(self, stored_id: str) -> DatasetID | None:
        """Making an `h5py.Dataset` of it would take longer than reading a video."""
        # A user's own file may have let the slashes of an id make groups.
        name = dataset_name(stored_id) if self.has_our_format else stored_id
        try:
            entry = h5py.h5o.open(self._file.id, name.encode()) if name else None
        except KeyError:
            return None
        return entry if isinstance(entry, DatasetID) else None

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self, str(self.path))

    def _find(self, video_id: str) -> tuple[str, DatasetID] | None:
        # Listing all ids takes a while, and is needless where they are spelt alike.
        for spelling in dict.fromkeys((video_id, video_key(video_id))):
            if (dataset := self._dataset(spelling)) is not None:
                return spelling, dataset
        stored = self._index.find(video_id)
        if stored is None or (dataset := self._dataset(stored)) is None:
            return None
        return stored, dataset

    def stored_id(self, video_id: str) -> str | None:
        """The file's own spelling of the video that `video_id` names, or None if it lacks it.

        Raises:
            InputError: The id fits two videos, or only looks like one, as `007` does like `7`.
        """
        found = self._find(video_id)
        return None if found is None else found[0]

    def __contains__(self, video_id: object) -> bool:
        return isinstance(video_id, str) and self._find(video_id) is not None

    def _read(self, video_id: str, *, allow_zero: bool = False) -> np.ndarray:
        if not isinstance(video_id, str):
            raise TypeError(f"a video's id is a string, not {video_id!r}")
        found = self._find(video_id)
        if found is None:
            raise KeyError(video_id)
        name = f"{self.path}: video {video_id!r}"
        try:
            return as_segments(_read_whole(found[1], name=name), name=name, allow_zero=allow_zero)
        except OSError as error:
            raise InputError(f"{name} cannot be read ({error}).") from error

    def read(self, video_id: str, *, allow_zero: bool = False) -> np.ndarray:
        """One video's features, in their stored number type. `store[video_id]` is the same.

        Raises:
            KeyError: The file lacks the video.
            InputError: Its features are empty, hold NaN, have another width than `dim`, or are
                all zero without `allow_zero`. Or the id is ambiguous: see `stored_id`.
        """
        features = self._read(video_id, allow_zero=allow_zero)
        if features.shape[1] != self.dim:
            raise InputError(
                f"{self.path}: video {video_id!r} has width {features.shape[1]}, "
                f"but the first video has {self.dim}. Use one kind of feature in a file."
            )
        return features

    def __getitem__(self, video_id: str) -> np.ndarray:
        return self.read(video_id)

    def __iter__(self) -> Iterator[str]:
        if self.has_our_format:
            return (unquote(name) for name in self._names())
        return (name for name, _ in datasets_in(self._file))

    def _names(self) -> list[str]:
        """In one pass. h5py asks for each name by its number, which takes ever longer."""
        names: list[bytes] = []
        self._file.id.links.iterate(names.append)
        return [name.decode() for name in names]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def dim(self) -> int:
        """The width of the first usable video, which all the others must have."""
        problem = InputError(f"{self.path} holds no videos.")
        for video_id in self:
            try:
                return self._read(video_id).shape[1]
            except InputError as error:
                problem = error
        raise problem

    @property
    def extraction(self) -> ExtractionRecord | None:
        """The backbones and settings that made the features, if the file records them."""
        return self._json(EXTRACTION_ATTRIBUTE, dict)

    @property
    def backbone_names(self) -> list[str] | None:
        """What the backbones were called. One model has many names, so never compare these."""
        return self._json(NAMES_ATTRIBUTE, list)

    def source_size(self, video_id: str) -> int | None:
        """The size in bytes of the file that a video's features were extracted from."""
        found = self._find(video_id)
        return None if found is None else h5py.Dataset(found[1]).attrs.get(SOURCE_ATTRIBUTE)

    def _json(self, attribute: str, kind: type) -> Any:
        if attribute not in self._file.attrs:
            return None
        with suppress(ValueError, TypeError, RecursionError):
            if isinstance(value := json.loads(self._file.attrs[attribute]), kind):
                return value
        raise InputError(f"{self.path}: the attribute {attribute} is damaged. Extract it again.")
