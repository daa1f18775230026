"""Safe loading of fairseq checkpoints, and the fingerprint of their dictionaries."""

import hashlib
import pickle
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.data import Dictionary

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.safe_loading import with_safe_reading

FORMAT_VERSION = 1
#: Our entry in a checkpoint's `task_state`. It holds plain values only, so that fairseq
#: loads the checkpoint without this package.
STATE_KEY = "vmt"


def load_checkpoint(path: str | Path, *, lazily: bool = False) -> dict[str, Any]:
    """A checkpoint's contents, on the CPU. No code in the file runs.

    `lazily` memory-maps the tensors instead of reading them, which is quicker when only the
    settings are needed.
    """
    if not Path(path).is_file():
        raise InputError(f"there is no checkpoint {path}.")
    try:
        state = with_safe_reading(checkpoint_utils.load_checkpoint_to_cpu, str(path), lazily=lazily)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a checkpoint, or holds objects that cannot be loaded safely."
        ) from error
    except (RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError) as error:
        _name_unknown_component(path, error)
        raise InputError(f"{path} is cut short, or is not a fairseq checkpoint.") from error
    if state.get("cfg") is None or "model" not in state:
        raise InputError(f"{path} is not a fairseq checkpoint: it lacks settings or weights.")
    return state


def _name_unknown_component(path: str | Path, error: Exception) -> None:
    """Name the cause if an old checkpoint uses a task or model that fairseq does not know."""
    frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, KeyError) and frames[-1] == "convert_namespace_to_omegaconf":
        raise InputError(
            f"{path} was trained with {error}, which fairseq does not know. "
            "Give its package with --user-dir."
        ) from error


def our_state(task_state: Mapping[str, Any] | None) -> dict[str, Any]:
    """What this package stored in a checkpoint's `task_state`; empty for a stock one."""
    stored = (task_state or {}).get(STATE_KEY, {})
    if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(
            f"the checkpoint has format {stored['format_version']}. Upgrade vmt-fairseq."
        )
    return stored


def store_in_checkpoints(task: Any, **values: Any) -> None:
    """Have every checkpoint that is saved under `task` carry `values`."""
    stored = {**our_state(task.state_dict()), **values, "format_version": FORMAT_VERSION}
    task.state.merge_state_dict({STATE_KEY: stored})


def fingerprints(source: Dictionary | None, target: Dictionary | None) -> dict[str, str]:
    """A digest of each side's symbols, in order. Counts do not matter."""
    return {
        side: hashlib.sha256("\n".join(dictionary.symbols).encode()).hexdigest()
        for side, dictionary in (("source", source), ("target", target))
        if dictionary is not None
    }


def check_dictionaries(
    task_state: Mapping[str, Any] | None, expected: Mapping[str, str], *, name: str
) -> None:
    """Refuse a checkpoint whose fingerprints differ from `expected`. A stock one has none."""
    for side, digest in our_state(task_state).get("dictionaries", {}).items():
        if expected.get(side, digest) != digest:
            raise InputError(
                f"{name} was trained with another {side} dictionary, and would give nonsense. "
                "Use the data that it was trained on, or prepare new data with "
                "`vmt prepare --like THAT_DATA`."
            )
