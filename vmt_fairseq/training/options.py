"""Checking option values."""

from collections.abc import Collection

from vmt_fairseq.errors import InputError


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} takes one of {', '.join(choices)}, not {value!r}.")
