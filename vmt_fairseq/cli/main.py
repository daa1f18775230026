"""The entry point of `vmt`."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vmt_fairseq import __version__
from vmt_fairseq.cli.parser import Parser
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
    "caption",
    "score",
    "retrieve",
    "probe",
    "average",
    "export",
    "importing",
)
_STANDARD_OUTPUT = 1


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno == logging.WARNING else "") + record.getMessage()


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="vmt", description="Video-guided translation and reward fine-tuning for fairseq."
    )
    parser.add_argument("--version", action="version", version=f"vmt-fairseq {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        importlib.import_module(f"vmt_fairseq.cli.{name}").add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _run(argv)
        _flush_output()
        return status
    except (InputError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _output_has_no_reader():
            # `head` has all that it wants. Other programs end as quietly, and with this status.
            return 128 + signal.SIGPIPE
        print(f"vmt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("vmt: interrupted", file=sys.stderr)
        return 130
    finally:
        _drop_unwritable_output()


def _run(argv: Sequence[str] | None) -> int:
    args = build_parser().parse_args(argv)
    # At exit Python would spend half a second looking for garbage among torch's objects.
    atexit.register(gc.freeze)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("vmt_fairseq").setLevel(logging.INFO)
    with _exit_when_terminated():
        if "user_dir" in args:
            _import_user_dir(args)
        return args.run(args) or 0


def _flush_output() -> None:
    # A job that was started with its output closed has none.
    if sys.stdout is not None:
        sys.stdout.flush()


def _output_has_no_reader() -> bool:
    """A pipe to a worker can break too, and that is an error."""
    output = select.poll()
    output.register(_STANDARD_OUTPUT, select.POLLERR | select.POLLHUP)
    return bool(output.poll(0))


def _drop_unwritable_output() -> None:
    """Python would try to write it again at exit, and print a warning."""
    try:
        _flush_output()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_OUTPUT)


def _import_user_dir(args: argparse.Namespace) -> None:
    # A user's package builds on the plugin, which it gets under fairseq's commands too.
    importlib.import_module("vmt_fairseq.plugin")
    from fairseq import utils

    try:
        utils.import_user_module(args)
    except (FileNotFoundError, ImportError) as error:
        raise InputError(
            f"cannot import the package --user-dir {args.user_dir}: {error}"
        ) from error


@contextmanager
def _exit_when_terminated() -> Iterator[None]:
    """A cluster ends a job with SIGTERM, which would otherwise leave half-written output behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    command = os.getpid()

    def leave(number: int, _frame: object) -> None:
        # A forked worker must not clean up what belongs to its parent.
        (sys.exit if os.getpid() == command else os._exit)(128 + number)

    before = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
