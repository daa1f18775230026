"""Reading a run's records. Those of earlier releases are brought up to date, in memory only."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vmt_fairseq.files import read_text
from vmt_fairseq.recipe.facts import StageFacts
from vmt_fairseq.recipe.gpus import leaves_gpus_open
from vmt_fairseq.recipe.kept_start import kept_starts
from vmt_fairseq.recipe.process import COMMAND, LOG, logged_gpus
from vmt_fairseq.recipe.records import (
    PROGRESS,
    PROGRESS_VERSION,
    RECORD,
    RESULTS,
    Progress,
    RewardSettings,
    StageRecord,
    read_fields,
    refusing_damage,
)
from vmt_fairseq.recipe.results import Results
from vmt_fairseq.recipe.stage import MODULES, Stage, Word


def read_stage(folder: Path) -> StageRecord | None:
    if not (fields := read_fields(folder / RECORD)):
        return None
    with refusing_damage(folder / RECORD):
        if "watched" not in fields:
            fields |= _stage_from_its_files(folder)
        return StageRecord.from_json(fields)


def read_progress(run: Path) -> Progress | None:
    if not (fields := read_fields(run / PROGRESS, PROGRESS_VERSION)):
        return None
    with refusing_damage(run / PROGRESS):
        if "facts" not in fields:
            fields.pop("ending", None)
            fields["scoring"]["metrics"] = ["bleu", "chrf"]
            stages = (stage_as_run(run / name, name, fields["folder"]) for name in fields["stages"])
            fields["facts"] = {stage.name: asdict(StageFacts.of(stage)) for stage in stages}
        return Progress.from_json(fields)


def read_results(run: Path, facts: dict[str, StageFacts]) -> Results | None:
    if not (fields := read_fields(run / RESULTS)):
        return None
    with refusing_damage(run / RESULTS):
        scored = [scores for splits in fields["systems"].values() for scores in splits.values()]
        for scores in scored:
            if "kept_starts" not in scores:
                paths = [each["translations"] for each in scores["runs"]]
                scores["kept_starts"] = [asdict(each) for each in kept_starts(paths, facts, run)]
        if "gpus" in fields:
            return Results.from_json(fields)
        # Release 0.1 recorded no GPUs. Its test gave p-values that are too small, so drop them.
        for scores in scored:
            scores |= {"chose_checkpoint": False, "pairs_in_training": None}
            for control in scores["controls"].values():
                control |= {"p_value": None, "p_value_by_seed": {}, "signature": ""}
        return Results.from_json(fields | {"gpus": {}}, outdated=True)


def unchanged_since_it_began(folder: Path, files: Iterable[Path]) -> bool:
    """Judge by dates, for a stage of release 0.1, which took no digests of these files."""
    began = (folder / COMMAND).stat().st_mtime if (folder / COMMAND).exists() else 0
    return all(file.stat().st_mtime <= began for file in files)


def _stage_from_its_files(folder: Path) -> dict[str, Any]:
    stage, rewards = stage_as_run(folder, folder.name, str(folder.parent)), None
    given = {option: word.spell() for option, word in stage.values}
    if given.get("--criterion") == "multimodal_scst":
        # These are the defaults of release 0.1, whatever today's are.
        rewards = RewardSettings(
            float(given.get("--text-weight", 2)),
            float(given.get("--visual-weight", 1)),
            given.get("--bleu-smoothing", "exp"),
            given.get("--bleu-tokenizer"),
            given.get("--extra-rewards", ""),
        )
    gpus = logged_gpus(folder / LOG)[0] if leaves_gpus_open(stage) else []
    return {"watched": None, "rewards": rewards and asdict(rewards), "gpus": sorted(set(gpus))}


def stage_as_run(folder: Path, name: str, home: str) -> Stage:
    """A stage from its `command.sh`, without launcher, and with paths from the run's folder."""
    command = read_text(folder / COMMAND) if (folder / COMMAND).is_file() else "unknown"
    words = shlex.split(command)
    programs = {module: program for program, module in MODULES.items()}
    for place, word in enumerate(words):
        if (program := programs.get(word, os.path.basename(word))) in MODULES:
            words = [program, *words[place + 1 :]]
            break
    # The run may have moved since this stage ran.
    for option, value in Stage(name, tuple(map(Word.of, words))).values:
        own = re.fullmatch(rf"(/.*)/{re.escape(name)}(/[^/]+)?", value.spell())
        if own and option in ("--save-dir", "--out", "--output"):
            home = own[1]
    inside = re.compile(rf"(^|[=:]){re.escape(home)}/")
    return Stage(name, tuple(Word.of(inside.sub(r"\1", word)) for word in words))
