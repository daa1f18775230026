"""A read-only view of a run's folder, showing only the work of its latest settings."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text
from vmt_fairseq.recipe.facts import StageFacts, maker_of
from vmt_fairseq.recipe.folder import is_locked
from vmt_fairseq.recipe.process import COMMAND
from vmt_fairseq.recipe.records import PROGRESS, RewardSettings, Scoring, StageRecord, Translations
from vmt_fairseq.recipe.results import WITH_VIDEO, SplitScores
from vmt_fairseq.recipe.scoring import score_splits
from vmt_fairseq.recipe.stored import read_progress, read_results, read_stage
from vmt_fairseq.recipe.watching import changed_files


class State(Enum):
    FINISHED = "finished"
    RUNNING = "running"
    FAILED = "failed"
    STOPPED = "stopped"
    #: The stage has not begun with the present settings.
    WAITING = "waiting"


@dataclass(frozen=True)
class StageOnDisk:
    name: str
    facts: StageFacts
    state: State = State.WAITING
    record: StageRecord | None = None
    command: str = ""

    @property
    def family(self) -> str:
        """The name that it shares with its other seeds."""
        return re.sub(r"\.seed\d+$", "", self.name)

    @property
    def rewards(self) -> RewardSettings | None:
        return self.record.rewards if self.record else None


class Run:
    def __init__(self, folder: Path) -> None:
        if (progress := read_progress(folder)) is None:
            raise InputError(
                f"{folder} holds no stage, or lacks its {PROGRESS}. Give the --out of `vmt run` "
                "or `vmt demo`. Repeating that command writes the file again."
            )
        self.folder, self.progress, self.scoring = folder, progress, progress.scoring
        self.results = read_results(folder, progress.facts)
        if self.results:
            self.state = State.FINISHED
        elif progress.error:
            self.state = State.FAILED
        else:
            self.state = State.RUNNING if is_locked(folder) else State.STOPPED
        self.stages = {name: self._stage(name) for name in progress.stages}

    def _stage(self, name: str) -> StageOnDisk:
        facts, script = self.progress.facts[name], self.folder / name / COMMAND
        record = read_stage(self.folder / name)
        if not record or record.fingerprint != self.progress.stages[name] or not script.is_file():
            return StageOnDisk(name, facts)
        if record.finished:
            state = State.FINISHED
        elif name == self.progress.failed_stage:
            state = State.FAILED
        else:
            state = State.RUNNING if self.state is State.RUNNING else State.STOPPED
        return StageOnDisk(name, facts, state, record, read_text(script).strip())

    @property
    def gpus(self) -> dict[str, list[int]]:
        records = {name: stage.record for name, stage in self.stages.items()}
        return {name: record.gpus for name, record in records.items() if record and record.gpus}

    def maker(self, path: str) -> StageOnDisk | None:
        return self.stages.get(maker_of(path, self.progress.facts) or "")

    def is_made(self, path: str) -> bool:
        maker = self.maker(path)
        return bool(maker and maker.state is State.FINISHED and (self.folder / path).exists())

    def locate(self, path: str) -> Path:
        """Where a file that the run read is now. It must still hold what the run read."""
        maker = self.maker(path)
        found = self.folder / path if maker else Path(path)
        if not (self.is_made(path) if maker else found.exists()):
            raise InputError(f"{found} is not there.")
        if maker is None and (changed := changed_files(self.folder, found)):
            raise InputError(f"{changed[0]} has changed since the run read it.")
        return found

    def data(self) -> PreparedData:
        return PreparedData(self.locate(self.scoring.data or ""))

    def finished_scoring(self) -> Scoring:
        """`scoring`, without what has not been made yet."""
        runs: dict[str, dict[str, list[Translations]]] = {}
        for split, systems in self.scoring.runs.items():
            for name, planned in systems.items():
                if done := [run for run in planned if self.is_made(run.translations)]:
                    runs.setdefault(split, {})[name] = done
        features = self.scoring.video_features
        if features and self.maker(features) and not self.is_made(features):
            features = None

        def made(files: dict[str, str]) -> dict[str, str]:
            return {name: path for name, path in files.items() if self.is_made(path)}

        return replace(
            self.scoring,
            runs=runs,
            video_features=features,
            recall=made(self.scoring.recall),
            awareness=made(self.scoring.awareness),
        )

    def planned_seeds(self, split: str, system: str) -> int:
        return len(self.scoring.runs[split.removesuffix(WITH_VIDEO)][system])

    def scores(self) -> dict[str, SplitScores]:
        """Those of `results.json`, or else of the translations that are finished."""
        if self.results is None:
            return self._score(self.finished_scoring())
        if not self.results.outdated:
            return self.results.splits
        # Release 0.1's p-values are recomputed, for each split whose translations still exist.
        scoring = self.finished_scoring()
        for features in dict.fromkeys([scoring.video_features, None]):
            try:
                again = self._score(replace(scoring, video_features=features))
            except InputError:
                continue
            stored = self.results.splits
            return stored | {
                name: split
                for name, split in again.items()
                if name in stored and _chrf_by_run(split) == _chrf_by_run(stored[name])
            }
        return self.results.splits

    def _score(self, scoring: Scoring) -> dict[str, SplitScores]:
        for path in filter(None, [scoring.data, scoring.video_features] if scoring.runs else []):
            self.locate(path)
        return score_splits(scoring, self.progress.facts, self.folder)


def _chrf_by_run(split: SplitScores) -> dict[str, float]:
    """Enough to tell whether two sets of scores are of the same text."""
    runs = (run for system in split.systems.values() for run in system.runs)
    return {run.translations: round(run.scores["chrf"], 6) for run in runs}
