"""Scoring a finished run: the contents of `results.json`, and its table."""

import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from vmt_fairseq import __version__
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.evaluation.scores import score
from vmt_fairseq.files import read_lines, read_text
from vmt_fairseq.recipe.plan import Plan

logger = logging.getLogger(__name__)

METRICS = ("bleu", "chrf", "length_ratio")
#: One system's translations of one split, by seed.
Runs = dict[int | None, list[str]]


def collect_results(plan: Plan, out: Path) -> dict[str, Any]:
    systems: dict[str, dict[str, Any]] = {name: {} for name in plan.systems}
    if plan.data:
        data = PreparedData(plan.data.locate(out))
        for split in plan.scored_splits:
            logger.info("Scoring %s", split)
            for name, scores in _score_split(plan, out, data, split).items():
                systems[name][split] = scores
    return {
        "vmt_version": __version__,
        "recipe": str(plan.recipe.path),
        "overrides": plan.recipe.overrides,
        "systems": systems,
        "recall": {
            name: json.loads(read_text(file.locate(out))) for name, file in plan.recall.items()
        },
        "outputs": list(plan.outputs),
    }


def _score_split(plan: Plan, out: Path, data: PreparedData, split: str) -> dict[str, Any]:
    reference = data.text(split, data.manifest.target_lang)
    tokenize = data.manifest.bleu_tokenizer
    files = {name: system.translations[split] for name, system in plan.systems.items()}
    texts = {
        name: {seed: read_lines(file.locate(out)) for seed, file in runs.items()}
        for name, runs in files.items()
    }
    results = {}
    for name, runs in texts.items():
        scores = {seed: score(run, [reference], tokenize=tokenize) for seed, run in runs.items()}
        first = next(iter(scores.values()))
        columns = {metric: [each[metric] for each in scores.values()] for metric in METRICS}
        results[name] = {
            **{metric: statistics.fmean(values) for metric, values in columns.items()},
            **{
                f"{metric}_std": statistics.stdev(values) if len(values) > 1 else None
                for metric, values in columns.items()
            },
            **{key: first[key] for key in ("sentences", "signature", "chrf_signature")},
            "runs": [
                {
                    "seed": seed,
                    **{metric: each[metric] for metric in METRICS},
                    "translations": str(files[name][seed].locate(Path())),
                }
                for seed, each in scores.items()
            ],
        }
    for name, result in results.items():
        result["controls"] = {
            control: {
                "bleu_gain": result["bleu"] - results[control]["bleu"],
                **compare(texts[name], texts[control], reference, tokenize),
            }
            for control in plan.systems[name].controls
            if control in results
        }
    return results


class _PooledBLEU(BLEU):
    """BLEU whose hypotheses are tuples: one sentence's translations by every seed."""

    def _extract_corpus_statistics(self, hypotheses: Any, references: Any) -> Any:
        extract = super()._extract_corpus_statistics
        counts = [extract(run, references) for run in zip(*hypotheses, strict=True)]
        return np.mean(counts, axis=0).tolist()


def compare(system: Runs, control: Runs, reference: list[str], tokenize: str) -> dict[str, Any]:
    """sacreBLEU's paired bootstrap, over all seeds at once and for each seed.

    A sentence is drawn together with all its translations. Laying the seeds' outputs end to
    end would count it once for each seed, and overstate the evidence.
    """

    def test(ours: Sequence[list[str]], theirs: Sequence[list[str]]) -> tuple[float, str]:
        pair: Any = [("", list(zip(*runs, strict=True))) for runs in (theirs, ours)]
        metric = _PooledBLEU(tokenize=tokenize, force=True)
        signatures, table = PairedTest(pair, {"BLEU": metric}, [reference], test_type="bs")()
        results: Any = table["BLEU"]
        before, after = results
        # sacreBLEU counts strictly larger differences, so it calls equal outputs significant.
        return 1.0 if before.score == after.score else after.p_value, str(signatures["BLEU"])

    def run_of(runs: Runs, seed: int) -> list[list[str]]:
        return [runs[seed if seed in runs else None]]

    p_value, signature = test(list(system.values()), list(control.values()))
    seeds = [seed for seed in {**system, **control} if seed is not None]
    by_seed = {
        str(seed): test(run_of(system, seed), run_of(control, seed))[0]
        if len(seeds) > 1
        else p_value
        for seed in seeds
    }
    return {"p_value": p_value, "p_value_by_seed": by_seed, "signature": signature}


def format_results(results: dict[str, Any]) -> str:
    lines = []
    systems = results["systems"]
    for split, first in next(iter(systems.values()), {}).items():
        rows = [["system", "BLEU", "chrF", "length", "BLEU by seed", "against its controls"]]
        rows += [[name, *_cells(splits[split])] for name, splits in systems.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(f"{split}: {first['sentences']:,} sentences")
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"BLEU {first['signature']}", f"chrF {first['chrf_signature']}", ""]
    if lines:
        lines.append("Means over seeds, +- their standard deviation. p: paired bootstrap of BLEU.")
    for name, recall in results["recall"].items():
        ways = [
            f"{way.replace('_', ' ')} " + " / ".join(f"{recall[way][f'r{k}']:.1f}" for k in _RANKS)
            for way in ("text_to_video", "video_to_text")
        ]
        lines.append(f"Matcher's R@1 / 5 / 10 on {name}: {', '.join(ways)}")
    return "\n".join(lines)


_RANKS = (1, 5, 10)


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
            f"{test['bleu_gain']:+.2f} on {control} (p = {test['p_value']:.3f})"
            for control, test in scores["controls"].items()
        ),
    ]
