"""A run's results, and their form in `results.json`."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from vmt_fairseq.evaluation.metrics import METRICS
from vmt_fairseq.evaluation.significance import LEVEL
from vmt_fairseq.recipe.kept_start import KeptStart
from vmt_fairseq.recipe.records import FORMAT_VERSION

#: Added to a split's name, for the scores on only those sentences that have features.
WITH_VIDEO = "+video"
LENGTH_RATIO = "length_ratio"
#: The split that chooses the winners of a sweep.
VALIDATION = "valid"


def _key(metric: str, name: str) -> str:
    """BLEU's keys have no prefix, as in `p_value`. Other metrics' do, as in `chrf_p_value`."""
    return name if metric == "bleu" else f"{metric}_{name}"


@dataclass(frozen=True)
class SeedScores:
    #: None for a system that no seed affects.
    seed: int | None
    translations: str
    #: By metric, and the length ratio.
    scores: dict[str, float]


@dataclass(frozen=True)
class Summary:
    """One figure over a system's seeds."""

    mean: float
    #: The sample standard deviation; None for one run.
    std: float | None
    interval: list[float] | None = None
    signature: str | None = None


@dataclass(frozen=True)
class Gain:
    """A system's mean score minus its control's."""

    value: float
    interval: list[float]
    #: None in stored results whose test is out of date.
    p_value: float | None
    p_value_by_seed: dict[str, float]

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < LEVEL


@dataclass(frozen=True)
class Comparison:
    #: By metric.
    gains: dict[str, Gain]
    signature: str

    def as_json(self) -> dict[str, Any]:
        flat: dict[str, Any] = {"signature": self.signature}
        for metric, gain in self.gains.items():
            flat |= {
                f"{metric}_gain": gain.value,
                f"{metric}_gain_interval": gain.interval,
                _key(metric, "p_value"): gain.p_value,
                _key(metric, "p_value_by_seed"): gain.p_value_by_seed,
            }
        return flat

    @classmethod
    def from_json(cls, flat: dict[str, Any]) -> "Comparison":
        gains = {
            metric: Gain(
                flat[f"{metric}_gain"],
                flat[f"{metric}_gain_interval"],
                flat[_key(metric, "p_value")],
                flat[_key(metric, "p_value_by_seed")],
            )
            for metric in METRICS
            if f"{metric}_gain" in flat
        }
        return cls(gains, flat["signature"])


@dataclass(frozen=True)
class SystemScores:
    """One system on one split."""

    sentences: int
    metrics: dict[str, Summary]
    length_ratio: Summary
    runs: list[SeedScores]
    controls: dict[str, Comparison]
    #: Whether this split also picked the system's checkpoint, or one that it was trained from.
    chose_checkpoint: bool
    #: How many of the split's pairs also stand in the training split, if that is known.
    pairs_in_training: int | None
    #: The fine-tunings behind the system whose best checkpoint is only their start.
    kept_starts: list[KeptStart]
    #: In a sweep: the settings that change the system, and whether this split chose them.
    settings: dict[str, str] = field(default_factory=dict)
    won_sweep: bool = False

    @property
    def main_metric(self) -> str:
        """The metric that tables lead with, and that chooses a sweep's winner."""
        return "cider" if "cider" in self.metrics else "bleu"

    @property
    def main(self) -> Summary:
        return self.metrics[self.main_metric]

    @property
    def mark(self) -> str:
        """What a table must show beside the system's name, if anything."""
        stages = ", ".join(each.stage for each in self.kept_starts)
        marks = ["winner" if self.won_sweep else "", f"start kept in {stages}" if stages else ""]
        return "; ".join(filter(None, marks))

    def as_json(self) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, summary in {**self.metrics, LENGTH_RATIO: self.length_ratio}.items():
            flat |= {name: summary.mean, f"{name}_std": summary.std}
        for name, summary in self.metrics.items():
            flat |= {
                f"{name}_interval": summary.interval,
                _key(name, "signature"): summary.signature,
            }
        if self.settings:
            flat |= {"settings": self.settings, "won_sweep": self.won_sweep}
        return flat | {
            "sentences": self.sentences,
            "chose_checkpoint": self.chose_checkpoint,
            "pairs_in_training": self.pairs_in_training,
            "kept_starts": [asdict(each) for each in self.kept_starts],
            "runs": [
                {"seed": run.seed, **run.scores, "translations": run.translations}
                for run in self.runs
            ],
            "controls": {name: each.as_json() for name, each in self.controls.items()},
        }

    @classmethod
    def from_json(cls, flat: dict[str, Any]) -> "SystemScores":
        def summary(name: str) -> Summary:
            interval, signature = flat.get(f"{name}_interval"), flat.get(_key(name, "signature"))
            return Summary(flat[name], flat[f"{name}_std"], interval, signature)

        metrics = [name for name in METRICS if name in flat]
        return cls(
            sentences=flat["sentences"],
            metrics={name: summary(name) for name in metrics},
            length_ratio=summary(LENGTH_RATIO),
            runs=[
                SeedScores(
                    run["seed"],
                    run["translations"],
                    {name: run[name] for name in (*metrics, LENGTH_RATIO)},
                )
                for run in flat["runs"]
            ],
            controls={name: Comparison.from_json(each) for name, each in flat["controls"].items()},
            chose_checkpoint=flat["chose_checkpoint"],
            pairs_in_training=flat["pairs_in_training"],
            kept_starts=[KeptStart(**each) for each in flat["kept_starts"]],
            settings=flat.get("settings", {}),
            won_sweep=flat.get("won_sweep", False),
        )


@dataclass(frozen=True)
class SplitScores:
    """Every system on one split, or on its sentences that have features."""

    name: str
    systems: dict[str, SystemScores]

    @property
    def _first(self) -> SystemScores:
        return next(iter(self.systems.values()))

    @property
    def size(self) -> str:
        which = " that have features" if self.name.endswith(WITH_VIDEO) else ""
        return f"{self._first.sentences:,} sentences{which}"

    @property
    def labels(self) -> dict[str, str]:
        return {name: METRICS[name].label for name in self._first.metrics}

    @property
    def main_metric(self) -> str:
        return self._first.main_metric

    @property
    def main_label(self) -> str:
        return METRICS[self.main_metric].label

    def marked(self, system: str) -> str:
        mark = self.systems[system].mark
        return f"{system} ({mark})" if mark else system

    @property
    def comparisons(self) -> list[tuple[str, str, Comparison]]:
        """Each with its system's name and its control's."""
        return [
            (name, control, comparison)
            for name, scores in self.systems.items()
            for control, comparison in scores.controls.items()
        ]

    @property
    def signatures(self) -> list[str]:
        lines = [
            f"{self.labels[name]} {each.signature}" for name, each in self._first.metrics.items()
        ]
        tests = {each.signature for _, _, each in self.comparisons if each.signature}
        return lines + [f"test {signature}" for signature in sorted(tests)]

    @property
    def cautions(self) -> list[str]:
        """Why these scores may mislead."""
        kept = (each for system in self.systems.values() for each in system.kept_starts)
        cautions = [str(each) for each in dict.fromkeys(kept)]
        if chosen := [name for name, each in self.systems.items() if each.chose_checkpoint]:
            cautions.append(
                f"These sentences also chose the checkpoint of {', '.join(chosen)}, "
                "which flatters the score."
            )
        if any(each.won_sweep for each in self.systems.values()):
            cautions.append(
                f"This split chose the winners of the sweep by their {self.main_label}, which "
                "flatters their scores and p-values here. Only the winners are scored on other "
                "splits."
            )
        if leaked := self._first.pairs_in_training:
            cautions.append(
                f"Pairs of this split that also stand in the training data: {leaked:,}."
            )
        return cautions


@dataclass(frozen=True)
class Results:
    vmt_version: str
    recipe: str
    overrides: list[str]
    splits: dict[str, SplitScores]
    #: The JSON that `vmt retrieve` and `vmt probe awareness` printed.
    recall: dict[str, Any]
    awareness: dict[str, Any]
    outputs: list[str]
    #: These two are by stage.
    warnings: dict[str, list[str]]
    gpus: dict[str, list[int]]
    #: A sentence for each handed-out model that validates worse than its first control.
    worse_outputs: list[str] = field(default_factory=list)
    #: Whether they were stored by a release whose test of significance was too lenient.
    outdated: bool = False

    def as_json(self) -> dict[str, Any]:
        systems: dict[str, dict[str, Any]] = {}
        for split in self.splits.values():
            for name, scores in split.systems.items():
                systems.setdefault(name, {})[split.name] = scores.as_json()
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        del plain["splits"], plain["outdated"]
        return {"format_version": FORMAT_VERSION, **plain, "systems": systems}

    @classmethod
    def from_json(cls, stored: dict[str, Any], *, outdated: bool = False) -> "Results":
        splits: dict[str, SplitScores] = {}
        for name, scored in stored["systems"].items():
            for split, flat in scored.items():
                splits.setdefault(split, SplitScores(split, {}))
                splits[split].systems[name] = SystemScores.from_json(flat)
        plain = {key: value for key, value in stored.items() if key != "systems"}
        return cls(**plain, splits=splits, outdated=outdated)


def gpu_caution(gpus: dict[str, list[int]]) -> str | None:
    """A sentence on trainings that ran on different numbers of GPUs, if any did."""
    if len({number for numbers in gpus.values() for number in numbers}) < 2:
        return None
    each = (f"{name} on {' and '.join(map(str, numbers))}" for name, numbers in gpus.items())
    return f"The trainings had different numbers of GPUs, and so of batches: {', '.join(each)}."
