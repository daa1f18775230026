"""The geometry of the page's charts. The template draws them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vmt_fairseq.evaluation.metrics import METRICS
from vmt_fairseq.recipe.facts import Kind, StageFacts
from vmt_fairseq.recipe.logs import Curve, read_curves, read_decodings
from vmt_fairseq.recipe.process import LOG
from vmt_fairseq.recipe.results import SplitScores, SystemScores
from vmt_fairseq.recipe.stage import VARIANT
from vmt_fairseq.report.run import Run, State

#: The plot's edges within a chart of 320 by 180.
LEFT, RIGHT, TOP, BOTTOM = 42, 304, 8, 156
_BINS = 24
#: The curves that are drawn, in this order. `reward_*` is any reward.
_TITLES = {
    **{f"valid/{name}": f"Validation {metric.label}" for name, metric in METRICS.items()},
    "valid/greedy_bleu": "Validation BLEU, greedy",
    "valid/rsum": "Validation recall, summed",
    "train/reward_bleu": "Text reward of samples",
    "train/reward_matcher": "Visual reward of samples",
    "train/reward_*": "Reward “{}” of samples",
    "train/length_ratio": "Length ratio of samples",
    "train/greedy_length_ratio": "Length ratio, greedy",
    "train/repetition": "Repetition in samples",
    "train/gate": "Gate",
    "train/grounding_loss": "Grounding loss",
}


@dataclass(frozen=True)
class Axis:
    """Maps values to positions from `start` to `end`."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "Axis":
        """An axis that ends on round numbers."""
        low, high = min(values), max(values)
        if math.isclose(low, high, abs_tol=1e-9):
            margin = abs(low) / 20 or 1
            low, high = low - margin, high + margin
        unit = 10 ** math.floor(math.log10((high - low) / 4))
        step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= 6)
        return cls(math.floor(low / step) * step, math.ceil(high / step) * step, step, start, end)

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        steps = range(round(self.low / self.step), round(self.high / self.step) + 1)
        unit, suffix = (1000, "k") if self.step >= 1000 else (1, "")
        return [
            (self.at(n * self.step), f"{n * self.step / unit:g}{suffix}" if n else "0")
            for n in steps
        ]


@dataclass(frozen=True)
class Line:
    name: str
    #: Which colour and dashes it has.
    style: int
    last: tuple[float, float]
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class ChartGroup:
    title: str
    #: The stages that have lines, named without their seeds.
    families: list[str]
    #: The stages that logged nothing to draw.
    silent: list[str]
    charts: list[Chart]


#: A training's curves, each by its place among `_TITLES` and its title.
_Curves = dict[tuple[int, str], Curve]


def training_charts(run: Run) -> list[ChartGroup]:
    """A group of charts for each kind of training, whose stages can share their axes."""
    groups: dict[str, list[tuple[str, _Curves]]] = defaultdict(list)
    for stage in run.stages.values():
        log = run.folder / stage.name / LOG
        if stage.facts.kind.trains and stage.state is not State.WAITING and log.is_file():
            groups[_group_title(stage.facts)].append((stage.family, _titled_curves(log)))
    drawn = [_group(title, trainings) for title, trainings in groups.items()]
    # Groups with a single chart come first, so that the page can put them side by side.
    return sorted(drawn, key=lambda group: len(group.charts) > 1)


def _group_title(facts: StageFacts) -> str:
    if facts.kind is Kind.MATCHER_TRAINING:
        return "Matcher"
    kind = facts.kind.value.capitalize()
    return f"{kind}, into {facts.target_lang}" if facts.target_lang else kind


def _titled_curves(log: Path) -> _Curves:
    """The title names the decoding, so that scores of different searches share no chart."""
    decodings, titled = read_decodings(log), {}
    for name, curve in read_curves(log).items():
        is_other_reward = name not in _TITLES and name.startswith("train/reward_")
        if (pattern := "train/reward_*" if is_other_reward else name) in _TITLES:
            title = _TITLES[pattern].format(name.removeprefix("train/reward_"))
            if name in decodings and not title.endswith(decodings[name]):
                title += f", {decodings[name]}"
            titled[list(_TITLES).index(pattern), title] = curve
    return titled


def _group(title: str, trainings: list[tuple[str, _Curves]]) -> ChartGroup:
    families = list(dict.fromkeys(family for family, curves in trainings if curves))
    charts = []
    for key in sorted({key for _, curves in trainings for key in curves}):
        drawn = [(family, curves[key]) for family, curves in trainings if key in curves]
        updates, values = zip(*(point for _, curve in drawn for point in curve), strict=True)
        x, y = Axis.over([0, 4, *updates], LEFT, RIGHT), Axis.over(values, BOTTOM, TOP)
        lines = [
            Line(family, families.index(family), curve[-1], [(x.at(a), y.at(b)) for a, b in curve])
            for family, curve in drawn
        ]
        charts.append(Chart(key[1], x, y, lines))
    silent = dict.fromkeys(family for family, _ in trainings if family not in families)
    return ChartGroup(title, families, list(silent), charts)


@dataclass(frozen=True)
class SweepChart:
    """The main validation score against the values of one setting, which are evenly spaced."""

    setting: str
    #: The position and the label of each value.
    ticks: list[tuple[float, str]]
    y: Axis
    #: For each system and choice of the other settings, its candidates' places and scores.
    lines: dict[str, list[tuple[float, float, SystemScores]]]


def sweep_chart(validation: SplitScores) -> SweepChart | None:
    swept = [scores.settings for scores in validation.systems.values() if scores.settings]
    if not swept:
        return None
    fullest = max(swept, key=len)
    setting = next(iter(fullest))
    values = list(dict.fromkeys(each[setting] for each in swept if setting in each))
    with suppress(ValueError):
        values = sorted(values, key=float)
    x = Axis(-0.5, len(values) - 0.5, 1, LEFT, RIGHT)
    y = Axis.over([scores.main.mean for scores in validation.systems.values()], BOTTOM, TOP)
    lines = defaultdict(list)
    for place, value in enumerate(values):
        for name, scores in validation.systems.items():
            # A system that the setting does not change is a level line to compare with.
            if scores.settings.get(setting, value) == value:
                line = name.replace(f"{VARIANT}{setting}={value}", "", 1)
                lines[line].append((x.at(place), y.at(scores.main.mean), scores))
    return SweepChart(setting, [(x.at(n), value) for n, value in enumerate(values)], y, dict(lines))


def gain_axis(split: SplitScores) -> Axis:
    gains = (each.gains[split.main_metric] for _, _, each in split.comparisons)
    ends = [end for gain in gains for end in gain.interval]
    return Axis.over([0, *ends], 16, 204)


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    above: bool
    count: int


@dataclass(frozen=True)
class Histogram:
    above: int
    below: int
    zero: int
    bars: list[Bar] = field(default_factory=list)
    x: Axis | None = None
    y: Axis | None = None
    width: float = (RIGHT - LEFT) / _BINS


def histogram(differences: Sequence[float]) -> Histogram:
    """Bars on either side of zero. Exact zeros are only counted, or they would dwarf the rest."""
    values = np.array(differences, dtype=float)
    above, below, zero = (int(side.sum()) for side in (values > 0, values < 0, values == 0))
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return Histogram(above, below, zero)
    reach = float(np.percentile(abs(values), 98))
    x = Axis.over([-reach, reach], LEFT, RIGHT)
    edges = np.linspace(x.low, x.high, _BINS + 1)
    # Each sign is binned separately, so that rounding never puts a value on the wrong side of zero.
    steps = np.ceil(abs(values) / (edges[1] - edges[0])).clip(1, _BINS // 2).astype(int)
    heights = np.bincount(_BINS // 2 + np.where(values > 0, steps - 1, -steps), minlength=_BINS)
    y = Axis.over([0, max(4, heights.max())], BOTTOM, TOP)
    bars = [
        Bar(x.at(edges[n]), y.at(height), n >= _BINS // 2, height)
        for n, height in enumerate(heights.tolist())
        if height
    ]
    return Histogram(above, below, zero, bars, x, y)
