"""Gathering what the report's page shows."""

import base64
import hashlib
import logging
import shlex
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jinja2

from vmt_fairseq import __version__
from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.process import LOG, last_lines, logged_warnings
from vmt_fairseq.recipe.results import VALIDATION, gpu_caution
from vmt_fairseq.recipe.scoring import read_measurements
from vmt_fairseq.report import charts
from vmt_fairseq.report.changes import changed_sentences
from vmt_fairseq.report.run import Run, State
from vmt_fairseq.rl.sample_file import read_samples

logger = logging.getLogger(__name__)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(run: Run) -> str:
    gaps = []

    def part(what: str, make: Callable[[Run], Any]) -> Any:
        """Make one part of the page. If its files are gone, the page says so and goes on."""
        try:
            return make(run)
        except (InputError, OSError) as error:
            gaps.append(f"{what}: {error}")
            logger.warning("the report leaves out %s: %s", what.lower(), error)
            return None

    splits = part("Scores", Run.scores) or {}
    begun = [stage for stage in run.stages.values() if stage.state is not State.WAITING]
    style = _TEMPLATES.get_template("report.css").render()
    return _TEMPLATES.get_template("report.html.jinja").render(
        run=run,
        State=State,
        splits=list(splits.values()),
        sweep=charts.sweep_chart(splits[VALIDATION]) if VALIDATION in splits else None,
        gpu_caution=gpu_caution(run.gpus),
        recall=run.results.recall if run.results else part("Recall", _recall),
        awareness=(run.results.awareness if run.results else {})
        | (part("Awareness", _awareness) or {}),
        curves=part("Curves", charts.training_charts),
        changes=part("Changed sentences", changed_sentences),
        samples=part("Samples", _samples),
        gaps=gaps,
        warnings={
            stage.name: found
            for stage in begun
            if (found := logged_warnings(run.folder / stage.name))
        }
        | (run.results.warnings if run.results else {}),
        log_ends={
            stage.name: last_lines(log, 8)
            for stage in begun
            if stage.state is not State.FINISHED
            and (log := run.folder / stage.name / LOG).is_file()
        },
        recipe=shlex.join([run.progress.recipe, *run.progress.overrides]),
        versions=_versions(run),
        written=f"{time.strftime('%Y-%m-%d %H:%M %Z')} by vmt-fairseq {__version__}",
        style=style,
        style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        charts=charts,
    )


def _samples(run: Run) -> dict[str, dict[int, list[dict[str, Any]]]]:
    """The first and the latest samples of each training that ran with --log-samples."""
    shown = {}
    for name, stage in run.stages.items():
        if stage.state is not State.WAITING and (by_update := read_samples(run.folder / name)):
            shown[name] = {update: by_update[update] for update in (min(by_update), max(by_update))}
    return shown


def _recall(run: Run) -> dict[str, Any]:
    return read_measurements(run.finished_scoring().recall, run.folder)


def _awareness(run: Run) -> dict[str, Any]:
    """Read from the stages' files, since `results.json` omits each sentence's difference."""
    return read_measurements(run.finished_scoring().awareness, run.folder)


def _versions(run: Run) -> dict[str, list[str]]:
    """The stages that ran under each set of versions."""
    stages = defaultdict(list)
    for stage in run.stages.values():
        for versions in stage.record.versions if stage.record else []:
            stages[", ".join(map(" ".join, versions.items()))].append(stage.name)
    return stages
