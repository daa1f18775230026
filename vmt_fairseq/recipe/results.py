"""Scoring a run: the contents of `results.json`, and its table."""

import json
import logging
import statistics
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from vmt_fairseq import __version__
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.evaluation.scores import Bootstrap, interval, score
from vmt_fairseq.files import read_lines, read_text
from vmt_fairseq.recipe.plan import Plan
from vmt_fairseq.recipe.stage import File

logger = logging.getLogger(__name__)

METRICS = ("bleu", "chrf", "length_ratio")
#: Follows a split's name, for its sentences that have features.
WITH_VIDEO = "+video"
#: One system's translations of one split, by seed.
Runs = dict[int | None, list[str]]


@dataclass
class Scoring:
    """What a plan's results are made from, as plain JSON. Paths start at the run's folder."""

    data: str | None = None
    video_features: str | None = None
    #: By split, then by system: the `seed` and the `translations` of each run.
    runs: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)
    controls: dict[str, list[str]] = field(default_factory=dict)
    recall: dict[str, str] = field(default_factory=dict)
    awareness: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Scoring":
        def path(file: File) -> str:
            return str(file.locate(Path()))

        return cls(
            data=path(plan.data) if plan.data else None,
            video_features=path(plan.video_features) if plan.video_features else None,
            runs={
                split: {
                    name: [
                        {"seed": seed, "translations": path(file)}
                        for seed, file in system.translations[split].items()
                    ]
                    for name, system in plan.systems.items()
                }
                for split in plan.scored_splits
            },
            controls={name: system.controls for name, system in plan.systems.items()},
            recall={name: path(file) for name, file in plan.recall.items()},
            awareness={name: path(file) for name, file in plan.awareness.items()},
        )


def collect_results(plan: Plan, out: Path) -> dict[str, Any]:
    scoring = Scoring.of(plan)
    awareness = read_measurements(scoring.awareness, out)
    for probe in awareness.values():
        for measure in probe["measures"].values():
            measure.pop("differences", None)
    return {
        "vmt_version": __version__,
        "recipe": str(plan.recipe.path),
        "overrides": plan.recipe.overrides,
        "systems": score_systems(scoring, out),
        "recall": read_measurements(scoring.recall, out),
        "awareness": awareness,
        "outputs": list(plan.outputs),
    }


def read_measurements(files: dict[str, str], out: Path) -> dict[str, Any]:
    return {name: json.loads(read_text(out / file)) for name, file in files.items()}


def score_systems(scoring: Scoring, out: Path) -> dict[str, dict[str, Any]]:
    """By system, then by split."""
    systems: dict[str, dict[str, Any]] = {name: {} for name in scoring.controls}
    for split, runs in scoring.runs.items():
        assert scoring.data
        data = PreparedData(out / scoring.data)
        reference = data.text(split, data.manifest.target_lang)
        texts = {
            name: {run["seed"]: read_lines(out / run["translations"]) for run in each}
            for name, each in runs.items()
        }
        parts = {split: (reference, texts)}
        if scoring.video_features and data.counts(split).has_ids:
            with closing(FeatureStore(out / scoring.video_features)) as store:
                has_video = [video in store for video in data.ids(split)]
            if any(has_video) and not all(has_video):
                parts[split + WITH_VIDEO] = _only(has_video, reference, texts)
        for part, (reference, texts) in parts.items():
            logger.info("Scoring %s", part)
            scored = _score_split(texts, scoring.controls, reference, data.manifest.bleu_tokenizer)
            for name, scores in scored.items():
                for run, source in zip(scores["runs"], runs[name], strict=True):
                    run |= source
                systems[name][part] = scores
    return systems


def _only(
    wanted: list[bool], reference: list[str], texts: dict[str, Runs]
) -> tuple[list[str], dict[str, Runs]]:
    return list(compress(reference, wanted)), {
        name: {seed: list(compress(run, wanted)) for seed, run in runs.items()}
        for name, runs in texts.items()
    }


def _score_split(
    texts: dict[str, Runs], controls: dict[str, list[str]], reference: list[str], tokenize: str
) -> dict[str, Any]:
    results, resampled, bootstrap = {}, {}, Bootstrap([reference], tokenize)
    for name, runs in texts.items():
        scores = {seed: score(run, [reference], tokenize=tokenize) for seed, run in runs.items()}
        first = next(iter(scores.values()))
        columns = {metric: [each[metric] for each in scores.values()] for metric in METRICS}
        resampled[name] = bootstrap.resampled_bleu(list(runs.values()))
        results[name] = {
            **{metric: statistics.fmean(values) for metric, values in columns.items()},
            **{
                f"{metric}_std": statistics.stdev(values) if len(values) > 1 else None
                for metric, values in columns.items()
            },
            "bleu_interval": interval(resampled[name]),
            **{key: first[key] for key in ("sentences", "signature", "chrf_signature")},
            "runs": [
                {"seed": seed, **{metric: each[metric] for metric in METRICS}}
                for seed, each in scores.items()
            ],
        }
    for name, result in results.items():
        result["controls"] = {
            control: {
                "bleu_gain": result["bleu"] - results[control]["bleu"],
                "bleu_gain_interval": interval(resampled[name] - resampled[control]),
                **compare(texts[name], texts[control], bootstrap),
            }
            for control in controls[name]
            if control in results
        }
    return results


def compare(system: Runs, control: Runs, bootstrap: Bootstrap) -> dict[str, Any]:
    """The paired test over all seeds at once, and for each seed that both sides have."""
    pooled = bootstrap.test(list(system.values()), list(control.values()))
    seeds = [seed for seed in {**system, **control} if seed is not None]
    by_seed = {}
    for seed in seeds:
        ours, theirs = (runs.get(seed, runs.get(None)) for runs in (system, control))
        if ours is not None and theirs is not None:
            test = bootstrap.test([ours], [theirs]) if len(seeds) > 1 else pooled
            by_seed[str(seed)] = test["p_value"]
    return {
        "p_value": pooled["p_value"],
        "p_value_by_seed": by_seed,
        "signature": pooled["test_signature"],
    }


def format_results(results: dict[str, Any]) -> str:
    lines = []
    systems = results["systems"]
    for split, first in next(iter(systems.values()), {}).items():
        rows = [["system", "BLEU", "chrF", "length", "BLEU by seed", "against its controls"]]
        rows += [[name, *_cells(splits[split])] for name, splits in systems.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        which = " that have features" if split.endswith(WITH_VIDEO) else ""
        lines.append(f"{split}: {first['sentences']:,} sentences{which}")
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"BLEU {first['signature']}", f"chrF {first['chrf_signature']}", ""]
    if lines:
        lines.append("Means over seeds, +- their standard deviation. p: paired bootstrap of BLEU.")
        lines.append("In brackets: the gain's 95% interval, which is stricter than p.")
    for name, recall in results["recall"].items():
        # Stored results may have one language only, at the top.
        lines += [
            _recall_line(name, each) for each in recall.get("languages", {"": recall}).values()
        ]
    lines += [_awareness_line(name, probe) for name, probe in results["awareness"].items()]
    return "\n".join(lines)


def _recall_line(name: str, recall: dict[str, Any]) -> str:
    ways = [
        f"{way.replace('_', ' ')} " + " / ".join(f"{recall[way][f'r{k}']:.1f}" for k in (1, 5, 10))
        for way in ("text_to_video", "video_to_text")
    ]
    return f"Matcher's R@1 / 5 / 10 on {name} ({recall['lang']}): {', '.join(ways)}"


def _awareness_line(name: str, probe: dict[str, Any]) -> str:
    figures = {
        key: f"{measure['awareness']:+.4f} (p = {measure['p_value_of_mean']:.2g})"
        for key, measure in probe["measures"].items()
    }
    similarity = figures.pop("similarity", None)
    found = ", ".join(f"{key} {figure}" for key, figure in figures.items())
    line = f"Awareness of {name} on {probe['split']}: "
    line += found if probe["reads_video"] else "0 by construction, as it reads no video"
    if similarity:
        line += f". Matcher's cosine, own video minus others (not awareness): {similarity}"
    return line


def _cells(scores: dict[str, Any]) -> list[str]:
    def mean(metric: str) -> str:
        spread = scores[f"{metric}_std"]
        return f"{scores[metric]:5.2f}" + ("" if spread is None else f" +- {spread:.2f}")

    runs = scores["runs"]
    return [
        mean("bleu"),
        mean("chrf"),
        f"{scores['length_ratio']:.3f}",
        " ".join(f"{run['bleu']:.2f}" for run in runs if run["seed"] is not None),
        "; ".join(
            f"{test['bleu_gain']:+.2f} on {control} (p = {test['p_value']:.3f}) "
            + "[{:+.2f}, {:+.2f}]".format(*test["bleu_gain_interval"])
            for control, test in scores["controls"].items()
        ),
    ]
