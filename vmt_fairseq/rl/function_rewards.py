"""Calling a plain function as a reward, with the arguments that it names."""

import inspect
from collections.abc import Callable
from typing import Any

from vmt_fairseq.errors import InputError

#: The lists that a function can ask for. Each has an entry for every hypothesis.
ARGUMENTS = ("hypotheses", "references", "all_references", "sources")


def wanted_arguments(function: Callable[..., Any], name: str) -> list[str]:
    wanted = []
    for parameter in inspect.signature(function).parameters.values():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        catches_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if by_name and parameter.name in ARGUMENTS:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and not catches_rest:
            raise InputError(
                f"reward {name!r} takes {parameter.name!r}, which nothing can give it. A reward's "
                f"arguments are passed by name, and are among: {', '.join(ARGUMENTS)}."
            )
    if "hypotheses" not in wanted:
        raise InputError(f"reward {name!r} must take an argument named 'hypotheses'.")
    return wanted
