"""Resolving `${references}` and choices. Referring to a stage is what brings it into a run."""

import dataclasses
import json
import os
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.rewards import with_reward_options
from vmt_fairseq.recipe.source import (
    Recipe,
    check_keys,
    dotted_keys,
    is_choice,
    is_merge,
    is_on,
    suggest,
)
from vmt_fairseq.recipe.stage import HERE, PLUGIN, TRAIN, File, Stage, Word

REQUIRED = "???"
MAX_REFERENCES = 200_000
MAX_CHAIN = 50
#: The total size of all values, counting each use. The VATEX recipe needs 1% of this.
MAX_EXPANDED_CHARACTERS = 10_000_000
_MATCHER_OPTIONS = ("--matcher-path", "--rerank")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.pt)")
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")


@dataclass
class Scope:
    """The seed that a value is resolved for, and whether it turned out to matter."""

    seed: int
    used_seed: bool = False


class Resolver:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.stages: dict[str, Stage] = {}
        self._chain: list[str] = []
        self._references = self._characters = 0
        self.seeds = as_list(self.lookup("seeds", Scope(0)))
        whole = all(type(seed) is int and seed >= 0 for seed in self.seeds)
        if not self.seeds or not whole or len(set(self.seeds)) < len(self.seeds):
            raise InputError("`seeds` must list different whole numbers, as in seeds=1,2,3.")

    def value(self, node: Any, scope: Scope) -> Any:
        """`node` with its references filled in. Text that holds a path becomes a `Word`."""
        node = self.choose(node, scope)
        self._spend(node)
        if is_merge(node):
            groups = self.value(node["merge"], scope)
            if not all(isinstance(group, dict) for group in groups):
                raise self.error("`merge` takes a list of groups.")
            return {key: item for group in groups for key, item in group.items()}
        if isinstance(node, dict):
            return {key: self.value(item, scope) for key, item in node.items()}
        if isinstance(node, list):
            return [self.value(item, scope) for item in node]
        if not isinstance(node, str) or "${" not in node:
            return node
        pieces = _REFERENCE.split(node)
        if any("${" in piece for piece in pieces):
            raise self.error(f"{node!r} has an unfinished ${{reference}}.")
        pieces[1::2] = [self.lookup(name.strip(), scope) for name in pieces[1::2]]
        if len(pieces) == 3 and not pieces[0] and not pieces[2]:
            return pieces[1]
        if None in pieces:
            return None
        if any(isinstance(piece, list | dict) for piece in pieces):
            raise self.error(f"{node!r} has a list or a group in the middle of a word.")
        return _join(pieces)

    def _spend(self, node: Any) -> None:
        """Count `node` towards the size limit, since references can grow exponentially."""
        texts = node if isinstance(node, dict) else [node] if isinstance(node, str) else []
        self._characters += 8 + sum(map(len, texts))
        if self._characters > MAX_EXPANDED_CHARACTERS:
            raise self.error(
                f"the references expand to over {MAX_EXPANDED_CHARACTERS:,} characters."
            )

    def choose(self, node: Any, scope: Scope) -> Any:
        while is_choice(node):
            check_keys(node, ["if", "ends_with", "then", "else"], f"{self._place}: unknown key")
            value = self.value(node["if"], scope)
            holds = is_on(value)
            if value and "ends_with" in node:
                self._spend(str(node["ends_with"]))
                endings = tuple(str(ending).lower() for ending in as_list(node["ends_with"]))
                holds = all(word.spell().lower().endswith(endings) for word in to_words(value))
            node = node.get("then" if holds else "else")
        return node

    def lookup(self, name: str, scope: Scope) -> Any:
        self._references += 1
        if name in self._chain:
            raise self.error(f"{name} refers to itself: {' -> '.join([*self._chain, name])}.")
        if self._references > MAX_REFERENCES or len(self._chain) > MAX_CHAIN:
            raise self.error(f"over {MAX_REFERENCES:,} references, or over {MAX_CHAIN} in a chain.")
        if name == "seed":
            scope.used_seed = True
            return scope.seed
        if name == "here":
            return Word.of(File("", HERE))
        kind, _, stage = name.partition(".")
        if kind in ("stage", "every_seed"):
            check_keys([stage], self.recipe.stages, f"{self._place}: unknown stage")
            scopes = [scope] if kind == "stage" else [Scope(seed) for seed in self.seeds]
            makers = dict.fromkeys(self._stage(stage, each) for each in scopes)
            return Word((tuple(File("", maker) for maker in makers),))
        node = self._written(name, scope)
        if node == REQUIRED:
            raise InputError(f"{self.recipe.path} needs {name}. Add {name}=... to the command.")
        self._chain.append(name)
        value = self.value(node, scope)
        self._chain.pop()
        return _as_input(value, name) if name in self.recipe.inputs else value

    def words(self, node: Any, scope: Scope) -> list[Word]:
        """A command. Text is split before references are filled in, so values stay whole."""
        node = self.choose(node, scope)
        if isinstance(node, list):
            return [word for item in node for word in self.words(item, scope)]
        if isinstance(node, str):
            try:
                node = shlex.split(node)
            except ValueError as error:
                raise self.error(f"{node!r}: {error}.") from error
        return to_words(self.value(node, scope))

    def add(self, name: str, words: list[Word]) -> str:
        if not words:
            raise self.error(f"stage {name} has no command.")
        if words[0].spell() == TRAIN:
            words = with_reward_options(words)
            options = Counter(word.spell().partition("=")[0] for word in words)
            for option, count in options.items():
                if count > 1 and option.startswith("--"):
                    raise self.error(
                        f"{option} is given twice, and only the last would count. "
                        "Change the setting that gives it already."
                    )
            if "--save-dir" in options:
                raise self.error("leave out --save-dir: a stage saves into its own folder.")
            plugin = {} if "--user-dir" in options else {"user_dir": PLUGIN}
            words = words + to_words({**plugin, "save_dir": Word.of(File("", HERE))})
        self.stages[name] = _with_hub_names(Stage(name, tuple(words)))
        return name

    def error(self, problem: str) -> InputError:
        return InputError(f"{self._place}: {problem}")

    @property
    def _place(self) -> str:
        return f"{self.recipe.path}, in {self._chain[-1]}" if self._chain else str(self.recipe.path)

    def _written(self, name: str, scope: Scope) -> Any:
        node: Any = {**self.recipe.inputs, **self.recipe.settings, **self.recipe.derived}
        known = node
        for key in name.split("."):
            node = self.choose(node, scope)
            if not isinstance(node, dict) or key not in node:
                names = [*dotted_keys(known), *(f"stage.{stage}" for stage in self.recipe.stages)]
                raise self.error(f"there is no setting {name!r}. {suggest(name, names)}")
            node = node[key]
        return node

    def _stage(self, name: str, scope: Scope) -> str:
        if name in self.stages:
            return name
        seeded = f"{name}.seed{scope.seed}"
        if seeded not in self.stages:
            own = Scope(scope.seed)
            self._chain.append(f"stage.{name}")
            words = self.words(self.recipe.stages[name], own)
            self.add(seeded if own.used_seed else name, words)
            self._chain.pop()
            if not own.used_seed:
                return name
        scope.used_seed = True
        return seeded


def _with_hub_names(stage: Stage) -> Stage:
    """Where a command takes a matcher, an input such as `google/siglip2-...` is not a path."""
    options = ("--path",) if stage.vmt_command == "retrieve" else _MATCHER_OPTIONS
    names: dict[tuple[File, ...], str] = {
        (file,): file.given
        for option in options
        for file in stage.files_of(option)
        if _HUB_NAME.fullmatch(file.given) and not os.path.exists(os.path.dirname(file.path))
    }
    words = (
        Word(
            tuple(names.get(part, part) if isinstance(part, tuple) else part for part in word.parts)
        )
        for word in stage.words
    )
    return Stage(stage.name, tuple(words))


def as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def to_words(value: Any) -> list[Word]:
    """A list gives a word for each item, a group gives options, and null gives nothing."""
    if value is None or isinstance(value, list):
        return [word for item in as_list(value) for word in to_words(item)]
    if not isinstance(value, dict):
        return [value if isinstance(value, Word) else Word.of(str(value))]
    words = []
    for key, item in value.items():
        if item is None or item is False or item == []:
            continue
        words.append(Word.of("--" + key.replace("_", "-")))
        if isinstance(item, dict):
            words.append(Word.of(json.dumps(item, default=_refuse_path)))
        elif item is not True:
            words += to_words(item)
    return words


def _refuse_path(word: Word) -> None:
    raise InputError(f"a group inside a group becomes JSON, and cannot hold {word.spell()!r}.")


def _join(pieces: list[Any]) -> str | Word:
    """Join the pieces of a word. Text after a path belongs to it, up to a colon or a comma."""
    parts: list[str | tuple[File, ...]] = []
    for part in (part for word in to_words(pieces) for part in word.parts):
        if isinstance(part, str) and parts and isinstance(last := parts[-1], tuple):
            more = re.split("[:,]", part)[0]
            parts[-1] = tuple(_lengthened(file, more) for file in last)
            part = part[len(more) :]
        if part:
            parts.append(part)
    word = Word(tuple(parts))
    return word if word.files else word.spell()


def _lengthened(file: File, more: str) -> File:
    return dataclasses.replace(file, path=file.path + more, given=file.given and file.given + more)


def _as_input(value: Any, name: str) -> Any:
    if value is None or isinstance(value, list):
        return value and [_as_input(item, name) for item in value]
    if isinstance(value, dict):
        raise InputError(f"the input {name} must be a path, or a list of paths.")
    if isinstance(value, Word) and any(file.maker for file in value.files):
        return value
    path = value.spell() if isinstance(value, Word) else os.path.expanduser(str(value))
    return Word.of(File(os.path.join(os.getcwd(), path), setting=name, given=path))
