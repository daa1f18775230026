"""A program that tries commands on `fairseq-train`'s own parser, and trains nothing.

It reads a JSON list of argument lists, and prints for each an object with its `problem`, or with
its `rewards` if it has any.
"""

import contextlib
import dataclasses
import itertools
import json
import sys
from typing import Any, NoReturn

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.records import RewardSettings
from vmt_fairseq.recipe.source import suggest


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def examine(arguments: list[str]) -> dict[str, Any]:
    from fairseq import models, options

    import vmt_fairseq.plugin  # noqa: F401

    # An architecture may read a checkpoint that an earlier stage has yet to write.
    models.ARCH_CONFIG_REGISTRY.clear()
    parser = options.get_training_parser()
    parser.error = _refuse
    try:
        args, unknown = options.parse_args_and_arch(parser, arguments, parse_known=True)
    except (InputError, ValueError, OSError) as error:
        return {"problem": str(error)}
    known = parser._option_string_actions
    if unknown:
        option = unknown[0].partition("=")[0]
        return {"problem": f"fairseq-train has no option {option} here. {suggest(option, known)}"}
    given = [option for word in arguments if (option := word.partition("=")[0]) in known]
    for first, second in itertools.combinations(given, 2):
        if known[first] is known[second]:
            return {"problem": f"{first} and {second} are the same option. Give only one of them."}
    if args.criterion != "multimodal_scst":
        return {}
    names = [field.name for field in dataclasses.fields(RewardSettings)]
    return {"rewards": {name: getattr(args, name) for name in names}}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        answers = [examine(arguments) for arguments in json.load(sys.stdin)]
    print(json.dumps(answers))
