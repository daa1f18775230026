"""Which folder a split is read from, when a task's data is a list such as `a:b:c`."""

from pathlib import Path
from typing import Any

from fairseq import utils

from vmt_fairseq import compat


def folder_of(task: Any, split: str, epoch: int) -> Path:
    """As in fairseq, each epoch trains on the next folder, and other splits use the first."""
    folders = utils.split_paths(compat.task_settings(task).data)
    training = split == compat.train_subset(task)
    return Path(folders[(epoch - 1) % len(folders) if training else 0])
