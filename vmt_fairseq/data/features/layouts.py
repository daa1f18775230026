"""Telling which videos a file or a folder holds: one for each array, or one for each row."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vmt_fairseq.data.features.arrays import ARRAY_SUFFIXES, UNNAMED, Array, open_arrays
from vmt_fairseq.data.features.id_lists import holds_ids, may_hold_ids, own_id_list, read_id_list
from vmt_fairseq.data.features.sources import files_by_id
from vmt_fairseq.data.features.split_names import are_splits, splits_in, sure_split
from vmt_fairseq.data.features.store import ExtractionRecord, FeatureStore, refuse_too_large
from vmt_fairseq.data.features.writing import Entry, read_entries
from vmt_fairseq.data.ids import clean_id, row_id
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_lines

logger = logging.getLogger(__name__)

# Among thousands of videos, one's own id may well look like the name of a list of ids.
_MAX_ARRAYS_BESIDE_IDS = 16


@dataclass
class Videos:
    """Videos whose ids are known."""

    path: Path
    origins: list[tuple[str, str]]  # Each id, and where it is given.
    read: Callable[[], Iterator[Entry]]
    extraction: ExtractionRecord | None = None
    names: list[str] | None = None
    #: The files inside `path`, if that is a folder.
    files: Sequence[Path] = ()


@dataclass
class Rows:
    """An array with a row for each video, which still needs their ids."""

    path: Path
    key: str
    array: Array
    #: The file's other arrays that may be ids.
    lists: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.array.shape) < 2:
            raise InputError(
                f"{self} has shape {self.array.shape}; expected one row for each video."
            )
        refuse_too_large(self.array.shape[1:], name=f"a row of {self}")

    def __str__(self) -> str:
        return str(self.path) if self.key == UNNAMED else f"{self.path}: {self.key!r}"

    @property
    def name(self) -> str:
        """The array's own name if that mentions a split, or else its file's."""
        return self.key if splits_in(self.key) else self.path.stem

    def with_ids_from(self, id_file: Path) -> Videos:
        origins = []
        for number, line in enumerate(read_lines(id_file), start=1):
            place = f"{id_file}, line {number}"
            if "\t" in line.strip():
                raise InputError(f"{place} has several columns. Give one id a line.")
            if video_id := clean_id(line, place):
                origins.append((video_id, place))
        if len(origins) != self.array.shape[0]:
            raise InputError(
                f"{self} has {self.array.shape[0]:,} rows (shape {self.array.shape}), but "
                f"{id_file} has {len(origins):,} ids. Give one id a line for each row, with no "
                "header."
            )
        return self.with_ids(origins)

    def with_stored_ids(self, name: str) -> Videos:
        if name not in self.lists:
            held = name_some(list(map(repr, self.lists))) or "none"
            raise InputError(f"{self.path} has no list of ids {name!r}. Its lists: {held}.")
        place, ids = f"{self.path}: {name!r}", self.lists[name]
        count = self.array.shape[0]
        if ids.shape not in ((count,), (count, 1)):
            raise InputError(f"{self} has {count:,} rows, but {place} has shape {ids.shape}.")
        return self.with_ids(read_id_list(ids, place))

    def split_by_name(self, beside: Sequence["Rows"]) -> str:
        """The split to join by row with, where the user named neither ids nor a split."""
        count = self.array.shape[0]
        if self.lists:
            lists = [f"{name!r} ({ids.shape[0]:,})" for name, ids in self.lists.items()]
            raise InputError(
                f"{self} has {count:,} rows, and it is unclear whether their ids are among "
                f"{name_some(lists)}. Name the list with --ids-key NAME, give --ids FILE, or give "
                "--split NAME if row n belongs to pair n of that split."
            )
        split = sure_split(self.name, (other.name for other in beside))
        if split is None:
            raise InputError(
                f"{self} is one array of {count:,} rows, with no ids, and its name leaves open "
                "which split it is. Give the ids with --ids FILE, or --split NAME if row n belongs "
                "to pair n of that split. If each file holds one video, give their folder."
            )
        return split

    def joined_by_row(self, split: str) -> Videos:
        """Name the rows as `vmt prepare fairseq` names the pairs of `split`."""
        count = self.array.shape[0]
        logger.info(f"{self}: row n goes with pair n of the split {split!r}")
        return self.with_ids([(row_id(split, row + 1, count), str(self)) for row in range(count)])

    def with_ids(self, origins: list[tuple[str, str]]) -> Videos:
        def read() -> Iterator[Entry]:
            for row, item in enumerate(self.array.rows()):
                video_id, _ = origins[row]
                yield _entry(video_id, item, f"{self}: video {video_id!r} (row {row})")

        return Videos(self.path, origins, read)


def find_videos(
    path: Path, *, key: str | None, ids_key: str | None, opened: ExitStack
) -> Sequence[Videos | Rows]:
    """What `path` holds. Files stay open in `opened`.

    `key` picks one of a file's arrays, and `ids_key` the list of its rows' ids.
    """
    if not path.exists():
        raise InputError(f"there is no file or folder {path}.")
    if path.is_dir():
        return _folder(path, key, ids_key, opened)
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        with FeatureStore(path) as store:
            if store.has_our_format or store.extraction:
                origins = [(video_id, str(path)) for video_id in store]
                kind = store.extraction, store.backbone_names
                return [Videos(path, origins, lambda: read_entries(path), *kind)]
    arrays = opened.enter_context(open_arrays(path))
    few = arrays if len(arrays) <= _MAX_ARRAYS_BESIDE_IDS or key or ids_key else {}
    id_lists = [name for name, array in few.items() if name == ids_key or holds_ids(name, array)]
    others = {name: array for name, array in arrays.items() if name not in id_lists}
    if _is_one_array_of_rows(arrays) or key is not None or (id_lists and others):
        name, array = _only_array(others or arrays, key, path)
        lists = {
            other: ids
            for other, ids in arrays.items()
            if other != name and may_hold_ids(other, ids)
        }
        rows = Rows(path, name, array, lists)
        chosen = ids_key or own_id_list(name, arrays)
        return [rows.with_stored_ids(chosen) if chosen else rows]
    if ids_key is not None:
        raise InputError(f"{path} has no list of ids {ids_key!r} beside an array of features.")
    if are_splits(few):
        return [Rows(path, name, array) for name, array in arrays.items()]
    if "arr_0" in arrays:
        raise InputError(f"the arrays of {path} have no names. Save each under its video's id.")
    places = {name: f"{path}: video {name!r}" for name in arrays}
    origins = [(clean_id(name, str(path)), place) for name, place in places.items()]

    def read() -> Iterator[Entry]:
        for (video_id, place), array in zip(origins, arrays.values(), strict=True):
            yield _whole_entry(video_id, array, place)

    return [Videos(path, origins, read)]


def _folder(
    folder: Path, key: str | None, ids_key: str | None, opened: ExitStack
) -> Sequence[Videos | Rows]:
    files = files_by_id([folder], ARRAY_SUFFIXES, one_type=True)
    if are_splits(files):
        return [
            each
            for file in files.values()
            for each in find_videos(file, key=key, ids_key=ids_key, opened=opened)
        ]
    if ids_key is not None:
        raise InputError(
            f"each file of {folder} is read as one video. For --ids-key, name the files one by one."
        )

    def read() -> Iterator[Entry]:
        for video_id, file in files.items():
            with open_arrays(file) as arrays:
                yield _whole_entry(video_id, _only_array(arrays, key, file)[1], str(file))

    origins = [(video_id, str(file)) for video_id, file in files.items()]
    return [Videos(folder, origins, read, files=list(files.values()))]


def _is_one_array_of_rows(arrays: Mapping[str, Array]) -> bool:
    """A lone array of shape (dim,) or (1, segments, dim) under a name is plainly one video."""
    if len(arrays) != 1:
        return False
    ((name, array),) = arrays.items()
    return name == UNNAMED or (len(array.shape) > 1 and array.shape[0] > 1)


def _only_array(arrays: Mapping[str, Array], key: str | None, path: Path) -> tuple[str, Array]:
    if key is not None and key in arrays:
        return key, arrays[key]
    if len(arrays) == 1 and (key is None or UNNAMED in arrays):
        return next(iter(arrays.items()))
    held = name_some(list(map(repr, arrays))) or "nothing"
    raise InputError(f"{path} holds {held}. Name the array of features with --key.")


def _whole_entry(video_id: str, array: Array, origin: str) -> Entry:
    refuse_too_large(array.shape, name=origin)
    return _entry(video_id, array.read(), origin)


def _entry(video_id: str, item: np.ndarray, origin: str) -> Entry:
    """One video's array, with a convolutional map (C, H, W) turned into H*W segments."""
    if item.ndim == 4 and len(item) == 1:
        item = item[0]
    if item.ndim == 3 and len(item) > 1:
        if len(item) < max(item.shape[1:]):
            raise InputError(
                f"{origin} has shape {item.shape}, which is neither (1, segments, dim) nor a map "
                "(channels, height, width). Reshape each video to (segments, dim)."
            )
        item = item.reshape(len(item), -1).T
    return Entry(video_id, item, origin)
