"""The entry point of `vmt`."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from vmt_fairseq import __version__
from vmt_fairseq.errors import InputError

COMMANDS = (
    "demo",
    "run",
    "prepare",
    "features",
    "filter",
    "backtranslate",
    "translate",
    "score",
    "retrieve",
    "average",
    "export",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vmt", description="Video-guided translation and reward fine-tuning for fairseq."
    )
    parser.add_argument("--version", action="version", version=f"vmt-fairseq {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"vmt_fairseq.cli.{name}").add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("vmt_fairseq").setLevel(logging.INFO)
    try:
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f"vmt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("vmt: interrupted", file=sys.stderr)
        return 130
