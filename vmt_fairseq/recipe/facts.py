"""What each stage is and what it reads, as the runner records it for results and the report."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path, PurePath

from vmt_fairseq.recipe.stage import Stage

#: How the name of a training's best checkpoint begins.
BEST_CHECKPOINT = "checkpoint_best"


class Kind(str, Enum):
    TRAINING = "training"
    FINE_TUNING = "fine-tuning"
    MATCHER_TRAINING = "matcher training"
    AVERAGING = "averaging"
    TRANSLATING = "translating"
    RETRIEVAL = "retrieval"
    OTHER = "other"

    @property
    def trains(self) -> bool:
        return self in (Kind.TRAINING, Kind.FINE_TUNING, Kind.MATCHER_TRAINING)


_KIND_OF_COMMAND = {
    "average": Kind.AVERAGING,
    "translate": Kind.TRANSLATING,
    "caption": Kind.TRANSLATING,
    "retrieve": Kind.RETRIEVAL,
}


@dataclass(frozen=True)
class StageFacts:
    """Paths of stages' files are relative to the run's folder, and paths of inputs are absolute."""

    kind: Kind = Kind.OTHER
    #: The checkpoints that it fine-tunes, averages, translates with or passes on.
    models: list[str] = field(default_factory=list)
    matcher: str | None = None
    video_features: str | None = None
    target_lang: str | None = None
    #: The split by which a training chooses its best checkpoint.
    validates_on: str | None = None
    #: A translation's arguments, except its models and its output.
    decoding: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, stage: Stage) -> "StageFacts":
        arguments = [
            (option, word.spell(lambda file: file.locate(Path(), stage.name)))
            for option, word in stage.values
        ]
        given = dict(arguments)
        kind = _kind(stage, given)
        models = [given.get("--finetune-from-model" if kind.trains else "--path", "")]
        if kind is Kind.AVERAGING:
            models = [value for option, value in arguments if not option]
        elif kind is Kind.OTHER:
            # A user's own command, such as `cp`, may pass a checkpoint on under another name.
            models += [
                value for _, value in arguments if BEST_CHECKPOINT in value and value not in models
            ]
        validated = given.get("--valid-subset", "valid").split(",")
        decoding = [
            f"{option} {value}"
            for option, value in arguments
            if kind is Kind.TRANSLATING and option not in ("--path", "--output")
        ]
        return cls(
            kind=kind,
            models=[path for model in models for path in model.split(":") if path],
            matcher=given.get("--path" if kind is Kind.RETRIEVAL else "--matcher-path"),
            video_features=given.get("--video-features"),
            target_lang=given.get("--target-lang") or given.get("-t"),
            validates_on=validated[0] if kind.trains else None,
            decoding=decoding,
        )


def _kind(stage: Stage, given: dict[str, str]) -> Kind:
    # A user's own script around fairseq-train counts as a training too.
    if not stage.trains and "--save-dir" not in given:
        return _KIND_OF_COMMAND.get(stage.vmt_command, Kind.OTHER)
    if given.get("--task") == "video_matching":
        return Kind.MATCHER_TRAINING
    return Kind.FINE_TUNING if "--finetune-from-model" in given else Kind.TRAINING


def maker_of(path: str, facts: dict[str, StageFacts]) -> str | None:
    """The stage in whose folder `path` lies."""
    folders = map(str, (PurePath(path), *PurePath(path).parents))
    return next((name for name in folders if name in facts), None)


def trainings_that_chose(path: str, facts: dict[str, StageFacts]) -> set[str]:
    """The trainings whose best checkpoint is the file at `path`, or one that it comes from."""
    trainings, waiting, seen = set(), [path], {path}
    while waiting:
        if (name := maker_of(file := waiting.pop(), facts)) is None:
            continue
        if facts[name].kind.trains and PurePath(file).name.startswith(BEST_CHECKPOINT):
            trainings.add(name)
        waiting += set(facts[name].models) - seen
        seen.update(facts[name].models)
    return trainings


def splits_that_chose(path: str, facts: dict[str, StageFacts]) -> set[str]:
    """The splits whose scores picked the file at `path`, or a checkpoint that it comes from."""
    trainings = trainings_that_chose(path, facts)
    return {split for name in trainings if (split := facts[name].validates_on)}
