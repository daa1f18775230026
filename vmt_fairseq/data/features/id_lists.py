"""The lists of ids that a file holds beside an array with a row for each video."""

import re
from collections.abc import Mapping

from vmt_fairseq.data.features.arrays import Array
from vmt_fairseq.data.features.split_names import splits_in, words_of
from vmt_fairseq.data.features.store import refuse_too_large
from vmt_fairseq.data.ids import clean_id
from vmt_fairseq.errors import InputError

_NAME_OF_IDS = re.compile(r"(\w+[_/]|image|img|video|clip)?ids?", re.IGNORECASE)


def holds_ids(name: str, array: Array) -> bool:
    return len(array.shape) == 1 and _looks_like_ids(name, array)


def may_hold_ids(name: str, array: Array) -> bool:
    """Also true of a column of ids, and of a list of numbers under any name."""
    return len(array.shape) == 1 or (len(array.shape) > 1 and _looks_like_ids(name, array))


def own_id_list(key: str, arrays: Mapping[str, Array]) -> str | None:
    """The list that surely names the rows of the array `key`, if there is just one."""
    rows = arrays[key].shape[:1]
    rivals = [
        name
        for name, array in arrays.items()
        if name != key and len(array.shape) > 1 and array.shape[:1] == rows
    ]
    # `left_ids` belongs to `left`, even if `right` has as many rows.
    words_of_rivals = {word for name in rivals for word in words_of(name)} - words_of(key)

    def is_anothers(name: str) -> bool:
        splits = {split for each in (name, key, *rivals) for split in splits_in(each)}
        of_another_split = len(splits) > 1 and splits_in(name) != splits_in(key)
        return of_another_split or bool(words_of(name) & words_of_rivals)

    fitting = [
        name
        for name, array in arrays.items()
        if holds_ids(name, array) and array.shape == rows and not is_anothers(name)
    ]
    return fitting[0] if len(fitting) == 1 else None


def read_id_list(array: Array, name: str) -> list[tuple[str, str]]:
    """Each id, and where it is given."""
    refuse_too_large(array.shape, name=name)
    origins = []
    for row, value in enumerate(array.read().reshape(-1).tolist()):
        place = f"{name}, row {row}"
        # `clean_id` refuses what bytes that are not UTF-8 turn into.
        text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
        if not isinstance(text, str | int) or not (video_id := clean_id(str(text), place)):
            raise InputError(f"{place}: {value!r} is no id. Store text or whole numbers.")
        origins.append((video_id, place))
    return origins


def _looks_like_ids(name: str, array: Array) -> bool:
    return array.holds_text or bool(_NAME_OF_IDS.fullmatch(name))
