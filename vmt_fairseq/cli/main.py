"""The entry point of `vmt`."""

import argparse
import importlib
import logging
import pkgutil
import sys
from collections.abc import Sequence

from vmt_fairseq import __version__, cli
from vmt_fairseq.errors import InputError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vmt", description="Video-guided translation and reward fine-tuning for fairseq."
    )
    parser.add_argument("--version", action="version", version=f"vmt-fairseq {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(cli.__path__):
        module = importlib.import_module(f"{cli.__name__}.{found.name}")
        if hasattr(module, "add_command"):
            module.add_command(commands)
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
