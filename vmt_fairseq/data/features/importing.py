"""Gathering users' arrays and other feature files into one feature file."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from vmt_fairseq.data.features.layouts import Rows, Videos, find_videos
from vmt_fairseq.data.features.sources import refuse_repeated
from vmt_fairseq.data.features.split_names import split_in
from vmt_fairseq.data.features.writing import Entry, write_features
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import refuse_replacing_input

logger = logging.getLogger(__name__)


def import_features(
    paths: Sequence[Path],
    out: Path,
    *,
    id_files: Sequence[Path] = (),
    splits: Sequence[str] = (),
    key: str | None = None,
    ids_key: str | None = None,
    drop_zero: bool = False,
    overwrite: bool = False,
) -> int:
    """Write the videos of all `paths` to `out`, and count them.

    The nth array that has a row for each video and no ids takes the nth of `id_files`, or is
    joined by row with the nth of `splits`, or else with the split that its name mentions.
    """
    with ExitStack() as opened:
        found: list[Videos | Rows] = []
        for path in paths:
            held = find_videos(path, key=key, ids_key=ids_key, opened=opened)
            if id_files or splits:
                _refuse_unordered(path, held)
            found += held
        sources = _name_rows(found, id_files, splits)
        files = [file for source in sources for file in source.files or [source.path]]
        refuse_replacing_input(out, [*files, *id_files])
        _refuse_mixed_kinds(sources)
        origins = [origin for source in sources for origin in source.origins]
        if not origins:
            raise InputError(f"{paths[0]} holds no videos.")
        refuse_repeated(origins)
        entries = (entry for source in sources for entry in source.read())
        with tqdm(entries, total=len(origins), unit="video", delay=1) as progress:
            return write_features(
                out,
                _without_zeros(progress) if drop_zero else progress,
                extraction=sources[0].extraction,
                names=sources[0].names,
                overwrite=overwrite,
            )


def _refuse_unordered(path: Path, held: Sequence[Videos | Rows]) -> None:
    """Options go to arrays in the order of the command line, which gives none within a source."""
    arrays = [each for each in held if isinstance(each, Rows)]
    if len(arrays) > 1:
        raise InputError(
            f"{path} holds several arrays ({name_some(arrays)}), so it is unclear which --ids or "
            "--split goes with which. Name the files one by one, or pick an array with --key."
        )


def _name_rows(
    found: Sequence[Videos | Rows], id_files: Sequence[Path], splits: Sequence[str]
) -> list[Videos]:
    arrays = [each for each in found if isinstance(each, Rows)]
    for option, values in (("--ids", id_files), ("--split", splits)):
        if values and len(values) != len(arrays):
            raise InputError(
                f"got {len(values)} {option} for {len(arrays)} array(s) with a row for each video "
                f"and no ids. Give each its own {option}, in the same order. Pick one of a file's "
                "several arrays with --key."
            )
    _refuse_swapped(arrays, [file.stem for file in id_files] or splits)
    unused_files, unused_splits = iter(id_files), iter(splits)

    def named(rows: Rows) -> Videos:
        if id_files:
            return rows.with_ids_from(next(unused_files))
        return rows.joined_by_row(next(unused_splits, None) or rows.split_by_name(arrays))

    return [named(each) if isinstance(each, Rows) else each for each in found]


def _refuse_swapped(arrays: Sequence[Rows], given: Sequence[str]) -> None:
    """A shell lists `*.npy` as test, train and val, whatever the order of the options."""
    splits = [split_in(rows.name) for rows in arrays]
    for rows, own, name in zip(arrays, splits, given, strict=False):
        named = split_in(name)
        if own and named and named != own and named in splits:
            raise InputError(
                f"{rows} would go with {name!r}, which by its name belongs to "
                f"{arrays[splits.index(named)]}. Give the arrays and their --ids or --split in the "
                "same order. If this is meant, import each array on its own."
            )


def _refuse_mixed_kinds(sources: Sequence[Videos]) -> None:
    for source in sources:
        if source.extraction != sources[0].extraction:
            raise InputError(
                "these hold different kinds of feature, so they cannot share a file:\n"
                + "\n".join(_kind(differing) for differing in (sources[0], source))
            )


def _kind(source: Videos) -> str:
    record = json.dumps(source.extraction) if source.extraction else "no record of its extraction"
    return f"  {source.path}: {record}"


def _without_zeros(entries: Iterable[Entry]) -> Iterator[Entry]:
    dropped, kept = [], 0
    for entry in entries:
        if entry.features.size and entry.features.dtype.kind in "fiu" and not entry.features.any():
            dropped.append(entry.video_id)
        else:
            kept += 1
            yield entry
    if not kept:
        raise InputError("the features of every video are all zero. Extract them again.")
    if dropped:
        logger.warning(f"left out {len(dropped):,} videos that are all zero: {name_some(dropped)}")
