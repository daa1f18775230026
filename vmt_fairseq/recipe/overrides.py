"""Refusing an override that the run would ignore."""

import logging
from collections.abc import Sequence
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.references import as_list
from vmt_fairseq.recipe.source import Recipe, is_on

logger = logging.getLogger(__name__)


def check_overrides(recipes: Sequence[Recipe]) -> None:
    """`recipes` are one recipe, or the combinations of a sweep. Any of them may use a setting."""
    ignored = _ignored(recipes, list(recipes[0].replaced))
    if ignored and "systems" in recipes[0].replaced:
        # A user who runs a part of the systems today still repeats the overrides of the others.
        unused = _ignored([recipe.with_value("systems", []) for recipe in recipes], ignored)
        if postponed := [key for key in ignored if key not in unused]:
            logger.warning("only systems that are left out use %s.", ", ".join(postponed))
        ignored = unused
    if ignored:
        raise InputError(
            f"with these settings, no chosen system or stage of {recipes[0].path} uses "
            f"{', '.join(ignored)}. Leave {'them' if len(ignored) > 1 else 'it'} out, or add "
            "the setting or the system that is missing."
        )


def _ignored(recipes: Sequence[Recipe], keys: list[str]) -> list[str]:
    for recipe in recipes:
        if not keys:
            break
        planned, seen = _outcome(recipe), _seen_in_commands(recipe, keys)
        keys = [key for key in keys if key not in seen and not _matters(recipe, key, planned)]
    return keys


def _seen_in_commands(recipe: Recipe, keys: list[str]) -> set[str]:
    """The keys whose values appear in a command.

    Each key is set to a unique number, which is then looked for in the commands. This settles most
    keys with one plan, where `_matters` needs several plans for each.
    """
    # A number counts as true in an `if`, so only values that are true already are replaced.
    options = [key for key in keys if "." in key and is_on(recipe.value_of(key))]
    numbers = {key: 9_876_500_000 + place for place, key in enumerate(options)}
    for key, number in numbers.items():
        recipe = recipe.with_value(key, number)
    try:
        stages = make_plan(recipe).stages if numbers else []
    except InputError:
        return set()
    commands = " ".join(word.spell() for stage in stages for word in stage.words)
    return {key for key, number in numbers.items() if str(number) in commands}


def _matters(recipe: Recipe, key: str, planned: object) -> bool:
    """Whether another value would give another plan."""
    value, default = recipe.value_of(key), recipe.replaced[key]
    # Repeating a default or unsetting a key is always allowed.
    if value is None or as_list(value) == as_list(default):
        return True
    others: list[Any] = [default] if key == "seeds" else ["another-value", default]
    return any(_outcome(recipe.with_value(key, other)) != planned for other in others)


def _outcome(recipe: Recipe) -> object:
    """The plan without the recipe that it came from, or the reason why there is none."""
    try:
        return vars(make_plan(recipe)) | {"recipe": None}
    except InputError as error:
        return str(error)
