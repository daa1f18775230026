"""`vmt features`: make and inspect feature files."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.cli import extract
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.data.features.info import FeatureFileInfo

_BAD_ENTRIES_SHOWN = 20


def add_command(commands: Any) -> None:
    parser = commands.add_parser("features", help="make and inspect feature files")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    gather = verbs.add_parser("import", help="gather arrays, or merge feature files")
    gather.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="a folder of <id>.npy, .npz or .pt files; or a .npy, .npz, .pt or HDF5 file with an "
        "array for each id, or with one array that has a row for each video",
    )
    gather.add_argument("--out", type=Path, required=True, metavar="F.h5", help="the file to write")
    row_names = gather.add_mutually_exclusive_group()
    row_names.add_argument(
        "--ids",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="the id of each row of an array, one a line with no header; once for each array",
    )
    row_names.add_argument(
        "--ids-key", metavar="NAME", help="the list of ids to take from a file of several"
    )
    row_names.add_argument(
        "--split",
        action="append",
        default=[],
        metavar="NAME",
        help="row n of an array belongs to pair n of this split, for data from `vmt prepare "
        "fairseq` without ids; once for each array (default: the split in the file's name)",
    )
    gather.add_argument("--key", metavar="NAME", help="the array to take from a file of several")
    gather.add_argument(
        "--drop-zero",
        action="store_true",
        help="leave out videos whose features are all zero, instead of refusing them",
    )
    gather.add_argument("--overwrite", action="store_true", help="replace an existing --out")
    gather.set_defaults(run=_import)

    extract.add_options(verbs.add_parser("extract", help="compute features of videos and photos"))

    info = verbs.add_parser("info", help="check a feature file, and show what it holds")
    info.add_argument("path", type=Path, metavar="F.h5")
    info.add_argument(
        "--json",
        action="store_true",
        help="print as JSON: videos, dim, segments (min, mean, max), types, backbones, "
        "extraction, and bad (each unusable id with its fault)",
    )
    info.set_defaults(run=_info)


def _import(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.features.importing import import_features

    count = import_features(
        args.sources,
        args.out,
        id_files=args.ids,
        splits=args.split,
        key=args.key,
        ids_key=args.ids_key,
        drop_zero=args.drop_zero,
        overwrite=args.overwrite,
    )
    print(f"Wrote {count:,} videos to {args.out}")


def _info(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.features.info import inspect_feature_file

    info = inspect_feature_file(args.path)
    print(json.dumps(asdict(info)) if args.json else _table(info))
    if info.bad:
        shown = list(info.bad.values())[:_BAD_ENTRIES_SHOWN]
        heading = f"{len(info.bad):,} video(s) cannot be used (--json lists them all):"
        raise InputError("\n  ".join([heading, *shown]))


def _table(info: "FeatureFileInfo") -> str:
    rows = [
        ("videos", f"{info.videos:,}"),
        ("width", info.dim),
        ("segments", f"{info.segments.min} to {info.segments.max}, mean {info.segments.mean}"),
        ("type", ", ".join(info.types)),
    ]
    rows += [("backbone", name) for name in info.backbones or []]
    for name, value in (info.extraction or {"extraction": "not recorded"}).items():
        if isinstance(value, list):
            rows += [(f"{name}[{i}]", json.dumps(item)) for i, item in enumerate(value)]
        else:
            rows.append((name, "none" if value is None else value))
    return "\n".join(f"{name:<15} {value}" for name, value in rows)
