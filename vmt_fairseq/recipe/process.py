"""A stage's running command, and its log."""

import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO

from vmt_fairseq.files import write_lines
from vmt_fairseq.recipe.plan import JSON_OUTPUT

LOG = "log.txt"
COMMAND = "command.sh"
_PR_SET_PDEATHSIG = 1
# A warning of `vmt`, or one that the plugin or a fairseq task logs under fairseq-train.
_WARNING = re.compile(r"(?:^warning: |\| WARNING \| (?:vmt_fairseq|fairseq\.tasks)\S* \| )(.*)")
_MAX_WARNINGS = 20
# An InputError, as our commands print it and as it ends the traceback of a spawned worker.
# Its message may have several lines.
_REFUSAL = re.compile(
    r"(?:\bvmt(?:-fairseq)?: error|vmt_fairseq\.errors\.InputError): (.+(?:\n.+){,11})"
)
#: A launcher such as torchrun adds a long report of its own after a worker's error.
_ENDING_BYTES = 200_000
_DEVICES = re.compile(rb"\| fairseq_cli\.train \| training on (\d+) devices")


def environment(jobs: int) -> dict[str, str]:
    """A stage's environment. Parallel stages divide the cores, since extra threads only wait."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    share = {"OMP_NUM_THREADS": str(max(1, cores // jobs))} if jobs > 1 else {}
    return {**share, **os.environ, "PYTHONUNBUFFERED": "1"}


def start(
    command: Sequence[str], stdout: IO, stderr: IO, lock: int, env: dict[str, str]
) -> subprocess.Popen:
    """Start a command that holds the run's lock and, on Linux, ends with the runner."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        env=env,
        pass_fds=[lock],
        # Not SIGKILL: a launcher has to pass the signal on to its workers.
        preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if prctl else None,
    )


def logged_warnings(folder: Path) -> list[str]:
    """The first distinct warnings in a stage's log, which nobody would read while all goes well."""
    if not (folder / LOG).is_file():
        return []
    with open(folder / LOG, encoding="utf-8", errors="replace") as log:
        warnings = dict.fromkeys(found[1] for line in log if (found := _WARNING.search(line)))
    return list(warnings)[:_MAX_WARNINGS]


def logged_gpus(log: Path, start: int = 0) -> tuple[list[int], int]:
    """The numbers of GPUs that fairseq names after the byte `start`, and where to read on."""
    numbers: list[int] = []
    with suppress(FileNotFoundError), open(log, "rb") as lines:
        lines.seek(start)
        for line in takewhile(lambda line: line.endswith(b"\n"), lines):
            start += len(line)
            numbers += map(int, _DEVICES.findall(line))
    return numbers, start


def last_lines(path: Path, count: int) -> list[str]:
    with open(path, "rb") as log:
        log.seek(max(0, path.stat().st_size - 8192))
        text = log.read().decode(errors="replace")
    return [line for line in re.split("[\r\n]", text) if line.strip()][-count:]


class StageProcess:
    def __init__(
        self, command: Sequence[str], folder: Path, lock: int, *, prints_json: bool, jobs: int
    ):
        self.log = folder / LOG
        write_lines(folder / COMMAND, [shlex.join(command)])
        result = folder / JSON_OUTPUT if prints_json else self.log
        with open(self.log, "ab") as stderr, open(result, "ab") as stdout:
            self._log_start = self._read_up_to = stderr.tell()
            self.process = start(command, stdout, stderr, lock, environment(jobs))
        self._started = time.monotonic()
        self.reported_at = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def new_gpus(self) -> list[int]:
        """The numbers of GPUs that a training has announced since the last call."""
        numbers, self._read_up_to = logged_gpus(self.log, self._read_up_to)
        return numbers

    def refusal(self) -> str | None:
        """The message of the InputError that ended this attempt, if one did."""
        with open(self.log, "rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - _ENDING_BYTES))
            found = _REFUSAL.search(log.read().decode(errors="replace"))
        return found[1] if found else None

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
