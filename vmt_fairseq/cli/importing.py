"""`vmt import`."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.inference.startup import import_fairseq


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "import",
        help="turn a Hugging Face M2M-100, NLLB or BART into a fairseq model",
        description="Write a pretrained M2M-100, NLLB or BART to a folder like an export, for "
        "one language pair. It then translates, reranks and fine-tunes like any other model.",
    )
    parser.add_argument("model", metavar="MODEL", help="a hub name, or a saved model's folder")
    for side in ("source", "target"):
        parser.add_argument(
            f"-{side[0]}", f"--{side}-lang", required=True, metavar="LANG", help="as in your data"
        )
        parser.add_argument(
            f"--{side}-tag",
            metavar="CODE",
            help=f"the model's code for the {side} language, such as pol_Latn, where it is unclear",
        )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import_fairseq()
    from vmt_fairseq.conversion.importing import import_model

    source, target = args.source_lang, args.target_lang
    codes = import_model(
        args.model,
        (source, target),
        args.out,
        source_tag=args.source_tag,
        target_tag=args.target_tag,
    )
    if args.json:
        langs = {"source_lang": source, "target_lang": target}
        tags = {"source_tag": codes[0], "target_tag": codes[1]}
        print(json.dumps({"out": str(args.out), **langs, **tags}))
    else:
        direction = f"{codes[0] or source} to {codes[1] or target}"
        print(f"{args.out} holds a model that translates {direction}")
