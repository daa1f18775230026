"""`vmt export`."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import add_chance_option
from vmt_fairseq.inference.startup import import_fairseq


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
    add_chance_option(parser)
    parser.add_argument(
        "--json", action="store_true", help="print out, source_lang and target_lang"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import_fairseq()
    from vmt_fairseq.conversion.exporting import export
    from vmt_fairseq.data.prepared import PreparedData

    source, target = export(
        PreparedData(args.data), args.path, args.out, check_chance=not args.skip_chance_check
    )
    if args.json:
        print(json.dumps({"out": str(args.out), "source_lang": source, "target_lang": target}))
    else:
        print(f"{args.out} holds a model that translates {source} to {target}")
