"""Scoring a run's systems, and testing each against its controls."""

import json
import logging
import statistics
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.evaluation.metrics import METRICS, Bleu, Metric, MetricSettings
from vmt_fairseq.evaluation.significance import Bootstrap, Resampled
from vmt_fairseq.files import check_line_counts, read_lines, read_text
from vmt_fairseq.recipe.facts import StageFacts, splits_that_chose
from vmt_fairseq.recipe.kept_start import kept_starts
from vmt_fairseq.recipe.plan import Plan
from vmt_fairseq.recipe.records import Scoring, Translations
from vmt_fairseq.recipe.results import (
    LENGTH_RATIO,
    VALIDATION,
    WITH_VIDEO,
    Comparison,
    Gain,
    SeedScores,
    SplitScores,
    Summary,
    SystemScores,
)
from vmt_fairseq.recipe.stage import File

logger = logging.getLogger(__name__)

#: One metric's scores of one system, by seed.
BySeed = dict[int | None, Resampled]


def plan_scoring(plan: Plan) -> Scoring:
    def path(file: File) -> str:
        return str(file.locate(Path()))

    return Scoring(
        data=path(plan.data) if plan.data else None,
        video_features=path(plan.video_features) if plan.video_features else None,
        metrics=plan.metrics,
        runs={
            split: {
                name: [
                    Translations(seed, path(file))
                    for seed, file in system.translations[split].items()
                ]
                for name, system in plan.systems.items()
                if split in system.translations
            }
            for split in plan.scored_splits
            if any(split in system.translations for system in plan.systems.values())
        },
        controls={name: system.controls for name, system in plan.systems.items()},
        recall={name: path(file) for name, file in plan.recall.items()},
        awareness={name: path(file) for name, file in plan.awareness.items()},
        settings={name: each.settings for name, each in plan.systems.items() if each.settings},
        winners=plan.winners,
    )


def metrics_for(data: PreparedData, names: Sequence[str]) -> dict[str, Metric]:
    settings = MetricSettings(data.manifest.bleu_tokenizer, data.manifest.target_lang)
    return {name: metric(settings) for name, metric in METRICS.items() if name in names}


def read_measurements(files: dict[str, str], out: Path) -> dict[str, Any]:
    return {name: json.loads(read_text(out / file)) for name, file in files.items()}


def score_splits(
    scoring: Scoring, facts: dict[str, StageFacts], out: Path
) -> dict[str, SplitScores]:
    if not scoring.runs:
        return {}
    assert scoring.data
    data, scored = PreparedData(out / scoring.data), {}
    metrics = metrics_for(data, scoring.metrics)
    for split, systems in scoring.runs.items():
        logger.info("Scoring %s", split)
        references, counted = data.references(split), {}
        for run in (run for runs in systems.values() for run in runs):
            lines = read_lines(out / run.translations)
            check_line_counts({out / run.translations: lines, f"split {split}": references[0]})
            counted[run] = {
                name: each.statistics(lines, references) for name, each in metrics.items()
            }
        ids = data.ids(split) if data.counts(split).has_ids else [""] * len(references[0])
        parts = {split: list(range(len(ids)))}
        if scoring.video_features and any(ids):
            with closing(FeatureStore(out / scoring.video_features)) as store:
                with_video = [row for row, video in enumerate(ids) if video in store]
            if 0 < len(with_video) < len(ids):
                parts[split + WITH_VIDEO] = with_video

        for part, rows in parts.items():
            scorer = _Scorer(metrics, len(references), counted, ids, rows)
            leaked = data.pairs_in_training(split) if part == split else None
            scored[part] = SplitScores(part, {})
            for name, runs in systems.items():
                controls = [control for control in scoring.controls[name] if control in systems]
                scored[part].systems[name] = SystemScores(
                    sentences=len(rows),
                    metrics={metric: scorer.summary(metric, runs) for metric in metrics},
                    length_ratio=_summary([scorer.scores[run][LENGTH_RATIO] for run in runs]),
                    runs=[
                        SeedScores(run.seed, run.translations, scorer.scores[run]) for run in runs
                    ],
                    controls={each: scorer.comparison(runs, systems[each]) for each in controls},
                    chose_checkpoint=split in splits_that_chose(runs[0].translations, facts),
                    pairs_in_training=leaked,
                    kept_starts=kept_starts([run.translations for run in runs], facts, out),
                    settings=scoring.settings.get(name, {}),
                    won_sweep=split == VALIDATION and name in scoring.winners,
                )
    return scored


class _Scorer:
    """Every run's scores on some `rows` of a split, and on the same resamples of them."""

    def __init__(
        self,
        metrics: dict[str, Metric],
        references: int,
        counted: dict[Translations, dict[str, np.ndarray]],
        ids: Sequence[str],
        rows: list[int],
    ) -> None:
        self._signatures = {name: metric.signature(references) for name, metric in metrics.items()}
        self._bootstrap = Bootstrap(len(rows), [ids[row] for row in rows])
        keys = [(run, name) for run in counted for name in metrics]
        wanted = [(metrics[name], counted[run][name][rows]) for run, name in keys]
        self._resampled = dict(zip(keys, self._bootstrap.resample(wanted), strict=True))
        self.scores = {
            run: {name: self._resampled[run, name].score for name in metrics}
            | {LENGTH_RATIO: Bleu.length_ratio(counted[run]["bleu"][rows])}
            for run in counted
        }

    def _by_seed(self, metric: str, runs: list[Translations]) -> BySeed:
        return {run.seed: self._resampled[run, metric] for run in runs}

    def summary(self, metric: str, runs: list[Translations]) -> Summary:
        seeds = list(self._by_seed(metric, runs).values())
        interval = self._bootstrap.interval(Resampled.over_seeds(seeds).draws)
        return _summary([each.score for each in seeds], interval, self._signatures[metric])

    def comparison(self, system: list[Translations], control: list[Translations]) -> Comparison:
        gains = {
            metric: compare(
                self._by_seed(metric, system), self._by_seed(metric, control), self._bootstrap
            )
            for metric in self._signatures
        }
        return Comparison(gains, self._bootstrap.signature)


def _summary(
    values: list[float], interval: list[float] | None = None, signature: str | None = None
) -> Summary:
    std = statistics.stdev(values) if len(values) > 1 else None
    return Summary(statistics.fmean(values), std, interval, signature)


def compare(system: BySeed, control: BySeed, bootstrap: Bootstrap) -> Gain:
    """The paired test over all seeds at once, and for each seed that both sides have."""
    means = (Resampled.over_seeds(list(side.values())) for side in (system, control))
    pooled, by_seed = bootstrap.test(*means), {}
    for seed in {**system, **control}:
        ours, theirs = (side.get(seed, side.get(None)) for side in (system, control))
        if seed is not None and ours and theirs:
            by_seed[str(seed)] = bootstrap.test(ours, theirs).p_value
    return Gain(pooled.gain, pooled.interval, pooled.p_value, by_seed)
