"""The figures that fairseq logs as it trains, in its simple and its JSON format."""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

MAX_POINTS = 100
#: Pairs of an update and a value.
Curve = list[tuple[float, float]]

_FIGURES = re.compile(r"\| INFO \| ([^|\s]+) \| ((?:\{|epoch ).*num_updates.*)")
_LOADED = re.compile(r"\| fairseq\.trainer \| Loaded checkpoint .* @ (\d+) updates\)")
_DECODING = re.compile(r"\| validation (\w+): ([^;]+); subwords")
_PAIR = re.compile(r" ([^\W\d][\w.-]*)[= ](\S+?)(?=,| \||$)")


def read_curves(log: Path) -> dict[str, Curve]:
    """Curves named `train/FIGURE`, and `valid/FIGURE` for the first subset that is validated."""
    by_tag: dict[str, dict[float, dict[str, float]]] = defaultdict(dict)
    with open(log, encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if loaded := _LOADED.search(line):
                # What a killed run did after its last checkpoint is not in the model.
                for tag, rows in by_tag.items():
                    by_tag[tag] = {at: row for at, row in rows.items() if at <= int(loaded[1])}
            # A line that is still being written may end in the middle of a number.
            elif line.endswith("\n") and (found := _FIGURES.search(line)):
                figures = _figures(*found.groups())
                if (update := figures.pop("num_updates", None)) is not None:
                    by_tag[found[1]][update] = figures
    training = max(by_tag.pop("train_inner", {}), by_tag.pop("train", {}), key=len)
    curves = defaultdict(list)
    for kind, rows in (("train", training), ("valid", next(iter(by_tag.values()), {}))):
        for update, figures in sorted(rows.items()):
            for name, value in figures.items():
                curves[f"{kind}/{name}"].append((update, value))
    return {name: _thinned(curve) for name, curve in curves.items()}


def read_decodings(log: Path) -> dict[str, str]:
    """How validation decoded, such as `greedy`, for each curve whose log says so."""
    with open(log, encoding="utf-8", errors="replace") as lines:
        return {
            f"valid/{found[1]}": found[2] for line in lines if (found := _DECODING.search(line))
        }


def _figures(tag: str, text: str) -> dict[str, float]:
    written: dict[str, Any] = {}
    with suppress(ValueError):
        written = json.loads(text) if text[0] == "{" else dict(_PAIR.findall(text))
    figures = {}
    for name, value in written.items():
        with suppress(ValueError, TypeError):
            if math.isfinite(number := float(value)):
                figures[name.removeprefix(f"{tag}_")] = number
    return figures


def _thinned(curve: Curve) -> Curve:
    """Average neighbouring points down to `MAX_POINTS`, keeping the first and the last."""
    if len(curve) <= MAX_POINTS:
        return curve
    means = (part.mean(axis=0) for part in np.array_split(np.array(curve[1:-1]), MAX_POINTS - 2))
    return [curve[0], *((float(x), float(y)) for x, y in means), curve[-1]]
