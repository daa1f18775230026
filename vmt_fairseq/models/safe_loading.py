"""Reading a checkpoint from any version of fairseq, without running any code that it holds."""

import ast
import itertools
import pickle
import re
import threading
import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from unittest import mock

import torch
from fairseq import checkpoint_utils
from torch import serialization

from vmt_fairseq import compat

#: A real configuration has about 1,000 settings, and nests four deep.
MAX_SETTINGS = 1_000_000
MAX_DEPTH = 32

# fairseq saved its meters up to 0.9, and omegaconf's objects for a while after 0.10.
_OLD_CLASSES = {
    "fairseq.meters": "AverageMeter TimeMeter StopwatchMeter",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.base": "Metadata ContainerMetadata UnionNode",
    "omegaconf.nodes": "AnyNode StringNode IntegerNode FloatNode BooleanNode EnumNode",
    "typing": "Any Dict List Tuple Union Optional",
    "builtins": "dict list tuple int float bool str type",
    "_operator": "getitem",
}
_CONFIG_CLASS = re.compile(r"(vmt_)?fairseq\.[\w.]+Config")
_REFERENCE = re.compile(r"\$\{(\w+(?:\.\w+)*)\}")
_NOT_PYTHON = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)
# Loading changes state that all threads share, and then restores it: torch's list of safe classes,
# the reader that fairseq calls and, in fairseq's own code, a function of an older omegaconf.
_LOADING = threading.RLock()


class _StandIn:
    """Takes the place of an old class. It keeps the saved attributes, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass


class _TorchWithReader:
    """torch as fairseq's loader sees it. The rest of the program keeps the real `torch.load`."""

    def __init__(self, read: Callable[..., Any]) -> None:
        self.load = read

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _empty_dict(*_: Any) -> dict[Any, Any]:
    return {}


def read_safely(file: str | Path | IO[bytes], **options: Any) -> Any:
    """`torch.load` that runs no code, and escapes settings that omegaconf or `eval` would run."""
    options |= {"map_location": "cpu", "weights_only": True}
    with _LOADING:
        compat.allow_fairseq_checkpoints()
        try:
            state = serialization.load(file, **options)
        except pickle.UnpicklingError:
            with serialization.safe_globals(_stand_ins(file)):
                state = serialization.load(_rewound(file), **options)
    if isinstance(state, dict):
        for key in state.keys() & {"args", "cfg"}:
            plain = _plain(state[key], itertools.count())
            state[key] = _resolved(plain, plain)
        if isinstance(state.get("extra_state"), dict):
            state["extra_state"].pop("train_meters", None)
    return state


def with_safe_reading(load: Any, *args: Any, lazily: bool = False, **kwargs: Any) -> Any:
    """Call `load`, one of fairseq's loaders, with `read_safely` in place of `torch.load`."""

    def read(file: Any, **_: Any) -> Any:
        mapped = lazily and zipfile.is_zipfile(file.name)
        return read_safely(file.name, mmap=True) if mapped else read_safely(file)

    with _LOADING:
        # The plugin wraps fairseq's loader in this function too. In such a nested call, the outer
        # call's reader must stay, since only that one knows about `lazily`.
        if isinstance(checkpoint_utils.torch, _TorchWithReader):
            return load(*args, **kwargs)
        with mock.patch.object(checkpoint_utils, "torch", _TorchWithReader(read)):
            return load(*args, **kwargs)


def _rewound(file: Any) -> Any:
    if hasattr(file, "seek"):
        file.seek(0)
    return file


def _stand_ins(file: Any) -> list[Any]:
    names = [f"{module}.{name}" for module, some in _OLD_CLASSES.items() for name in some.split()]
    if zipfile.is_zipfile(file):
        # omegaconf notes the dataclass that each part of a configuration was made from.
        found = serialization.get_unsafe_globals_in_checkpoint(_rewound(file))
        names += filter(_CONFIG_CLASS.fullmatch, found)
    return [(_empty_dict, "collections.defaultdict"), *((_StandIn, name) for name in names)]


def _plain(value: Any, seen: Iterator[int], depth: int = 0) -> Any:
    """A copy without omegaconf's objects, and with harmless strings."""
    if next(seen) > MAX_SETTINGS or depth > MAX_DEPTH:
        raise ValueError("the settings are too many, or nest too deeply")

    def inner(part: Any) -> Any:
        return _plain(part, seen, depth + 1)

    if isinstance(value, str):
        return value if _REFERENCE.fullmatch(value) else _escaped(value)
    if isinstance(value, Namespace):
        return Namespace(**inner(vars(value)))
    if isinstance(value, dict):
        return {inner(key): inner(part) for key, part in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(inner, value))
    attributes = getattr(value, "__dict__", {})
    for name in attributes.keys() & {"_content", "_val"}:
        return inner(attributes[name])
    return value


def _escaped(text: str) -> str:
    """Escape a setting that could run code.

    omegaconf would call whatever `${name:...}` names, and fairseq passes some settings to `eval`.
    """
    text = _without_interpolation(text)
    with suppress(*_NOT_PYTHON):
        if set(text) & set("(['\""):
            tree = ast.parse(text.strip(), mode="eval")
            acts = any(isinstance(node, ast.Call | ast.comprehension) for node in ast.walk(tree))
            if acts or "${" in str(ast.literal_eval(tree)):
                return repr(text)
    return text


def _without_interpolation(text: str) -> str:
    return re.sub(r"\$+\{", "{", text)


def _resolved(value: Any, root: Any) -> Any:
    """Replace each `${group.name}` by its value. Those in a Namespace are left for fairseq."""
    if isinstance(value, dict):
        return {key: _resolved(part, root) for key, part in value.items()}
    if isinstance(value, list):
        return [_resolved(part, root) for part in value]
    return _follow(value, root) if isinstance(value, str) else value


def _follow(text: str, root: Any) -> Any:
    value: Any = text
    for _ in range(MAX_DEPTH):
        if not (isinstance(value, str) and (match := _REFERENCE.fullmatch(value))):
            break
        value = root
        for name in match[1].split("."):
            value = value.get(name, {}) if isinstance(value, dict) else {}
    # Only references to plain values and short lists are resolved. Groups that refer to other
    # groups could make the configuration grow exponentially.
    parts = value if isinstance(value, list) and len(value) <= MAX_DEPTH else [value]
    if any(isinstance(part, dict | list) or _REFERENCE.fullmatch(str(part)) for part in parts):
        return _without_interpolation(text)
    return value
