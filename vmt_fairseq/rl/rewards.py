"""The registry of rewards, and their weighted sum."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from vmt_fairseq.data.prepared import PreparedData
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
    #: From target tokens to their text.
    detokenize: Callable[[Iterable[int]], str] = str
    #: The task's data, if `vmt prepare` made it.
    data: PreparedData | None = None


@dataclass(frozen=True)
class Candidates:
    """Translations to reward, as text without subword marks. The lists are aligned."""

    hypotheses: list[str]
    references: list[str]
    #: The row of `sample` that each hypothesis translates.
    sentences: list[int]
    #: fairseq's batch.
    sample: dict[str, Any]
    #: None where the source is not text, as in speech translation.
    sources: list[str] | None = None

    def select(self, indices: list[int]) -> "Candidates":
        return Candidates(
            hypotheses=[self.hypotheses[index] for index in indices],
            references=[self.references[index] for index in indices],
            sentences=[self.sentences[index] for index in indices],
            sample=self.sample,
            sources=self.sources and [self.sources[index] for index in indices],
        )


class Reward:
    """Subclass this, and decorate the class with `@register_reward(name)`."""

    #: Whether the reward is kept from sentences that have no translation. If it is not, their
    #: references are empty.
    needs_reference = True

    def __init__(self, context: RewardContext) -> None:
        self.context = context

    def __call__(self, candidates: Candidates) -> Sequence[float | None] | np.ndarray:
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

    def __call__(self, candidates: Candidates) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The weighted sums, and each reward's own values, with NaN where it did not judge."""
        count = len(candidates.hypotheses)
        translated = [index for index, text in enumerate(candidates.references) if text]
        totals, parts = np.zeros(count), {}
        for name, reward in self._rewards.items():
            judged = translated if reward.needs_reference else [*range(count)]
            parts[name] = np.full(count, np.nan)
            if judged:
                given = candidates.select(judged)
                parts[name][judged] = _checked(name, _without_casts(reward, given), given)
            totals += self.weights[name] * np.nan_to_num(parts[name])
        return totals, parts

    @property
    def reference_free(self) -> list[str]:
        """The names of the rewards that a sentence without a translation gets."""
        return [name for name, reward in self._rewards.items() if not reward.needs_reference]


@torch.no_grad()
def _without_casts(reward: Reward, candidates: Candidates) -> Any:
    """Under --amp, a reward's own model would otherwise run in half precision."""
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        returned = reward(candidates)
        return returned.tolist() if hasattr(returned, "tolist") else list(returned)


def _checked(name: str, returned: list[Any], candidates: Candidates) -> np.ndarray:
    """The values, with NaN for None."""
    hypotheses = candidates.hypotheses
    if len(returned) != len(hypotheses):
        raise InputError(
            f"reward {name!r} returned {len(returned)} values for {len(hypotheses)} hypotheses."
        )
    unjudged = np.array([value is None for value in returned])
    values = np.array([math.nan if value is None else float(value) for value in returned])
    for index in np.flatnonzero(~np.isfinite(values) & ~unjudged):
        raise InputError(f"reward {name!r} returned {values[index]} for {hypotheses[index]!r}.")
    # Counting None as zero would reward or punish a hypothesis for not being judged.
    sentences = np.array(candidates.sentences)
    for index in np.flatnonzero(unjudged & np.isin(sentences, sentences[~unjudged])):
        raise InputError(
            f"reward {name!r} returned None for only some of a sentence's hypotheses, such "
            f"as {hypotheses[index]!r} or another beside it. Return a number for all, or for none."
        )
    return values
