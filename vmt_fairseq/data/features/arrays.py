"""The arrays in users' .npy, .npz, .pt and HDF5 files, read on demand and without unpickling."""

import io
import math
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from vmt_fairseq.data.features.hdf5 import open_for_reading
from vmt_fairseq.data.features.store import datasets_in, refuse_too_large
from vmt_fairseq.errors import InputError

TORCH_SUFFIXES = (".pt", ".pth")
ARRAY_SUFFIXES = (".npy", ".npz", *TORCH_SUFFIXES)
#: The name of the array in a file that can hold only one.
UNNAMED = ""
_MAX_HEADER_BYTES = 2**16
_BLOCK_BYTES = 2**24


class Array(ABC):
    shape: tuple[int, ...]
    holds_text = False

    @abstractmethod
    def read(self) -> np.ndarray:
        """All of it at once."""

    @abstractmethod
    def rows(self) -> Iterator[np.ndarray]:
        """Its items along the first axis, with little more than one of them in memory."""


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Array]]:
    """A file's arrays by name. They can be read for as long as the context lasts."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        yield {UNNAMED: _NumpyArray(lambda: path.open("rb"), str(path))}
    elif suffix in TORCH_SUFFIXES:
        yield _torch_arrays(path)
    elif suffix == ".npz":
        with _refusing(str(path), ".npz"):
            archive = zipfile.ZipFile(path)
        with archive:
            yield {
                name.removesuffix(".npy"): _NumpyArray(
                    partial(archive.open, name), f"{path}: {name}"
                )
                for name in archive.namelist()
            }
    else:
        with open_for_reading(path) as file:
            yield {name: _Hdf5Array(file, name, found) for name, found in datasets_in(file)}


@contextmanager
def _refusing(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy's header parser and zipfile raise a dozen types.
        raise InputError(
            f"{name} is not a whole {kind} file of numbers ({error}). "
            "Save it with numpy.save or numpy.savez; pickled objects are never read."
        ) from error


@lru_cache(maxsize=1024)
def _parse_header(header: bytes, version: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing takes longer than reading a small file, and most files of a folder share a header."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
    shape, by_column, dtype = read(io.BytesIO(header))
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(f"it has the type {dtype} and the shape {shape}")
    return shape, by_column, dtype


class _NumpyArray(Array):
    """A .npy file, on the disk or in an archive."""

    def __init__(self, opener: Callable[[], IO[bytes]], name: str) -> None:
        self._open, self._name = opener, name
        with _refusing(name, ".npy"), opener() as file:
            version, _ = np.lib.format.read_magic(file)
            length = file.read(2 if version == 1 else 4)
            header = length + file.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
            self.shape, self._by_column, self._dtype = _parse_header(header, version)
            self._start = file.tell()
        self.holds_text = self._dtype.kind in "SU"

    def _take(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        array = np.empty(shape[::-1] if self._by_column else shape, self._dtype)
        if array.size and file.readinto(array) != array.nbytes:  # type: ignore[attr-defined]
            raise EOFError("it ends too soon")
        return array.T if self._by_column else array

    def read(self) -> np.ndarray:
        with _refusing(self._name, ".npy"), self._open() as file:
            file.seek(self._start)
            return self._take(file, self.shape)

    def rows(self) -> Iterator[np.ndarray]:
        with _refusing(self._name, ".npy"), self._open() as file:
            file.seek(self._start)
            if not self._by_column:
                yield from (self._take(file, self.shape[1:]) for _ in range(self.shape[0]))
            elif isinstance(file, zipfile.ZipExtFile):
                yield from self._take(file, self.shape)
            else:  # Each row is spread over the whole file.
                yield from np.memmap(file, self._dtype, "r", self._start, self.shape, "F")


class _Hdf5Array(Array):
    """Holds no dataset open, since a file may have one for each of many videos."""

    def __init__(self, file: h5py.File, name: str, dataset: h5py.Dataset) -> None:
        self._file, self._name = file, name
        self.shape = dataset.shape or ()
        self.holds_text = h5py.check_string_dtype(dataset.dtype) is not None

    def _take(self, part: Any) -> np.ndarray:
        try:
            return np.asarray(self._file[self._name][part])
        except OSError as error:
            name = f"{self._file.filename}: {self._name!r}"
            raise InputError(f"{name} cannot be read ({error}).") from error

    def read(self) -> np.ndarray:
        return self._take(())

    def rows(self) -> Iterator[np.ndarray]:
        # A compressed chunk spans many rows, and would be unpacked again for each of them.
        row_bytes = math.prod(self.shape[1:]) * self._file[self._name].dtype.itemsize
        step = max(1, _BLOCK_BYTES // max(1, row_bytes))
        for start in range(0, self.shape[0], step):
            yield from self._take(slice(start, start + step))


class _TorchArray(Array):
    """A tensor; or a list of ids, or of tensors that may differ in length."""

    def __init__(self, content: Any, name: str) -> None:
        self._content, self._name = content, name
        # A note such as the backbone's name is no list of one-letter ids.
        if isinstance(content, Sequence) and not isinstance(content, str | bytes):
            self.holds_text = all(isinstance(item, str) for item in content)
            self.shape = (len(content), *getattr(next(iter(content), None), "shape", ()))
        else:
            self.shape = tuple(getattr(content, "shape", ()))

    def _to_numpy(self, item: Any) -> np.ndarray:
        import torch

        if isinstance(item, str | int):
            return np.asarray(item)
        if not isinstance(item, torch.Tensor):
            raise InputError(f"{self._name} holds a {type(item).__name__}; expected tensors.")
        refuse_too_large(tuple(item.shape), name=self._name)
        try:
            # NumPy has no bfloat16, and float32 holds each such number exactly.
            return (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{self._name} is not a plain tensor ({error}).") from error

    def read(self) -> np.ndarray:
        if not (self.shape and isinstance(self._content, Sequence)):
            return self._to_numpy(self._content)
        rows = list(self.rows())
        if len({row.shape for row in rows}) > 1:
            raise InputError(f"{self._name} is a list of tensors of several shapes, not one video.")
        return np.array(rows)

    def rows(self) -> Iterator[np.ndarray]:
        return (self._to_numpy(self._content[row]) for row in range(self.shape[0]))


def _torch_arrays(path: Path) -> dict[str, Array]:
    import torch

    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # A damaged file can make the unpickler raise anything.
        raise InputError(
            f"{path} is damaged, or holds other objects than tensors, which are never read. "
            "Save a tensor, or a list or a dict of tensors, with torch.save."
        ) from error
    if not isinstance(content, Mapping):
        return {UNNAMED: _TorchArray(content, str(path))}
    return {str(key): _TorchArray(value, f"{path}: {key!r}") for key, value in content.items()}
