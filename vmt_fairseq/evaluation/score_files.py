"""Reading per-sentence scores that another tool made."""

import math
from collections.abc import Sequence
from pathlib import Path

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_filled_lines


def _read_scores(path: Path) -> list[float]:
    scores = []
    for number, line in enumerate(read_filled_lines(path), 1):
        try:
            scores.append(float(line))
        except ValueError:
            scores.append(math.nan)
        if not abs(scores[-1]) < 1e100:
            raise InputError(
                f"{path}, line {number}: {line[:40]!r} is not a score. Give one number for each "
                "sentence, with a decimal point and no header."
            )
    return scores


def read_score_files(paths: Sequence[Path]) -> list[list[float]]:
    """The numbers of several different files, which match line by line."""
    columns: dict[Path, list[float]] = {}
    for path in paths:
        if path.resolve() in columns:
            raise InputError(f"{path} is given twice. Give each file of scores once.")
        columns[path.resolve()] = scores = _read_scores(path)
        expected = len(next(iter(columns.values())))
        if len(scores) != expected:
            raise InputError(
                f"{paths[0]} has {expected:,} scores, but {path} has {len(scores):,}. "
                "They must match line by line."
            )
    return list(columns.values())
