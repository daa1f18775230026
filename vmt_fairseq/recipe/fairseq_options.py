"""A program that tries commands on `fairseq-train`'s own parser, and trains nothing.

It reads a JSON list of argument lists, and prints a JSON list of problems, null for none.
"""

import contextlib
import json
import sys
from typing import NoReturn

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.source import suggest


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def find_problem(arguments: list[str]) -> str | None:
    from fairseq import models, options

    import vmt_fairseq.plugin  # noqa: F401

    # An architecture may read a checkpoint that an earlier stage has yet to write.
    models.ARCH_CONFIG_REGISTRY.clear()
    parser = options.get_training_parser()
    parser.error = _refuse
    try:
        _, unknown = options.parse_args_and_arch(parser, arguments, parse_known=True)
    except (InputError, ValueError, OSError) as error:
        return str(error)
    if unknown:
        option = unknown[0].partition("=")[0]
        known = parser._option_string_actions
        return f"fairseq-train has no option {option} here. {suggest(option, known)}"
    return None


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        problems = [find_problem(arguments) for arguments in json.load(sys.stdin)]
    print(json.dumps(problems))
