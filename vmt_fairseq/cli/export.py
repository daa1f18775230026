"""`vmt export`."""

import argparse
import json
from pathlib import Path
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a model folder that plain fairseq loads",
        description="Write a checkpoint, with its dictionaries and subword models, to a folder "
        "that fairseq loads safely without this package.",
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by `vmt prepare`")
    parser.add_argument("--path", type=Path, required=True, metavar="CKPT", help="one checkpoint")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.inference.exporting import export

    source, target = export(PreparedData(args.data), args.path, args.out)
    if args.json:
        print(json.dumps({"out": str(args.out), "source_lang": source, "target_lang": target}))
    else:
        print(f"{args.out} holds a model that translates {source} to {target}")
