"""Writing a feature file, with the checks that every entry must pass."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from vmt_fairseq.data.features import (
    EXTRACTION_ATTRIBUTE,
    FORMAT_VERSION,
    VERSION_ATTRIBUTE,
    as_segments,
    dataset_name,
    limit_cache,
)
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output


class Entry(NamedTuple):
    video_id: str
    features: np.ndarray
    origin: str  # Where it came from, for messages.


def write_features(
    out: Path,
    entries: Iterable[Entry],
    *,
    extraction: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> int:
    """Write `entries` to a file that appears whole or not at all, and count them."""
    first: Entry | None = None
    count = 0
    with (
        new_output(out, overwrite=overwrite) as scratch,
        # The 1.8 format indexes names, so a look-up does not read all of them.
        h5py.File(scratch, "w", libver=("v108", "v108"), locking=False) as file,
    ):
        limit_cache(file)
        file.attrs[VERSION_ATTRIBUTE] = FORMAT_VERSION
        if extraction is not None:
            file.attrs[EXTRACTION_ATTRIBUTE] = json.dumps(extraction, sort_keys=True)
        for entry in entries:
            features = as_segments(entry.features, name=entry.origin)
            first = first or entry._replace(features=features)
            if features.shape[1] != first.features.shape[1]:
                raise InputError(
                    f"{entry.origin} has width {features.shape[1]}, but {first.origin} has "
                    f"{first.features.shape[1]}. Use one kind of feature in a file."
                )
            file.create_dataset(dataset_name(entry.video_id), data=features)
            count += 1
    return count
