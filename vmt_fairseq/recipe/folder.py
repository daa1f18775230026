"""A run's folder: its lock, and the records that say what each stage was made from."""

import fcntl
import glob
import hashlib
import json
import os
import platform
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vmt_fairseq import __version__
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import file_digest, read_text
from vmt_fairseq.recipe.stage import HERE, File, Stage

FORMAT_VERSION = 1
RESULTS = "results.json"
REPORT = "report.html"
RECORD = "stage.json"
#: The runner's own files. A folder that has this one is a run's.
PRIVATE = ".vmt-run"
#: In `PRIVATE`: the latest plan that changed the folder, and how far it got.
PROGRESS = "progress.json"
_DISTRIBUTIONS = ("torch", "fairseq", "fairseq-fixed", "sacrebleu")
#: The data loaders of a killed stage take five seconds to notice, and hold the lock meanwhile.
LOCK_WAIT_SECONDS = 8.0
#: A file as young as this could change again within the same tick of its disk's clock.
_SETTLED_NANOSECONDS = 2 * 10**9


def files_at(path: Path) -> list[Path]:
    """A file, the files under a folder, or those of a prefix such as `train` for `train.en`."""
    if not path.exists():
        return sorted(file for file in path.parent.glob(f"{glob.escape(path.name)}.*"))
    if not path.is_dir():
        return [path]
    found, visited = [], set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if name[0] != "." and os.path.realpath(f"{folder}/{name}") not in visited
        ]
        found += [Path(folder, name) for name in sorted(names) if name[0] != "."]
    return [file for file in found if file.is_file()]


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
    """Whether a run or one of its stages is alive. A run that starts meanwhile just waits."""
    try:
        with open(path / PRIVATE / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def changed_files(run: Path, path: Path) -> list[Path]:
    """The files at `path` that no longer hold what the run last read in them."""
    known = read_record(run / PRIVATE / "digests.json").get("files", {})
    read = [(file, *known[str(file)]) for file in files_at(path) if str(file) in known]
    return [
        file
        for file, stamp, digest in read
        if stamp != _stamp(file.stat()) and digest != file_digest(file)
    ]


class RunFolder:
    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        self.lock = lock
        self._private = path / PRIVATE
        self._scratch = self._private / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        self._digests = read_record(self._private / "digests.json").get("files", {})

    def fingerprint(self, stage: Stage) -> str:
        """A digest of the command, with the content of each file in place of its path."""

        def content(file: File) -> str:
            return file.path if file.maker == HERE else self._digest(file.locate(self.path))

        command = json.dumps([word.spell(content) for word in stage.words])
        return hashlib.sha256(command.encode()).hexdigest()

    def is_finished(self, stage: Stage, fingerprint: str) -> bool:
        record = read_record(self.path / stage.name / RECORD)
        return record.get("fingerprint") == fingerprint and record["finished"]

    def recover(self, stage: Stage, fingerprint: str) -> None:
        """Put any earlier work with this fingerprint in the stage's folder.

        Work from other settings is moved aside, so a forgotten override costs no training.
        """
        folder = self.path / stage.name
        record = read_record(folder / RECORD)
        if record and record["fingerprint"] != fingerprint:
            aside = self._superseded(stage, record["fingerprint"])
            aside.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(aside)
        if not folder.exists() and (earlier := self._superseded(stage, fingerprint)).exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            earlier.rename(folder)

    def begin(self, stage: Stage, fingerprint: str) -> bool:
        """Get a recovered stage's folder ready, and say if its training carries on."""
        folder = self.path / stage.name
        record = read_record(folder / RECORD)
        if stage.trains and (folder / "checkpoint_last.pt").exists() and not record["finished"]:
            if (versions := _versions()) not in record.setdefault("versions", []):
                record["versions"].append(versions)
                self._write(folder / RECORD, **record)
            return True
        if record:
            folder.rename(self._scratch / "old")
            shutil.rmtree(self._scratch / "old")
        fresh = self._scratch / "new"
        fresh.mkdir()
        self._write(fresh / RECORD, fingerprint=fingerprint, finished=False, versions=[_versions()])
        folder.parent.mkdir(parents=True, exist_ok=True)
        fresh.rename(folder)
        return False

    def finish(self, stage: Stage, seconds: float) -> None:
        folder = self.path / stage.name
        # After a power cut, the record must not be on the disk without the outputs.
        for file in files_at(folder):
            with open(file, "rb") as opened:
                os.fsync(opened.fileno())
        ending = {"finished": True, "seconds": round(seconds, 1), "vmt_version": __version__}
        self._write(folder / RECORD, **read_record(folder / RECORD) | ending)

    def record_progress(self, **fields: Any) -> None:
        self._write(self._private / PROGRESS, folder=str(self.path), **fields)

    def check_ownership(self, stages: Sequence[Stage], outputs: Sequence[str]) -> None:
        for stage in stages:
            folder = self.path / stage.name
            if folder.exists() and not (folder / RECORD).is_file():
                if folder.is_file() or any(folder.iterdir()):
                    raise InputError(f"{folder} is in the way of a stage. Move it elsewhere.")
                folder.rmdir()
        for name in set(outputs) - set(self.published):
            if (self.path / name).exists():
                raise InputError(f"{self.path / name} is in the way of an output. Move it.")

    @property
    def published(self) -> list[str]:
        return read_record(self._private / "outputs.json").get("names", [])

    def withdraw_results(self) -> None:
        """Leave no results or outputs that could pass for those of the present settings."""
        for name in [RESULTS, REPORT, *self.published]:
            (self.path / name).unlink(missing_ok=True)
        (self._private / "outputs.json").unlink(missing_ok=True)

    def publish(self, results: dict[str, Any], outputs: dict[str, Path]) -> None:
        self._write(self._private / "outputs.json", names=list(outputs))
        for name, source in outputs.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            os.replace(shutil.copy2(source, self._scratch / "output"), self.path / name)
        self._write(self.path / RESULTS, **results)

    def _superseded(self, stage: Stage, fingerprint: str) -> Path:
        return self.path / "superseded" / f"{stage.name}-{fingerprint[:16]}"

    def _digest(self, path: Path) -> str:
        whole, learnt = hashlib.sha256(), False
        for file in tqdm(files_at(path), f"reading {path.name}", unit="file", delay=5, leave=False):
            status = file.stat()
            stamp = _stamp(status)
            known_stamp, digest = self._digests.get(str(file), (None, None))
            if known_stamp != stamp:
                settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
                digest = file_digest(file)
                if settled:
                    self._digests[str(file)], learnt = (stamp, digest), True
            whole.update(os.fsencode(f"{str(file).removeprefix(str(path))}\0{digest}"))
        if learnt:
            self._write(self._private / "digests.json", files=self._digests)
        return whole.hexdigest()

    def _write(self, path: Path, **fields: Any) -> None:
        with open(self._scratch / "record", "w", encoding="utf-8") as file:
            json.dump({"format_version": FORMAT_VERSION, **fields}, file, indent=2)
            file.write("\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _versions() -> dict[str, str]:
    versions = {"vmt-fairseq": __version__, "Python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def read_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        record = json.loads(read_text(path))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has format {record['format_version']}. Upgrade vmt-fairseq.")
    except (ValueError, KeyError, TypeError) as error:
        redone = path if path.name in (RESULTS, PROGRESS) else path.parent
        raise InputError(f"{path} is damaged. Remove {redone} to redo its work.") from error
    return record
