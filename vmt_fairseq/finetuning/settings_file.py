"""Keeping a second call from resuming a run that had another objective.

fairseq would resume the old checkpoint under the new settings and, if that run had finished, return
its model unchanged.
"""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import file_digest, read_text, write_lines

SETTINGS_FILE = "finetune.json"
_FORMAT_VERSION = 1
#: These change how long a run is, where it runs or what it shows, but not what it learns.
_MAY_DIFFER = re.compile(
    r"max_(update|epoch)|patience|stop_time_hours|cpu|num_workers|no_cuda_graphs|user_dir"
    r"|allow_runaway|(log|keep|distributed|tensorboard|wandb|skip)_.*|(save|validate)_interval.*"
)


def check_and_store_settings(
    folder: Path,
    data: Path,
    options: Mapping[str, Any],
    weights: Mapping[str, float],
    functions: Mapping[str, Callable[..., Any]],
) -> None:
    settings = {
        name: str(x)
        for name, x in options.items()
        if not (x is None or _MAY_DIFFER.fullmatch(name))
    }
    settings |= {f"the weight of {name}": str(weight) for name, weight in weights.items()}
    settings |= {f"the code of {name}": _source(each) for name, each in functions.items()}
    pairs = (path for split in ("train", "valid") for path in sorted(data.glob(f"{split}*.bin")))
    settings["data"] = " ".join(map(file_digest, pairs))
    path = folder / SETTINGS_FILE
    if path.is_file() and any(folder.glob("checkpoint*.pt")):
        stored = json.loads(read_text(path))
        if stored["format_version"] > _FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade vmt-fairseq.")
        before = stored["settings"]
        if changed := sorted(x for x in {*before, *settings} if before.get(x) != settings.get(x)):
            raise InputError(
                f"{folder} holds a fine-tuning that differs in {', '.join(changed)}. "
                "Give a new out=, or delete that folder to start again."
            )
    folder.mkdir(parents=True, exist_ok=True)
    record = {"format_version": _FORMAT_VERSION, "settings": settings}
    write_lines(path, [json.dumps(record, indent=2)])


def _source(function: Callable[..., Any]) -> str:
    """A reward's code, to notice an edit. Globals and closures that it reads are not covered."""
    if isinstance(function, partial):
        given = [*enumerate(function.args), *sorted(function.keywords.items())]
        # Other objects print their address, which differs from one process to the next.
        plain = [(name, x) for name, x in given if isinstance(x, str | int | float)]
        return f"{_source(function.func)} {plain}"
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        return _source(type(function))
    # For a lambda, `getsource` gives the whole lines that hold it. Those may also hold options that
    # are allowed to change, such as `max_update`.
    if getattr(function, "__name__", None) != "<lambda>":
        with suppress(OSError, TypeError):
            return inspect.getsource(function)
    code = getattr(function, "__code__", None)
    return _names_and_constants(code) if code else "unknown"


def _names_and_constants(code: CodeType) -> str:
    constants = (_names_and_constants(x) if inspect.iscode(x) else x for x in code.co_consts)
    return repr([code.co_code.hex(), *code.co_names, *constants])
