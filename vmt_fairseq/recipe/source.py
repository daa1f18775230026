"""Reading a recipe's YAML, and applying `key=value` overrides to it."""

import copy
import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_text

FORMAT_VERSION = 1
MAX_CHARACTERS = 200_000
MAX_DEPTH = 30
MAX_FILES = 10
#: The sections that name stages whose JSON joins the results, and the command of such a stage.
MEASUREMENTS = {"recall": "vmt retrieve", "awareness": "vmt probe awareness"}
SECTIONS = ("inputs", "settings", "derived", "stages", "evaluate", "systems", *MEASUREMENTS)
#: The settings that every recipe has, because the runner itself reads them.
RUNNER_SETTINGS = {
    "seeds": [1],
    "systems": [],
    "launcher": None,
    "other_launcher": None,
    "jobs": 1,
    "mixed_gpus": False,
}
RESERVED_NAMES = ("here", "seed", "stage", "every_seed")

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")


class _Off(str):
    """An unquoted `no`, `off` or `None`. It is text in a command, but off as a condition."""


def is_on(value: Any) -> bool:
    return bool(value) and not isinstance(value, _Off)


@dataclass
class Recipe:
    """A recipe's sections as written, with overrides applied and nothing resolved yet."""

    path: Path
    overrides: list[str]
    inputs: dict[str, Any]
    settings: dict[str, Any]
    derived: dict[str, Any]
    stages: dict[str, Any]
    evaluate: dict[str, Any]
    systems: dict[str, Any]
    recall: dict[str, Any]
    awareness: dict[str, Any]
    #: What each overridden setting was before, by its dotted key.
    replaced: dict[str, Any] = field(default_factory=dict)

    def value_of(self, key: str) -> Any:
        group, last = self.place_of(key)
        return group[last]

    def with_value(self, key: str, value: Any) -> "Recipe":
        changed = replace(self, inputs=dict(self.inputs), settings=copy.deepcopy(self.settings))
        group, last = changed.place_of(key)
        group[last] = value
        return changed

    def place_of(self, key: str) -> tuple[Any, str]:
        """The group that would hold a dotted key, or None, and the key's name in that group."""
        *parents, last = key.split(".")
        group: Any = self.inputs if key in self.inputs else self.settings
        for parent in parents:
            group = group.get(parent) if is_group(group) else None
        return group, last


def read_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    sections = _read_sections(path, depth=1)
    sections["settings"] = {**RUNNER_SETTINGS, **sections["settings"]}
    names = [*RESERVED_NAMES, *sections["inputs"], *sections["settings"], *sections["derived"]]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{path}: the name {name!r} is taken. Choose another.")
    recipe = Recipe(path, list(overrides), **sections)
    for override in overrides:
        _apply(recipe, override)
    return recipe


def _read_sections(path: Path, depth: int) -> dict[str, Any]:
    """A file's sections, laid over those of the recipe that it extends."""
    document = _parse(read_text(path), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a recipe. It needs `format_version: 1` and `stages`.")
    check_keys(document, ["format_version", "extends", *SECTIONS], f"{path}: unknown section")
    if str(document.get("format_version")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} needs `format_version: {FORMAT_VERSION}`, the format that this "
            "version of vmt-fairseq reads."
        )
    sections = {name: document.get(name) or {} for name in SECTIONS}
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise InputError(f"{path}: `{name}` must hold `name: value` lines.")
    if (given := document.get("extends")) is None:
        return sections
    base = path.resolve().parent / Path(str(given)).expanduser()
    if not base.is_file():
        raise InputError(f"{path} extends {given}, but there is no file {base}.")
    if depth >= MAX_FILES:
        raise InputError(f"recipes extend each other in a circle, or over {MAX_FILES} deep: {path}")
    return _laid_over(_read_sections(base, depth + 1), sections)


def _laid_over(old: Any, new: Any) -> Any:
    if not (is_group(old) and is_group(new)):
        return new
    return old | {key: _laid_over(old.get(key), value) for key, value in new.items()}


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    known = list(known)
    near = difflib.get_close_matches(name.lower(), known, n=1)
    near = near or [key for key in known if key.endswith(f".{name}")]
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"There are: {name_some(known, 20)}." if known else "There are none."


def check_keys(given: Iterable[str], known: Iterable[str], problem: str) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            raise InputError(f"{problem} {key!r}. {suggest(str(key), known)}")


def is_choice(value: Any) -> bool:
    return isinstance(value, dict) and "if" in value


def is_merge(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["merge"] and type(value["merge"]) is list


def is_group(value: Any) -> bool:
    return isinstance(value, dict) and not is_choice(value) and not is_merge(value)


def dotted_keys(tree: dict[str, Any], prefix: str = "") -> list[str]:
    keys = []
    for key, value in tree.items():
        keys.append(prefix + key)
        if is_group(value):
            keys += dotted_keys(value, f"{prefix}{key}.")
    return keys


def _scalar(text: str) -> Any:
    """As YAML 1.2 reads it. PyYAML takes `1e-4` for text, `no` for false and `010` for 8."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _SWITCHES.get(text.lower()) is False or text == "None":
        return _Off(text)
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _parse(text: str, origin: str) -> Any:
    seen: set[int] = set()

    def build(node: yaml.Node, depth: int) -> Any:
        place = f"{origin}, line {node.start_mark.line + 1}"
        if id(node) in seen:
            raise InputError(f"{place}: recipes have no YAML aliases. Refer to a ${{setting}}.")
        if depth > MAX_DEPTH:
            raise RecursionError
        seen.add(id(node))
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        mapping = {}
        for key, value in node.value:
            place = f"{origin}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a name.")
            if key.value in mapping:
                raise InputError(f"{place}: the key {key.value!r} is repeated. Keep one.")
            mapping[key.value] = build(value, depth + 1)
        return mapping

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} has over {MAX_CHARACTERS:,} characters: too long for a recipe.")
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        return root and build(root, 0)
    except yaml.YAMLError as error:
        problem = str(error).replace('"<unicode string>"', origin)
        raise InputError(f"{origin} is not valid YAML: {problem}") from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested over {MAX_DEPTH} levels deep.") from error


def _apply(recipe: Recipe, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"{override!r} is not key=value. Quote a value that holds spaces.")
    key, text = key.strip(), text.strip()
    value: Any
    if text.startswith(("[", "{", '"', "'")):
        value = _parse(text, f"the value of {key}")
    elif key in recipe.inputs and _scalar(text) is not None:
        value = text
    else:
        value = _scalar(text)
    _assign(recipe, key.removeprefix("+"), value, add=key.startswith("+"))


def _assign(recipe: Recipe, key: str, value: Any, *, add: bool) -> None:
    group, last = recipe.place_of(key)
    can_add = "." in key and is_group(group)
    if not (is_group(group) and last in group) and not (add and can_add):
        hint = suggest(key, [*recipe.inputs, *dotted_keys(recipe.settings)])
        if key.endswith("_weight") and is_group(recipe.settings.get("rewards")):
            hint = "A reward's weight is set as in rewards.bleu=2, or added as in +rewards.chrf=1."
        how = f" To add an option that the recipe lacks, write +{key}=VALUE." if can_add else ""
        raise InputError(f"{recipe.path} has no setting {key!r}. {hint}{how}")
    old: Any = group.get(last)
    if is_group(old):
        if not is_group(value):
            raise InputError(f"{key} is a group. Set one of its keys: {name_some(list(old), 20)}.")
        for inner, item in value.items():
            _assign(recipe, f"{key}.{inner}", item, add=add)
        return
    recipe.replaced.setdefault(key, old)
    # What is typed is read as the kind of value that it replaces.
    while is_choice(old):
        old = old.get("then")
    if isinstance(old, bool) and isinstance(value, str):
        group[last] = _SWITCHES.get(value.lower(), value)
    elif isinstance(old, list) and isinstance(value, str) and group is not recipe.inputs:
        group[last] = [_scalar(item.strip()) for item in value.split(",") if item.strip()]
    else:
        group[last] = value
