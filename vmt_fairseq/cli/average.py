"""`vmt average`."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.startup import import_fairseq


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "average",
        help="average the weights of a training's checkpoints",
        description="Write one checkpoint with the mean weights of several from the same training.",
    )
    parser.add_argument(
        "checkpoints", type=Path, nargs="+", metavar="CKPT", help="with --last, one save folder"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="CKPT")
    parser.add_argument(
        "--last", type=int, metavar="N", help="the folder's N latest checkpoints, or all if fewer"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing --out")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    paths = args.checkpoints
    if args.last is not None and len(paths) > 1:
        raise InputError("--last takes one save folder, not a list of checkpoints.")
    if args.last is None and paths[0].is_dir():
        raise InputError(f"{paths[0]} is a folder. Add --last N, or name the checkpoints.")

    import_fairseq()
    from vmt_fairseq.conversion.averaging import average
    from vmt_fairseq.conversion.save_folder import latest_checkpoints

    if args.last is not None:
        paths = latest_checkpoints(paths[0], args.last)
    average(paths, args.out, overwrite=args.overwrite)
    names = [str(path) for path in paths]
    if args.json:
        print(json.dumps({"out": str(args.out), "checkpoints": names}))
    else:
        print(f"{args.out} is the mean of {', '.join(names)}")
