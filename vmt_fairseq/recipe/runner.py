"""Running a plan's stages in order, each only if its command or its inputs have changed."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vmt_fairseq import __version__
from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.checks import VmtCheck, check_commands, check_inputs, check_splits
from vmt_fairseq.recipe.facts import BEST_CHECKPOINT, StageFacts
from vmt_fairseq.recipe.folder import LAST_CHECKPOINT, RunFolder, claim
from vmt_fairseq.recipe.gpus import check_gpus, leaves_gpus_open
from vmt_fairseq.recipe.kept_start import read_kept_start
from vmt_fairseq.recipe.plan import Plan
from vmt_fairseq.recipe.process import COMMAND, StageProcess, last_lines, logged_warnings
from vmt_fairseq.recipe.records import Progress, RewardSettings
from vmt_fairseq.recipe.results import VALIDATION, Results
from vmt_fairseq.recipe.scoring import plan_scoring, read_measurements, score_splits
from vmt_fairseq.recipe.stage import Stage
from vmt_fairseq.recipe.sweep import Sweep
from vmt_fairseq.recipe.watching import Identity, files_at
from vmt_fairseq.recipe.worse_outputs import worse_outputs

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 15


@dataclass(frozen=True)
class Services:
    """Functions of the packages `cli` and `report`, which this package may not import."""

    check_vmt: VmtCheck
    #: Writes the report of the run in a folder.
    write_report: Callable[[Path], None]


def run_folder_path(out: Path) -> Path:
    out = Path(os.path.abspath(out.expanduser()))
    if ":" in str(out):
        raise InputError(f"{out} has a colon, where fairseq splits paths. Choose another --out.")
    return out


def run_plan(plan: Plan | Sweep, out: Path, services: Services, *, note: str = "") -> Results:
    """Bring the folder `out` up to date with `plan`. `note` stands at the top of the report."""
    whole, first = (
        (plan, plan) if isinstance(plan, Plan) else (plan.everything(), plan.first_plan())
    )
    check_inputs(whole, out)
    with claim(out) as folder:
        folder.check_ownership(whole.stages, list(whole.outputs))
        runner = _Runner(first, folder, services.check_vmt, note)
        try:
            runner.run()
            if isinstance(plan, Sweep):
                runner.extend(plan.final_plan(runner.results().splits[VALIDATION]))
                runner.run()
            results = runner.results()
            folder.watcher.check_unchanged()
        except (InputError, OSError) as error:
            # If no stage was redone, the last run's results and report still hold, and are kept.
            if runner.checked:
                runner.progress.error = str(error)
                with suppress(OSError):
                    folder.record_progress(runner.progress)
                _try_report(services, out)
            raise
        folder.withdraw_results()
        folder.record_progress(runner.progress)
        outputs = runner.plan.outputs
        folder.publish(results, {name: file.locate(out) for name, file in outputs.items()})
        _try_report(services, out)
    return results


def _try_report(services: Services, out: Path) -> None:
    logger.info("Writing the report")
    try:
        services.write_report(out)
    except Exception as error:  # A fault in the report must not hide the run's results or error.
        logger.warning("no report was written (%r). Try `vmt report %s`.", error, out)


class _Runner:
    def __init__(self, plan: Plan, folder: RunFolder, check_vmt: VmtCheck, note: str) -> None:
        self.plan, self.folder, self.check_vmt = plan, folder, check_vmt
        self.progress = Progress(
            folder=str(folder.path),
            recipe=str(plan.recipe.path),
            overrides=plan.recipe.overrides,
            note=note,
            stages=dict.fromkeys(stage.name for stage in plan.stages),
            facts={stage.name: StageFacts.of(stage) for stage in plan.stages},
            scoring=plan_scoring(plan),
        )
        self.waiting = list(plan.stages)
        self.running: dict[Stage, StageProcess] = {}
        self.finished: set[str] = set()
        self.warnings: dict[str, list[str]] = {}
        self.rewards: dict[str, RewardSettings] = {}
        #: Set when the first stage has to be redone, after the commands have been checked.
        self.checked = False

    def extend(self, plan: Plan) -> None:
        """Go on to a larger plan, as a sweep does once it knows its winners."""
        self.waiting = [stage for stage in plan.stages if stage.name not in self.finished]
        self.plan = replace(plan, stages=[*self.plan.stages, *self.waiting])
        self.progress.stages |= dict.fromkeys(stage.name for stage in self.waiting)
        self.progress.facts |= {stage.name: StageFacts.of(stage) for stage in self.waiting}
        self.progress.scoring = plan_scoring(plan)

    def run(self) -> None:
        try:
            while self.waiting or self.running:
                ready = (stage for stage in self.waiting if stage.needs <= self.finished)
                if len(self.running) < self.plan.jobs and (stage := next(ready, None)):
                    self._start(stage)
                    self.waiting.remove(stage)
                    continue
                # A stage that has just started may be a short one, so look again sooner.
                youngest = min(job.seconds for job in self.running.values())
                time.sleep(min(0.05, max(0.002, youngest / 4)))
                for stage, job in list(self.running.items()):
                    ended = job.process.poll() is not None
                    self._check_gpus(stage, job)
                    if ended:
                        self._finish(stage, self.running.pop(stage))
                    elif job.seconds > job.reported_at + PROGRESS_SECONDS:
                        job.reported_at, line = job.seconds, "".join(last_lines(job.log, 1))
                        logger.info("    %s, %.0f s: %.200s", stage.name, job.seconds, line)
        finally:
            for job in self.running.values():
                job.stop()

    def results(self) -> Results:
        scoring, out = self.progress.scoring, self.folder.path
        awareness = read_measurements(scoring.awareness, out)
        for probe in awareness.values():
            for measure in probe["measures"].values():
                measure.pop("differences", None)
        splits = score_splits(scoring, self.progress.facts, out)
        return Results(
            vmt_version=__version__,
            recipe=self.progress.recipe,
            overrides=self.progress.overrides,
            splits=splits,
            recall=read_measurements(scoring.recall, out),
            awareness=awareness,
            outputs=list(self.plan.outputs),
            warnings=self.warnings,
            gpus={name: gpus for name, gpus in self.folder.gpus().items() if name in self.finished},
            worse_outputs=worse_outputs(self.plan.systems, splits),
        )

    def _start(self, stage: Stage) -> None:
        out, identity = self.folder.path, self.folder.watcher.identify(stage)
        done, origin = self._is_done(stage, identity), ""
        if not done:
            if not self.checked:
                logger.info("Checking the commands")
                self.rewards = check_commands(self.plan, self.waiting, out, self.check_vmt)
                self.folder.withdraw_results()
                self.checked = True
            self.folder.recover(stage, identity)
            wanted = [file.path for file in self.plan.files if file.maker == stage.name]
            if inherited := self.folder.inherit(stage, identity, wanted):
                origin = f"copied from {inherited.relative_to(out)}"
        self.progress.stages[stage.name] = identity.fingerprint
        if self.checked:
            self.folder.record_progress(self.progress)
        if done or self._is_done(stage, identity):
            return self._skip(
                stage, "up to date" if done else origin or "restored from superseded/"
            )
        resumes = self.folder.begin(stage, identity, self.rewards.get(stage.name))
        state = "resuming" if resumes else "running"
        self._say(stage, f"{origin}, and {state}" if origin else state)
        command = stage.command(out, self.plan.launchers.prefix(stage))
        self.running[stage] = StageProcess(
            command,
            out / stage.name,
            self.folder.lock,
            prints_json=stage.prints_json,
            jobs=1 if self.plan.launchers.schedules(stage) else self.plan.jobs,
        )

    def _check_gpus(self, stage: Stage, job: StageProcess) -> None:
        """The number of GPUs is read from the log, since only the training itself knows it."""
        for gpus in job.new_gpus() if leaves_gpus_open(stage) else []:
            try:
                if not self.plan.mixed_gpus:
                    check_gpus(stage, gpus, self.folder.gpus([each.name for each in self.running]))
            except InputError:
                self.running.pop(stage).stop()
                self.progress.failed_stage = stage.name
                saved, began = (job.log.with_name(name) for name in (LAST_CHECKPOINT, COMMAND))
                if saved.exists() and saved.stat().st_mtime_ns >= began.stat().st_mtime_ns:
                    self.folder.spoil(stage)
                raise
            self.folder.record_gpus(stage, gpus)

    def _finish(self, stage: Stage, job: StageProcess) -> None:
        try:
            self.folder.watcher.check_unchanged(stage)
        except InputError:
            self.folder.spoil(stage)
            raise
        if job.process.returncode or self._missing(stage):
            self.progress.failed_stage = stage.name
        if job.process.returncode:
            if refusal := job.refusal():
                raise InputError(f"stage {stage.name} stopped: {refusal}\nIts log is {job.log}.")
            ending = "\n  ".join(last_lines(job.log, 8))
            raise InputError(
                f"stage {stage.name} failed with status {job.process.returncode}. "
                f"{job.log} ends:\n  {ending}\nThe same command carries on from this stage."
            )
        if missing := self._missing(stage):
            raise InputError(f"stage {stage.name} did not write {missing[0]}. See {job.log}.")
        self.folder.finish(stage, job.seconds)
        self._accept(stage)

    def _is_done(self, stage: Stage, identity: Identity) -> bool:
        if not self.folder.is_finished(stage, identity):
            return False
        missing = self._missing(stage)
        # A mistyped file name must not start days of training again.
        if missing and (stage.trains or self.folder.holds_training(stage)):
            raise InputError(
                f"stage {stage.name} is finished, but has no {missing[0]}. Correct that name in "
                f"the recipe, or delete {self.folder.path / stage.name} to train again."
            )
        return not missing

    def _accept(self, stage: Stage) -> None:
        warnings = logged_warnings(self.folder.path / stage.name)
        # This is also a warning, since a matcher or an unscored model has no row in the tables.
        if self._hands_on_its_best(stage) and (
            kept := read_kept_start(self.folder.path / stage.name)
        ):
            warnings.append(str(kept))
        if warnings:
            self.warnings[stage.name] = warnings
            for warning in warnings:
                logger.warning("%s: %s", stage.name, warning)
        check_splits(self.plan, self.folder.path, maker=stage.name)
        self.finished.add(stage.name)

    def _hands_on_its_best(self, stage: Stage) -> bool:
        """Whether its best checkpoint is used: by the plan, or by the user if nothing reads it."""
        read = [file.path for file in self.plan.files if file.maker == stage.name]
        return not read or any(BEST_CHECKPOINT in path for path in read)

    def _skip(self, stage: Stage, reason: str) -> None:
        self._say(stage, reason)
        self._accept(stage)

    def _missing(self, stage: Stage) -> list[Path]:
        wanted = [file for file in self.plan.files if file.maker == stage.name]
        paths = [file.locate(self.folder.path) for file in wanted]
        return [path for path in paths if not files_at(path)]

    def _say(self, stage: Stage, state: str) -> None:
        stages = self.plan.stages
        logger.info("[%d/%d] %s: %s", stages.index(stage) + 1, len(stages), stage.name, state)
