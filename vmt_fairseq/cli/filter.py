"""`vmt filter`: keep the training pairs whose words align best."""

import argparse
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError


def add_command(commands: Any) -> None:
    parser = commands.add_parser("filter", help="keep the training pairs whose words align best")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by `vmt prepare`")
    parser.add_argument(
        "--keep",
        type=_keep,
        required=True,
        metavar="N|SHARE",
        help="how many pairs to keep: a number (100000) or a share (0.8; 1.0 for all)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DATA2", help="a new folder")
    parser.add_argument(
        "--alignments",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="rank by the share of tokens that another aligner has linked. A file has a line for "
        "each training pair, where 3-4 links source token 3 to target token 4, counted from 0. "
        "With several files, only the links that they share count",
    )
    parser.add_argument(
        "--aligned-text",
        type=Path,
        metavar="FILE",
        help="that aligner's input, as `source ||| target` (default: the training text's words, "
        "or its characters in Chinese)",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print pairs, kept, dropped and lowest_kept_score as JSON",
    )
    parser.set_defaults(run=_run)


def _keep(value: str) -> int | float:
    if re.fullmatch(r"\d*\.\d+", value) and 0 < float(value) <= 1:
        return float(value)
    # A bare 1 could mean one pair or all of them.
    if value.isdecimal() and int(value) > 1:
        return int(value)
    raise argparse.ArgumentTypeError(
        f"{value!r} is neither a number of pairs above 1 (100000) nor a share up to 1.0 (0.8)"
    )


def _run(args: argparse.Namespace) -> None:
    if args.aligned_text and not args.alignments:
        raise InputError("--aligned-text goes with --alignments. Give both, or neither.")
    from vmt_fairseq.data.corpora.filtering import DROPPED, filter_data

    result = filter_data(
        args.data, args.out, args.keep, alignments=args.alignments, aligned_text=args.aligned_text
    )
    if args.json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        print(
            f"kept {result.kept:,} of {result.pairs:,} training pairs, down to a score of "
            f"{result.lowest_kept_score:.3f}; the others are in {args.out / DROPPED}"
        )
