"""The latest checkpoints in a training's save folder."""

import logging
import pickle
import re
import zipfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.safe_loading import read_safely

logger = logging.getLogger(__name__)

_NUMBERED = re.compile(r"checkpoint(\d+|_\d+_\d+)\.pt")
_LAST = "checkpoint_last.pt"


class _Save(NamedTuple):
    path: Path
    updates: int
    epoch: int
    #: The updates between saves, where only those saves are numbered; otherwise 0.
    interval: int


def latest_checkpoints(folder: Path, count: int) -> list[Path]:
    """A save folder's `count` checkpoints with the most updates, oldest first."""
    if count < 1:
        raise InputError("--last must be 1 or more.")
    if not folder.is_dir():
        raise InputError(f"--last takes the --save-dir of a training, but {folder} is no folder.")
    numbered = sorted(path for path in folder.iterdir() if _NUMBERED.fullmatch(path.name))
    by_updates = {save.updates: save for save in map(_read, numbered)}
    last = _read(folder / _LAST) if (folder / _LAST).is_file() else None
    # A training's final save often has no numbered copy, and a short training has no other save.
    if last and (by_updates or last.updates < last.interval):
        by_updates.setdefault(last.updates, last)
    if not by_updates:
        raise InputError(
            f"{folder} holds no numbered checkpoints, such as checkpoint7.pt. Train without "
            "--no-epoch-checkpoints, or with --save-interval-updates."
        )
    if len(by_updates) < count:
        logger.warning(f"{folder} holds only {len(by_updates)} numbered checkpoints")
    latest = [by_updates[updates] for updates in sorted(by_updates)[-count:]]
    _refuse_skipped_saves(latest)
    return [save.path for save in latest]


def _refuse_skipped_saves(saves: list[_Save]) -> None:
    for earlier, later in pairwise(saves):
        if not later.interval or earlier.epoch == later.epoch:
            continue
        due = (earlier.updates // later.interval + 1) * later.interval
        if due < later.updates:
            raise InputError(
                f"{later.path.parent} has no checkpoint of update {due:,}, between "
                f"{earlier.path.name} and {later.path.name}: plain fairseq keeps none for a save "
                "at an epoch's end. Name the checkpoints to average, in place of --last."
            )


def _read(path: Path) -> _Save:
    try:
        # Mapped, so that the weights of a hundred checkpoints are not read for a few numbers each.
        # The format of torch before 1.6 cannot be mapped.
        state = read_safely(path, mmap=zipfile.is_zipfile(path))
        settings = (state.get("cfg") or {}).get("checkpoint") or {}
        interval = settings.get("save_interval_updates", 0)
        return _Save(
            path,
            state["optimizer_history"][-1]["num_updates"],
            state["extra_state"]["train_iterator"]["epoch"],
            interval if settings.get("no_epoch_checkpoints") else 0,
        )
    except (
        pickle.UnpicklingError,
        AttributeError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is cut short, or is not a fairseq checkpoint.") from error
