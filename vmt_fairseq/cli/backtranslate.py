"""`vmt backtranslate`."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import add_decoding_options, search_from
from vmt_fairseq.inference.startup import import_fairseq


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "backtranslate",
        help="add synthetic training pairs made by a reverse model",
        description="Translate every target-language training caption with a reverse model "
        "(--path), and write the data again with those pairs added.",
    )
    add_decoding_options(parser, new_text=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DATA2", help="a new folder")
    parser.add_argument("--tag", action="store_true", help="start each synthetic source with <BT>")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print the counts as JSON: real and synthetic pairs, captions left out as "
        "held_out or empty, and earlier synthetic pairs that were replaced",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.prepared import PreparedData

    data, search = PreparedData(args.data), search_from(args)

    import_fairseq()
    from vmt_fairseq.decoding.cpu import tune_for_cpu
    from vmt_fairseq.inference.backtranslation import backtranslate

    tune_for_cpu()
    counts = backtranslate(
        data,
        args.path,
        args.out,
        search,
        tag=args.tag,
        cpu=args.cpu,
        check_chance=not args.skip_chance_check,
    )
    if args.json:
        print(json.dumps({"out": str(args.out), **counts}))
    else:
        print(
            f"{args.out} has {counts['real']:,} real and {counts['synthetic']:,} synthetic "
            f"training pairs. Left out: {counts['held_out']:,} captions of held-out videos and "
            f"{counts['empty']:,} empty translations."
        )
