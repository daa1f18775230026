"""`vmt export`."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import add_chance_option, add_language_options
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.startup import import_fairseq


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a model folder for plain fairseq or for CTranslate2",
        description="Write a checkpoint, with its dictionaries and subword models, to a folder "
        "that fairseq loads safely without this package, or that CTranslate2 runs. "
        "`vmt translate` takes both.",
    )
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a prepared, exported or imported folder, or that of a downloaded model",
    )
    parser.add_argument("--path", type=Path, required=True, metavar="CKPT", help="one checkpoint")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--format",
        choices=("fairseq", "ctranslate2"),
        default="fairseq",
        help="what will run the model (default: fairseq)",
    )
    parser.add_argument(
        "--quantization", choices=("int8",), help="for CTranslate2, store and compute in 8 bits"
    )
    add_language_options(parser)
    add_chance_option(parser)
    parser.add_argument(
        "--json", action="store_true", help="print out, source_lang and target_lang"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if args.quantization and args.format != "ctranslate2":
        raise InputError("--quantization goes with --format ctranslate2.")

    import_fairseq()
    from vmt_fairseq.conversion.exporting import export
    from vmt_fairseq.inference.loading import open_data

    langs = args.source_lang, args.target_lang
    source, target = export(
        open_data(args.data, args.path, langs),
        args.path,
        args.out,
        langs=langs,
        format=args.format,
        quantization=args.quantization,
        check_chance=not args.skip_chance_check,
    )
    if args.json:
        print(json.dumps({"out": str(args.out), "source_lang": source, "target_lang": target}))
    else:
        print(f"{args.out} holds a model that translates {source} to {target}")
