"""Reading a file that has a line for each sentence of something else."""

from pathlib import Path

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines


def read_aligned(path: Path, count: int, counted: str) -> list[str]:
    """The `count` lines of a file. Empty ones may follow them."""
    lines = read_lines(path)
    if len(lines) < count or any(map(str.strip, lines[count:])):
        raise InputError(
            f"{path} has {len(lines):,} lines, but {counted} has {count:,}. "
            "They must match line by line, empty lines included."
        )
    return lines[:count]
