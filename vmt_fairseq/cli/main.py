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
    "report",
    "prepare",
    "features",
    "filter",
    "backtranslate",
    "translate",
    "score",
    "retrieve",
    "probe",
    "average",
    "export",
)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno == logging.WARNING else "") + record.getMessage()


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
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("vmt_fairseq").setLevel(logging.INFO)
    try:
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f"vmt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("vmt: interrupted", file=sys.stderr)
        return 130
