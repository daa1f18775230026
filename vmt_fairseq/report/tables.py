"""A run's results as LaTeX for a paper, and as CSV for a spreadsheet."""

import csv
import io
from collections.abc import Iterator

from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import METRICS
from vmt_fairseq.recipe.results import Gain, SplitScores, Summary, SystemScores, gpu_caution
from vmt_fairseq.report.run import Run, State

Cell = str | int | float | bool | None

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    # These would join their neighbours in a ligature, or become an argument of the \\ before them.
    | {character: f"{{{character}}}" for character in "-`[]*"}
)
_DAGGER = r"$^{\dagger}$"
#: A spreadsheet runs a cell that begins with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _splits(run: Run) -> list[SplitScores]:
    if not (splits := list(run.scores().values())):
        raise InputError(f"{run.folder} has no scored system, so there is no table of results.")
    return splits


def _notes(run: Run, split: SplitScores) -> list[str]:
    unfinished = None if run.state is State.FINISHED else "The run is not finished."
    worse = run.results.worse_outputs if run.results else []
    notes = [run.progress.note, unfinished, *worse, *split.cautions, gpu_caution(run.gpus)]
    return [note for note in notes if note]


def as_csv(run: Run) -> str:
    """A row for each system and control, and one for a system that has no control."""
    rows = [row for split in _splits(run) for row in _csv_rows(run, split)]
    text = io.StringIO()
    fullest = max(rows, key=len)
    writer = csv.DictWriter(text, list(fullest))
    writer.writeheader()
    writer.writerows({column: _inert(cell) for column, cell in row.items()} for row in rows)
    # Without a byte-order mark, Excel reads the file in the system's own encoding.
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def _inert(cell: Cell) -> Cell:
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        else cell
    )


def _csv_rows(run: Run, split: SplitScores) -> Iterator[dict[str, Cell]]:
    ending: dict[str, Cell] = {
        "signatures": "; ".join(split.signatures),
        "notes": " ".join(_notes(run, split)),
    }
    for name, scores in split.systems.items():
        row: dict[str, Cell] = {
            "split": split.name,
            "system": name,
            "sentences": scores.sentences,
            "runs": len(scores.runs),
            "seeds": " ".join(str(each.seed) for each in scores.runs if each.seed is not None),
        }
        for metric, summary in scores.metrics.items():
            row |= {metric: summary.mean, f"{metric}_std": summary.std}
            row |= _ends(metric, summary.interval)
            row[f"{metric}_by_seed"] = " ".join(
                f"{each.scores[metric]:.4f}" for each in scores.runs
            )
        row["length_ratio"] = scores.length_ratio.mean
        # A new column goes last, so that a spreadsheet's references to the others still hold.
        last = ending | {"kept_starts": " ".join(each.stage for each in scores.kept_starts)}
        if not scores.controls:
            yield row | last
        for control, comparison in scores.controls.items():
            tests: dict[str, Cell] = {"control": control}
            for metric, gain in comparison.gains.items():
                tests |= {f"{metric}_gain": gain.value, **_ends(f"{metric}_gain", gain.interval)}
                tests[f"{metric}_p_value"] = gain.p_value
                tests[f"{metric}_significant"] = None if gain.p_value is None else gain.significant
            yield row | tests | last


def _ends(name: str, interval: list[float] | None) -> dict[str, Cell]:
    return dict(zip((f"{name}_low", f"{name}_high"), interval or (), strict=False))


def as_latex(run: Run) -> str:
    """A table for each split. It needs no package."""
    return "\n".join(_latex_table(run, split) for split in _splits(run))


def escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _latex_table(run: Run, split: SplitScores) -> str:
    arrows = {True: r"$\uparrow$", False: r"$\downarrow$"}
    labels = [
        f"{label} {arrows[METRICS[name].higher_is_better]}" for name, label in split.labels.items()
    ]
    rows = [
        [
            _latex_name(split, name),
            _seeds(scores, run.planned_seeds(split.name, name)),
            *map(_latex_score, scores.metrics.values()),
        ]
        for name, scores in split.systems.items()
    ]
    lines = _tabular("lc" + "l" * len(labels), ["System", "Seeds", *labels], rows)
    caption = [
        escape_latex(f"{split.name}: {split.size}."),
        r"Means over seeds $\pm$ their standard deviation, with 95\% bootstrap intervals.",
    ]
    if split.comparisons:
        rows = [
            [
                _latex_name(split, name),
                _latex_name(split, control),
                split.labels[metric],
                *_latex_gain(gain),
            ]
            for name, control, comparison in split.comparisons
            for metric, gain in comparison.gains.items()
        ]
        heading = ["System", "Control", "Metric", "Difference", r"95\% interval", "$p$"]
        lines += [r"\par\medskip", *_tabular("lllrcr", heading, rows)]
        caption.append(r"$^{*}$: $p < 0.05$ in a two-sided paired bootstrap test.")
    for name, scores in split.systems.items():
        if scores.mark:
            caption.append(f"{_DAGGER}{escape_latex(f'{name}: {scores.mark}')}.")
    caption += map(escape_latex, _notes(run, split))
    comments = [f"% {' '.join(signature.split())}" for signature in split.signatures]
    ending = [rf"\caption{{{' '.join(caption)}}}", r"\end{table}", ""]
    return "\n".join([*comments, r"\begin{table}", r"\centering\small", *lines, *ending])


def _latex_name(split: SplitScores, system: str) -> str:
    return escape_latex(system) + (_DAGGER if split.systems[system].mark else "")


def _tabular(columns: str, heading: list[str], rows: list[list[str]]) -> list[str]:
    first, *rest = (" & ".join(cells) + r" \\" for cells in (heading, *rows))
    rule = r"\hline"
    return [rf"\begin{{tabular}}{{{columns}}}", rule, first, rule, *rest, rule, r"\end{tabular}"]


def _seeds(scores: SystemScores, planned: int) -> str:
    if scores.runs[0].seed is None:
        return "--"
    return f"{len(scores.runs)} of {planned}" if len(scores.runs) < planned else str(planned)


def _latex_score(summary: Summary) -> str:
    spread = "" if summary.std is None else rf" \pm {summary.std:.2f}"
    interval = " $[{:.2f}, {:.2f}]$".format(*summary.interval) if summary.interval else ""
    return f"${summary.mean:.2f}{spread}${interval}"


def _latex_gain(gain: Gain) -> list[str]:
    return [
        f"${gain.value:+.2f}{'^{*}' if gain.significant else ''}$",
        "$[{:+.2f}, {:+.2f}]$".format(*gain.interval),
        "--" if gain.p_value is None else f"{gain.p_value:.3f}",
    ]
