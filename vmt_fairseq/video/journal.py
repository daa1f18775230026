"""Keeping each finished clip in a file of its own until the feature file is written.

Writing straight to HDF5 would risk all of them, because a kill can destroy a file that is open.
"""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from vmt_fairseq.data.features.store import ExtractionRecord
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.clips import Clip

FORMAT_VERSION = 1


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"

    def _path(self, clip: Clip, size: int) -> Path:
        # A hash is a valid name everywhere, also where letter case is ignored.
        key = json.dumps([clip.video_id, clip.span, size], default=str)
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"

    def load(self, clip: Clip, size: int) -> np.ndarray | None:
        """The features of `clip`, if they were made from a file of `size` bytes."""
        try:
            return np.load(self._path(clip, size), allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError):  # A power cut can leave half a file.
            return None

    def save(self, clip: Clip, size: int, features: np.ndarray) -> None:
        try:
            # The array goes through a buffer, because NumPy's own writing does not report why the
            # system refused a write.
            np.save(buffer := io.BytesIO(), features)
            (self.scratch / "clip.npy").write_bytes(buffer.getbuffer())
        except OSError as error:
            raise InputError(
                f"cannot write to {self.folder}: {error.strerror}. The finished clips are kept, "
                "and the same command carries on once there is room."
            ) from error
        os.replace(self.scratch / "clip.npy", self._path(clip, size))

    def discard(self, clips: Iterable[tuple[Clip, int]]) -> None:
        for clip, size in clips:
            self._path(clip, size).unlink(missing_ok=True)


@contextmanager
def open_journal(out: Path, record: ExtractionRecord, *, overwrite: bool) -> Iterator[Journal]:
    """Hold the journal beside `out`, and remove it afterwards unless clips remain in it."""
    folder = out.with_name(f"{out.name}.parts")
    folder.mkdir(parents=True, exist_ok=True)
    journal, settings, lock = Journal(folder), folder / "settings.json", FileLock(folder / "lock")
    content = json.dumps({"version": FORMAT_VERSION, "extraction": record}, sort_keys=True).encode()
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another process is writing {out}. Give each its own --out.") from error
    try:
        if any(folder.glob("*.npy")) and not (
            settings.exists() and settings.read_bytes() == content
        ):
            if not overwrite:
                raise InputError(
                    f"{folder} holds clips extracted with other backbones or settings. "
                    "Use the same again, choose another --out, or discard them with --overwrite."
                )
            for part in folder.glob("*.npy"):
                part.unlink()
        shutil.rmtree(journal.scratch, ignore_errors=True)
        journal.scratch.mkdir()
        (journal.scratch / settings.name).write_bytes(content)
        os.replace(journal.scratch / settings.name, settings)
        yield journal
    finally:
        shutil.rmtree(journal.scratch, ignore_errors=True)
        empty = not any(folder.glob("*.npy"))
        if empty:
            settings.unlink(missing_ok=True)
        lock.release()
        if empty:
            with suppress(OSError):
                (folder / "lock").unlink(missing_ok=True)
                folder.rmdir()
