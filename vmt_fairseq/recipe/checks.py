"""Checks before the first stage, so that a mistake does not stop the run days later."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.folder import published_outputs
from vmt_fairseq.recipe.plan import TAKEN, Plan
from vmt_fairseq.recipe.records import PRIVATE, RewardSettings
from vmt_fairseq.recipe.scoring import metrics_for
from vmt_fairseq.recipe.stage import Stage, find_program
from vmt_fairseq.recipe.watching import files_at, files_of_prefix, watched_places

#: Gives what is wrong with the arguments of a `vmt` command, or None.
VmtCheck = Callable[[Sequence[str]], str | None]


def check_inputs(plan: Plan, out: Path) -> None:
    problems = []
    outputs = {PRIVATE, *TAKEN, *plan.outputs, *published_outputs(out)}
    rewritten = outputs | {stage.name for stage in plan.stages}
    for file in plan.files:
        if file.maker is not None:
            continue
        path = Path(file.path)
        found = files_at(path) or files_of_prefix(path)
        if out.resolve().is_relative_to(path.resolve()):
            problems.append(f"{file.setting}: {path} holds the run's folder. Choose another --out.")
        elif lost := _lying_in(rewritten, out, path, found):
            problems.append(f"{file.setting}: the run may replace {lost}. Copy it elsewhere.")
        elif not found:
            state = "is empty" if path.exists() else "does not exist"
            problems.append(f"{file.setting}: {path} {state}. Give {file.setting}=PATH.")
        elif unreadable := [each for each in found if not os.access(each, os.R_OK)]:
            problems.append(f"{file.setting}: {unreadable[0]} cannot be read.")
    for stage in plan.stages:
        for place in watched_places(stage, out).values():
            if not place.beside and (lost := _lying_in(outputs, out, place.path, [])):
                problems.append(f"{stage.name}: the run may replace {lost}. Copy it elsewhere.")
    _refuse("inputs", problems)
    check_splits(plan, out, maker=None)


def _lying_in(names: set[str], out: Path, path: Path, files: list[Path]) -> Path | None:
    """`path` or one of its `files`, if it lies under one of the `names` in `out` or links there."""
    places = {out.resolve() / name for name in names}
    for file in (path, *(each for each in files if each.is_symlink() or not path.exists())):
        for real in (file.resolve(), file.parent.resolve() / file.name):
            if places & {real, *real.parents}:
                return file
    return None


def check_splits(plan: Plan, out: Path, *, maker: str | None) -> None:
    """Check that the splits can be scored or submitted, as soon as their data exists.

    `maker` is the stage that has just finished, or None before the first stage.
    """
    if plan.video_features and plan.video_features.maker == maker:
        FeatureStore(plan.video_features.locate(out)).close()
    if plan.data and plan.data.maker == maker:
        data = PreparedData(plan.data.locate(out))
        if (plan.command == "caption") == bool(data.manifest.source_lang):
            raise InputError(
                f"{data.folder} does not suit `vmt {plan.command}`. A recipe scores captioners on "
                "the data of `vmt prepare captions`, and translators on any other."
            )
        for split in plan.submitted_splits:
            data.ids(split)
        for split in plan.scored_splits:
            data.references(split)
        metrics_for(data, plan.metrics)


def check_commands(
    plan: Plan, stages: Sequence[Stage], out: Path, check_vmt: VmtCheck
) -> dict[str, RewardSettings]:
    """Refuse commands that cannot start. Return the reward settings of the stages that have any."""
    problems: dict[str | None, str] = {}
    rewards = {}
    for stage in stages:
        program, *arguments = stage.arguments(out)
        for needed in [program, *plan.launchers.words(stage)[:1]]:
            if not shutil.which(find_program(needed)[0]):
                problems.setdefault(f"there is no program {needed!r}.", stage.name)
        if plan.launchers.returns_early(stage):
            problems.setdefault("sbatch does not wait for its job. Launch with srun.", stage.name)
        if program == "vmt":
            problems.setdefault(check_vmt(arguments), stage.name)
    if training := [stage for stage in stages if stage.trains]:
        # In a process of its own, so that the runner does not hold torch for days.
        checked = subprocess.run(
            [sys.executable, "-m", "vmt_fairseq.recipe.fairseq_options"],
            input=json.dumps([stage.arguments(out)[1:] for stage in training]),
            capture_output=True,
            text=True,
        )
        if checked.returncode:
            raise InputError(f"fairseq does not start:\n{checked.stderr[-2000:]}")
        for stage, answer in zip(training, json.loads(checked.stdout), strict=True):
            problems.setdefault(answer.get("problem"), stage.name)
            if "rewards" in answer:
                rewards[stage.name] = RewardSettings(**answer["rewards"])
    _refuse("commands", [f"{stage}: {problem}" for problem, stage in problems.items() if problem])
    return rewards


def _refuse(what: str, problems: list[str]) -> None:
    if problems:
        raise InputError("\n  ".join([f"nothing was run. Fix these {what} first:", *problems]))
