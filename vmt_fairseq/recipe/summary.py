"""A run's results as the text that `vmt run` prints."""

from typing import Any

from vmt_fairseq.recipe.results import Results, Summary, SystemScores, gpu_caution


def format_results(results: Results) -> str:
    lines = []
    for split in results.splits.values():
        main = split.main_label
        rows = [
            ["system", *split.labels.values(), "length", f"{main} by seed", "against its controls"]
        ]
        rows += [[split.marked(name), *_cells(scores)] for name, scores in split.systems.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(f"{split.name}: {split.size}")
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [*split.signatures, *split.cautions, ""]
    if lines:
        lines.append("Means over seeds, +- their standard deviation.")
        lines.append(f"A gain in {main} has its two-sided p, and in brackets its 95% interval.")
    if caution := gpu_caution(results.gpus):
        lines.append(caution)
    for name, recall in results.recall.items():
        lines += [_recall_line(name, each) for each in recall["languages"].values()]
    lines += [_awareness_line(name, probe) for name, probe in results.awareness.items()]
    return "\n".join(lines)


def _mean(summary: Summary) -> str:
    return f"{summary.mean:5.2f}" + ("" if summary.std is None else f" +- {summary.std:.2f}")


def _cells(scores: SystemScores) -> list[str]:
    main = scores.main_metric
    gains = {control: each.gains[main] for control, each in scores.controls.items()}
    return [
        *map(_mean, scores.metrics.values()),
        f"{scores.length_ratio.mean:.3f}",
        " ".join(f"{run.scores[main]:.2f}" for run in scores.runs if run.seed is not None),
        "; ".join(
            f"{gain.value:+.2f} on {control} (p = {gain.p_value:.3f}) "
            + "[{:+.2f}, {:+.2f}]".format(*gain.interval)
            for control, gain in gains.items()
        ),
    ]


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
