"""The registry of rewards, and their weighted sum."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.rl.function_rewards import wanted_arguments

if TYPE_CHECKING:
    import torch

Lines = Callable[[Sequence[str]], list[str]]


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
    #: From text in the data's form to text as people write it.
    ordinary_targets: Lines = list
    ordinary_sources: Lines = list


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
    #: Each hypothesis's references after the first. None if no sentence has any.
    further_references: list[list[str]] | None = None

    @property
    def all_references(self) -> list[list[str]]:
        further = self.further_references or [[]] * len(self.references)
        return [[first, *rest] for first, rest in zip(self.references, further, strict=True)]

    def select(self, indices: list[int]) -> "Candidates":
        lists = {name: x for name, x in vars(self).items() if isinstance(x, list)}
        chosen: dict[str, Any] = {name: [x[i] for i in indices] for name, x in lists.items()}
        return replace(self, **chosen)

    def as_ordinary_text(self, context: RewardContext) -> "Candidates":
        targets, further = context.ordinary_targets, self.further_references
        return replace(
            self,
            hypotheses=targets(self.hypotheses),
            references=targets(self.references),
            sources=self.sources and context.ordinary_sources(self.sources),
            further_references=further and [*map(targets, further)],
        )


class Reward:
    """Subclass this, and decorate the class with `@register_reward(name)`."""

    #: Whether the reward is kept from sentences that have no translation. If it is not, their
    #: references are empty.
    needs_reference = True
    #: Whether it gets text as people write it, and not in the data's form, such as Moses's tokens.
    ordinary_text = False

    def __init__(self, context: RewardContext) -> None:
        self.context = context

    def to(self, device: "torch.device") -> None:
        """Called before the first batch, with the device on which the translator trains."""

    def __call__(self, candidates: Candidates) -> Sequence[float | None] | np.ndarray:
        """A number for each hypothesis, or None for all those of a sentence it cannot judge."""
        raise NotImplementedError


_REGISTRY: dict[str, type[Reward]] = {}
#: The class or function that each name was registered with.
_DEFINITIONS: dict[str, Any] = {}
_Definition = TypeVar("_Definition", bound=Callable[..., Any])


def register_reward(name: Any) -> Any:
    """Decorates a function, or a subclass of `Reward`. Without a name, it takes the function's."""
    if not isinstance(name, str):
        return register_reward(name.__name__)(name)

    def register(definition: _Definition) -> _Definition:
        if not re.fullmatch(r"[^\s,=/]+", name):
            raise InputError(f"a reward's name cannot be {name!r}: it has a space or one of ,=/")
        # A notebook's cell may be run again.
        if name in _REGISTRY and _origin(_DEFINITIONS[name]) != _origin(definition):
            raise InputError(f"a reward named {name!r} is registered already.")
        _REGISTRY[name], _DEFINITIONS[name] = _as_class(definition, name), definition
        return definition

    return register


@contextmanager
def registered_for_now(definition: Callable[..., Any]) -> Iterator[str]:
    """Gives the name under which a function or class is a reward, while the block runs."""
    for name, known in _DEFINITIONS.items():
        if known is definition:
            yield name
            return
    if not callable(definition):
        raise InputError(f"a reward is a name or a function, not {definition!r}.")
    name = own = re.sub(r"\W", "", getattr(definition, "__name__", "own"))
    for number in range(2, len(_REGISTRY) + 3):
        name = f"{own}{number}" if name in _REGISTRY else name
    register_reward(name)(definition)
    try:
        yield name
    finally:
        del _REGISTRY[name], _DEFINITIONS[name]


def own_definitions(names: Iterable[str]) -> dict[str, Any]:
    """The functions and classes behind those of `names` that a user has registered."""
    known = {name: _DEFINITIONS[name] for name in names if name in _DEFINITIONS}
    return {n: x for n, x in known.items() if not str(_origin(x)[0]).startswith("vmt_fairseq.")}


def _origin(definition: Any) -> tuple[Any, ...]:
    return getattr(definition, "__module__", None), getattr(definition, "__qualname__", None)


def _as_class(definition: Any, name: str) -> type[Reward]:
    if isinstance(definition, type):
        return definition
    wanted = wanted_arguments(definition, name)

    class FunctionReward(Reward):
        needs_reference = "references" in wanted or "all_references" in wanted
        ordinary_text = True

        def __call__(self, candidates: Candidates) -> Any:
            if "sources" in wanted and candidates.sources is None:
                raise InputError(f"reward {name!r} takes sources, and this task's are not text.")
            return definition(**{each: getattr(candidates, each) for each in wanted})

    return FunctionReward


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
        self._context = context

    def to(self, device: "torch.device") -> None:
        for reward in self._rewards.values():
            reward.to(device)

    def __str__(self) -> str:
        return " + ".join(f"{weight:g} * {name}" for name, weight in self.weights.items())

    def __call__(self, candidates: Candidates) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The weighted sums, and each reward's own values, with NaN where it did not judge."""
        count = len(candidates.hypotheses)
        translated = [index for index, text in enumerate(candidates.references) if text]
        totals, parts, ordinary = np.zeros(count), {}, candidates
        if any(reward.ordinary_text for reward in self._rewards.values()):
            ordinary = candidates.as_ordinary_text(self._context)
        for name, reward in self._rewards.items():
            judged = translated if reward.needs_reference else [*range(count)]
            parts[name] = np.full(count, np.nan)
            if judged:
                given = (ordinary if reward.ordinary_text else candidates).select(judged)
                parts[name][judged] = _checked(name, _without_casts(reward, given), given)
            totals += self.weights[name] * np.nan_to_num(parts[name])
        return totals, parts

    @property
    def reference_free(self) -> list[str]:
        """The names of the rewards that a sentence without a translation gets."""
        return [name for name, reward in self._rewards.items() if not reward.needs_reference]


def _without_casts(reward: Reward, candidates: Candidates) -> Any:
    """Under --amp, a reward's own model would otherwise run in half precision."""
    # A report uses rewards too, and has no other need of torch.
    import torch

    with (
        torch.no_grad(),
        torch.autocast("cuda", enabled=False),
        torch.autocast("cpu", enabled=False),
    ):
        returned = reward(candidates)
        returned = returned.tolist() if hasattr(returned, "tolist") else returned
        return list(returned) if isinstance(returned, Iterable) else [returned]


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
