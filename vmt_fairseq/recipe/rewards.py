"""A recipe's group of rewards, as the options of `multimodal_scst`."""

import json

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.stage import Word

#: Like any inner group, `rewards` has been turned into an option that is followed by JSON.
_REWARDS = Word.of("--rewards")


def with_reward_options(words: list[Word]) -> list[Word]:
    """A training's words, with `--rewards JSON` replaced by the criterion's own options."""
    if _REWARDS not in words or not any("multimodal_scst" in word.spell() for word in words):
        return words
    place = words.index(_REWARDS)
    weights = _weights("".join(word.spell() for word in words[place + 1 : place + 2]))
    text, visual = weights.pop("bleu", 0), weights.pop("matcher", 0)
    options = ["--text-weight", str(text)]
    if weights:
        options += ["--extra-rewards", ",".join(f"{name}={weights[name]}" for name in weights)]
    options += ["--visual-weight", str(visual)]
    return [*words[:place], *map(Word.of, options), *words[place + 2 :]]


def _weights(text: str) -> dict[str, float]:
    """The weights that are neither zero nor null."""
    try:
        weights = {name: weight for name, weight in json.loads(text).items() if weight is not None}
    except (ValueError, AttributeError):
        raise InputError("`rewards` must be a group, such as {bleu: 2, matcher: 1}.") from None
    for name, weight in weights.items():
        if type(weight) not in (int, float):
            raise InputError(f"the weight of the reward {name} must be a number, not {weight!r}.")
    return {name: weight for name, weight in weights.items() if weight}
