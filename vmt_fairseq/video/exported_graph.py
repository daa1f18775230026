"""Runs the graph in a `torch.export` archive, without running any code from the file.

`torch.export.load` unpickles parts of the archive, passes its shape expressions to `eval`,
executes its guards as Python and loads its shared libraries. Here the graph is only data: a
list of ATen operators and integer arithmetic, over weights that are stored as raw bytes.
"""

import json
import math
import operator
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.errors import InputError

SCHEMA_VERSION = 8
_DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
_ENUMS: dict[str, dict[int, Any]] = {
    "as_scalar_type": _DTYPES,
    "as_layout": {7: torch.strided},
    "as_memory_format": {
        1: torch.contiguous_format,
        2: torch.channels_last,
        3: torch.channels_last_3d,
        4: torch.preserve_format,
    },
}
_ARITHMETIC = "add sub mul floordiv truediv mod neg eq ne lt le gt ge and_ or_"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    "math.trunc": math.trunc,
    "torch.sym_float": float,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda _, graph, *args: graph(*args),
    # This check is skipped, because it would insist on the device on which the module was exported.
    "torch.ops.aten._assert_tensor_metadata.default": lambda *_, **__: None,
}
# The operators that a graph may use. The dispatcher lists only tensor operators, and not
# TorchScript's `save`. `from_file` is left out because it opens files.
_OPERATORS = {name for name in torch._C._dispatch_get_all_op_names() if "from_file" not in name}
_BY_KEYWORD = 2


class Archive:
    """The parts of a `.pt2` file: calling it runs the module."""

    def __init__(self, path: Path, device: torch.device) -> None:
        with zipfile.ZipFile(path) as file:
            # Everything lies in one folder, which is named after the file as it was saved.
            members = {name.partition("/")[2]: name for name in file.namelist()}
            self._read = lambda name: file.read(members[name])
            if "data/weights/model_weights_config.json" not in members:
                raise InputError("save it with torch.export.save, under torch 2.9 or later.")
            program = json.loads(self._read("models/model.json"))
            if program["schema_version"]["major"] != SCHEMA_VERSION:
                raise InputError(f"the format of torch {program['torch_version']} is unsupported.")
            self.extra_files = {
                name.removeprefix("extra/"): self._read(name)
                for name in members
                if name.startswith("extra/")
            }
            tensors = self._tensors("weights") | self._tensors("constants")
        self._graph = _Graph(program["graph_module"]["graph"], device)
        signature = program["graph_module"]["signature"]
        *stored, (kind, last) = (_union(spec) for spec in signature["input_specs"])
        returned = [_union(spec)[0] for spec in signature["output_specs"]]
        if "user_input" in dict(stored) or kind != "user_input" or returned != ["user_output"]:
            raise InputError("the module must take one tensor and return one, in eval mode.")
        self.weights = [tensors[spec[f"{kind}_name"]].to(device) for kind, spec in stored]
        meta = program["graph_module"]["graph"]["tensor_values"][last["arg"]["as_tensor"]["name"]]
        self.input_dtype = _DTYPES[meta["dtype"]]
        # None stands for a size that was exported as dynamic.
        self.input_shape: list[Any] = [size.get("as_int") for size in meta["sizes"]]

    def _tensors(self, kind: str) -> dict[str, Tensor]:
        tensors = {}
        listing = json.loads(self._read(f"data/{kind}/model_{kind}_config.json"))
        for name, entry in listing["config"].items():
            if entry["use_pickle"]:
                raise InputError(f"{name} is a pickled object. Export plain tensors only.")
            meta = entry["tensor_meta"]
            data = bytearray(self._read(f"data/{kind}/{entry['path_name']}"))
            flat = torch.frombuffer(data or bytearray(8), dtype=_DTYPES[meta["dtype"]])
            tensors[name] = flat.as_strided(
                [size["as_int"] for size in meta["sizes"]],
                [stride["as_int"] for stride in meta["strides"]],
                meta["storage_offset"]["as_int"],
            )
        return tensors

    def __call__(self, batch: Tensor) -> Tensor:
        return self._graph(*self.weights, batch.to(self.input_dtype))[0]


def _union(value: dict[str, Any]) -> tuple[str, Any]:
    ((kind, content),) = value.items()
    return kind, content


def _function(target: str) -> Callable[..., Any]:
    if target in _FUNCTIONS:
        return _FUNCTIONS[target]
    name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
    qualified = f"aten::{name}.{overload}".removesuffix(".default")
    if qualified not in _OPERATORS:
        raise InputError(f"it uses {target}, which is not one of torch's tensor operators.")
    return getattr(getattr(torch.ops.aten, name), overload)


class _Name(str):
    """Stands for a value that the graph is given or computes."""


def _fill(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, list):
        return [_fill(item, values) for item in argument]
    return values[argument] if isinstance(argument, _Name) else argument


def _names(argument: Any) -> list[str]:
    if isinstance(argument, list):
        return [name for item in argument for name in _names(item)]
    return [argument] if isinstance(argument, _Name) else []


def _assign(target: Any, result: Any, values: dict[str, Any]) -> None:
    if isinstance(target, _Name):
        values[target] = result
    elif target:
        for part, value in zip(target, result, strict=True):
            _assign(part, value, values)


class _Graph:
    def __init__(self, graph: dict[str, Any], device: torch.device) -> None:
        self._device = device
        self._inputs = [self._parse(argument) for argument in graph["inputs"]]
        self._outputs = [self._parse(argument) for argument in graph["outputs"]]
        self._steps = []
        needed = set(_names(self._outputs))
        for node in reversed(graph["nodes"]):
            args, keywords = [], {}
            for given in node["inputs"]:
                value = self._parse(given["arg"])
                if given["name"] in ("train", "training") and value is True:
                    raise InputError("it was exported in training mode. Call eval() first.")
                if given["kind"] == _BY_KEYWORD:
                    keywords[given["name"]] = value
                else:
                    args.append(value)
            results = [self._parse(argument) for argument in node["outputs"]]
            single = len(results) == 1 and "higher_order" not in node["target"]
            last_used = set(_names([args, list(keywords.values()), results])) - needed
            needed |= last_used
            target = results[0] if single else results
            self._steps.append((_function(node["target"]), args, keywords, target, last_used))
        self._steps.reverse()

    def _parse(self, argument: dict[str, Any]) -> Any:
        kind, value = _union(argument)
        match kind:
            case "as_none":
                return None
            case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string":
                return value
            case "as_float":
                return float(value)  # Infinity is stored as a string.
            case "as_floats":
                return [float(item) for item in value]
            case "as_name":
                return _Name(value)
            case "as_tensor":
                return _Name(value["name"])
            case "as_tensors":
                return [_Name(item["name"]) for item in value]
            case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
                return self._parse(value)
            case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
                return [self._parse(item) for item in value]
            case "as_device":
                return self._device
            case "as_graph":
                return _Graph(value["graph"], self._device)
            case _ if kind in _ENUMS:
                return _ENUMS[kind][value]
        raise InputError(f"its graph has an argument of the unsupported kind {kind}.")

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for function, args, keywords, target, last_used in self._steps:
            filled = {name: _fill(value, values) for name, value in keywords.items()}
            _assign(target, function(*_fill(args, values), **filled), values)
            for name in last_used:
                del values[name]
        return _fill(self._outputs, values)
