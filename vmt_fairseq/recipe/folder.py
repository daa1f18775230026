"""A run's folder: its lock, and keeping each stage's work apart from that of other settings."""

import fcntl
import functools
import glob
import itertools
import json
import os
import platform
import re
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from vmt_fairseq import __version__
from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.lengthening import can_lengthen, max_update, shortened
from vmt_fairseq.recipe.records import (
    DIGESTS,
    FORMAT_VERSION,
    OUTPUTS,
    PRIVATE,
    PROGRESS,
    PROGRESS_VERSION,
    RECORD,
    REPORT,
    RESULTS,
    Progress,
    RewardSettings,
    StageRecord,
    read_fields,
)
from vmt_fairseq.recipe.results import Results
from vmt_fairseq.recipe.stage import VARIANT, Stage
from vmt_fairseq.recipe.stored import read_stage, stage_as_run, unchanged_since_it_began
from vmt_fairseq.recipe.watching import Identity, Watcher, absent_paths, files_at, watched_places

LAST_CHECKPOINT = "checkpoint_last.pt"
_DISTRIBUTIONS = ("torch", "fairseq", "fairseq-fixed", "sacrebleu")
#: The data loaders of a killed stage take five seconds to notice, and hold the lock meanwhile.
LOCK_WAIT_SECONDS = 8.0


@contextmanager
def claim(path: Path) -> Iterator["RunFolder"]:
    """Lock a run's folder. Stages inherit the lock, so it lasts while any of them lives."""
    if path.exists() and not (path / PRIVATE).is_dir() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} holds other things than a run. Choose a new or empty folder.")
    (path / PRIVATE).mkdir(parents=True, exist_ok=True)
    with open(path / PRIVATE / "lock", "a+") as lock:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    lock.seek(0)
                    raise InputError(
                        f"{path} is in use by another run ({lock.read()}), or by a stage that "
                        "outlived it. Wait for it, end it, or choose another folder."
                    ) from None
                time.sleep(0.1)
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()}")
        lock.flush()
        yield RunFolder(path, lock.fileno())


def is_locked(path: Path) -> bool:
    """Whether a run or one of its stages is alive. Asking only delays a run that is starting."""
    try:
        with open(path / PRIVATE / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def published_outputs(path: Path) -> list[str]:
    """The submissions and named outputs of the last run, which the next one removes."""
    return read_fields(path / OUTPUTS).get("names", [])


class RunFolder:
    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        self.lock = lock
        self._scratch = path / PRIVATE / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        self.watcher = Watcher(path, lambda fields: self._write(path / DIGESTS, fields))

    def is_finished(self, stage: Stage, identity: Identity) -> bool:
        record = self._matching(self.path / stage.name, stage, identity)
        return record is not None and record.finished

    def recover(self, stage: Stage, identity: Identity) -> None:
        """Put any earlier work with this identity in the stage's folder.

        Work from other settings is moved aside, so a forgotten override costs no training.
        """
        folder, aside = self.path / stage.name, self.path / "superseded" / stage.name
        if self._matching(folder, stage, identity):
            return
        if record := read_stage(folder):
            self._set_aside(stage, record.fingerprint[:16])
        for earlier in sorted(glob.glob(glob.escape(f"{aside}-{identity.fingerprint[:16]}") + "*")):
            if self._matching(Path(earlier), stage, identity):
                folder.parent.mkdir(parents=True, exist_ok=True)
                Path(earlier).rename(folder)
                return

    def _set_aside(self, stage: Stage, label: str) -> None:
        first = self.path / "superseded" / f"{stage.name}-{label}"
        first.parent.mkdir(parents=True, exist_ok=True)
        names = itertools.chain([str(first)], (f"{first}.{n}" for n in itertools.count(2)))
        (self.path / stage.name).rename(next(name for name in names if not os.path.exists(name)))

    def holds_training(self, stage: Stage) -> bool:
        """Whether fairseq has saved a training here, even if a user's own script started it."""
        return stage.program != "vmt" and (self.path / stage.name / LAST_CHECKPOINT).exists()

    def inherit(self, stage: Stage, identity: Identity, wanted: Sequence[str]) -> Path | None:
        """Copy earlier work to a training that has no folder yet, and return where it came from.

        The work is the same training under another name, as in a sweep, or else the longest one
        that differs only by a lower --max-update. `wanted` are the files that the plan reads in
        the training's folder.
        """
        folder, target = self.path / stage.name, max_update(stage)
        if not stage.trains or folder.exists():
            return None
        family = glob.escape(re.split(rf"{VARIANT}|\.seed\d+$", stage.name)[0])
        earlier = {
            path: max_update(stage_as_run(path, path.name, str(self.path)))
            for place in (self.path, self.path / "superseded")
            for path in sorted(place.glob(f"{family}*"))
        }
        for path, updates in sorted(earlier.items(), key=lambda item: -item[1]):
            if updates == target and all(files_at(Path(f"{path}{file}")) for file in wanted):
                record = self._matching(path, stage, identity)
            elif 0 < updates < target and can_lengthen(stage) and (path / LAST_CHECKPOINT).exists():
                shorter = shortened(stage, updates)
                record = self._matching(path, shorter, self.watcher.identify(shorter))
            else:
                continue
            # An unfinished training outside superseded/ may be running at this moment.
            if record and (record.finished or (updates < target and path.parent != self.path)):
                copied = Path(shutil.copytree(path, self._scratch / "copy"))
                _flush(copied)
                record.fingerprint, record.finished = identity.fingerprint, updates == target
                self._write(copied / RECORD, asdict(record))
                copied.rename(folder)
                return path
        return None

    def _matching(self, folder: Path, stage: Stage, identity: Identity) -> StageRecord | None:
        """The record in `folder`, if that holds work with this identity."""
        if (record := read_stage(folder)) is None:
            return None
        if record.watched is None:
            places = watched_places(stage, self.path).values()
            files = [file for place in places for file in place.files]
            same = record.fingerprint in (
                identity.fingerprint,
                self.watcher.fingerprint_with_python_caches(stage),
            )
            if not same or not unchanged_since_it_began(folder, files):
                return None
            record.fingerprint, record.watched = identity.fingerprint, identity.watched
            self._write(folder / RECORD, asdict(record))
        # The record lacks the paths that the stage itself has created, and they do not count.
        unchanged = record.watched.items() <= (identity.watched | identity.absent).items()
        return record if record.fingerprint == identity.fingerprint and unchanged else None

    def begin(self, stage: Stage, identity: Identity, rewards: RewardSettings | None) -> bool:
        """Prepare a stage's folder after `recover`. Return whether the stage resumes its work."""
        folder = self.path / stage.name
        record = read_stage(folder)
        resumable = self.holds_training(stage) or stage.vmt_command == "features extract"
        if record and resumable and not record.finished:
            if _versions() not in record.versions:
                self._amend(stage, versions=[*record.versions, _versions()])
            return True
        if record and record.finished:
            # One of its files is missing, perhaps by a mistyped name, so the others are kept.
            self._set_aside(stage, "incomplete")
        elif record:
            folder.rename(self._scratch / "old")
            shutil.rmtree(self._scratch / "old")
        fresh = self._scratch / "new"
        fresh.mkdir()
        record = StageRecord(
            identity.fingerprint, identity.watched, versions=[_versions()], rewards=rewards
        )
        self._write(fresh / RECORD, asdict(record))
        folder.parent.mkdir(parents=True, exist_ok=True)
        fresh.rename(folder)
        return False

    def finish(self, stage: Stage, seconds: float) -> None:
        _flush(self.path / stage.name)
        if record := read_stage(self.path / stage.name):
            record.watched = absent_paths(stage, self.path) | (record.watched or {})
            record.finished, record.seconds = True, round(seconds, 1)
            record.vmt_version = __version__
            self._write(self.path / stage.name / RECORD, asdict(record))

    def spoil(self, stage: Stage) -> None:
        """Keep a stage's work from ever being resumed or reused. The next run moves it aside."""
        self._amend(stage, fingerprint="spoilt")

    def gpus(self, running: Sequence[str] = ()) -> dict[str, list[int]]:
        """The numbers of GPUs of each training that is `running`, finished or resumable."""
        return {
            folder.name: record.gpus
            for folder in sorted(path.parent for path in self.path.glob(f"*/{RECORD}"))
            if (record := read_stage(folder)) and record.gpus
            if record.finished or folder.name in running or (folder / LAST_CHECKPOINT).exists()
        }

    def record_gpus(self, stage: Stage, gpus: int) -> None:
        self._amend(stage, gpus=sorted({gpus, *self.gpus([stage.name]).get(stage.name, [])}))

    def record_progress(self, progress: Progress) -> None:
        self._write(self.path / PROGRESS, {"format_version": PROGRESS_VERSION, **asdict(progress)})

    def check_ownership(self, stages: Sequence[Stage], outputs: Sequence[str]) -> None:
        for stage in stages:
            folder = self.path / stage.name
            if folder.exists() and not (folder / RECORD).is_file():
                if folder.is_file() or any(folder.iterdir()):
                    raise InputError(f"{folder} is in the way of a stage. Move it elsewhere.")
                folder.rmdir()
        for name in set(outputs) - set(published_outputs(self.path)):
            if (self.path / name).exists():
                raise InputError(f"{self.path / name} is in the way of an output. Move it.")

    def withdraw_results(self) -> None:
        """Remove the last run's results and outputs, which could be mistaken for the new ones."""
        for name in [RESULTS, REPORT, *published_outputs(self.path), OUTPUTS]:
            (self.path / name).unlink(missing_ok=True)

    def publish(self, results: Results, outputs: dict[str, Path]) -> None:
        self._write(self.path / OUTPUTS, {"names": list(outputs)})
        for name, source in outputs.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            os.replace(shutil.copy2(source, self._scratch / "output"), self.path / name)
        self._write(self.path / RESULTS, results.as_json())

    def _amend(self, stage: Stage, **changes: Any) -> None:
        if record := read_stage(self.path / stage.name):
            self._write(self.path / stage.name / RECORD, asdict(record) | changes)

    def _write(self, path: Path, fields: dict[str, Any]) -> None:
        with open(self._scratch / "record", "w", encoding="utf-8") as file:
            json.dump({"format_version": FORMAT_VERSION, **fields}, file, indent=2)
            file.write("\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def _flush(folder: Path) -> None:
    """After a power cut, a stage's record must not be on the disk without its outputs."""
    for file in files_at(folder):
        with open(file, "rb") as opened:
            os.fsync(opened.fileno())


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"vmt-fairseq": __version__, "Python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
