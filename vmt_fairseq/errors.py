"""The error that users can fix, and wording shared by its messages."""

from collections.abc import Sequence


class InputError(Exception):
    """Bad input or settings. The message names the file, the place and the fix."""


def name_some(names: Sequence[object], limit: int = 5) -> str:
    """List the first few of `names`, and count the rest."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
