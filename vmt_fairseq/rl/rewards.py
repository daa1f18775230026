"""The registry of rewards, and their weighted sum."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from vmt_fairseq.errors import InputError


@dataclass(frozen=True)
class RewardContext:
    """What a reward may want to know when training starts."""

    task: Any
    #: The criterion's options.
    cfg: Any
    bleu_tokenizer: str
    #: The target language; None where the task does not say, or has several.
    lang: str | None
    #: Whether the text is lower-cased and Moses-tokenised; None where nothing says.
    tokenized: bool | None


@dataclass(frozen=True)
class Candidates:
    """Translations to reward, as text without subword marks. The lists are aligned."""

    hypotheses: list[str]
    references: list[str]
    #: The row of `sample` that each hypothesis translates.
    sentences: list[int]
    #: fairseq's batch.
    sample: dict[str, Any]


class Reward:
    """Subclass this, and decorate the class with `@register_reward(name)`."""

    def __init__(self, context: RewardContext) -> None:
        self.context = context

    def __call__(self, candidates: Candidates) -> Sequence[float | None]:
        """A number for each hypothesis, or None for all those of a sentence it cannot judge."""
        raise NotImplementedError


_REGISTRY: dict[str, type[Reward]] = {}
_RewardClass = TypeVar("_RewardClass", bound=type[Reward])


def register_reward(name: str) -> Callable[[_RewardClass], _RewardClass]:
    def register(cls: _RewardClass) -> _RewardClass:
        if name in _REGISTRY:
            raise ValueError(f"a reward named {name!r} is registered already")
        _REGISTRY[name] = cls
        return cls

    return register


def parse_weights(text: str) -> dict[str, float]:
    """Read `chrf=1,mine=0.5`."""
    weights: dict[str, float] = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, number = (part.strip() for part in entry.partition("="))
        if name in weights:
            raise InputError(f"--extra-rewards names {name!r} twice.")
        try:
            weights[name] = float(number)
        except ValueError:
            raise InputError(f"--extra-rewards takes NAME=WEIGHT,..., not {entry!r}.") from None
    return weights


class RewardMix:
    """The rewards in use. Not a module, so the trainer never sees a reward's parameters."""

    def __init__(self, weights: Mapping[str, float], context: RewardContext) -> None:
        for name, weight in weights.items():
            if name not in _REGISTRY:
                raise InputError(
                    f"there is no reward {name!r}. Registered: {', '.join(sorted(_REGISTRY))}. "
                    "Give the package of your own with --user-dir."
                )
            if not math.isfinite(weight):
                raise InputError(f"the weight of reward {name!r} is {weight}.")
        self.weights = {name: weight for name, weight in weights.items() if weight}
        if not self.weights:
            raise InputError("every reward has weight zero, so there is nothing to learn from.")
        self._rewards = {name: _REGISTRY[name](context) for name in self.weights}

    def __str__(self) -> str:
        return " + ".join(f"{weight:g} * {name}" for name, weight in self.weights.items())

    def __call__(self, candidates: Candidates) -> tuple[list[float], dict[str, list[float | None]]]:
        """The weighted sum for each candidate, and each reward's own values."""
        totals = [0.0] * len(candidates.hypotheses)
        parts = {}
        for name, reward in self._rewards.items():
            parts[name] = _checked(name, reward(candidates), candidates.hypotheses)
            for index, value in enumerate(parts[name]):
                totals[index] += self.weights[name] * (value or 0.0)
        return totals, parts


def _checked(name: str, returned: Any, hypotheses: list[str]) -> list[float | None]:
    listed = returned.tolist() if hasattr(returned, "tolist") else returned
    values = [None if value is None else float(value) for value in listed]
    if len(values) != len(hypotheses):
        raise InputError(
            f"reward {name!r} returned {len(values)} values for {len(hypotheses)} hypotheses."
        )
    for value, hypothesis in zip(values, hypotheses, strict=True):
        if value is not None and not math.isfinite(value):
            raise InputError(f"reward {name!r} returned {value} for {hypothesis!r}.")
    return values
