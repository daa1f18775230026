"""What the runner writes down in a run's folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text
from vmt_fairseq.recipe.facts import Kind, StageFacts

FORMAT_VERSION = 1
#: Version 2 of the progress file adds the settings and winners of a sweep.
PROGRESS_VERSION = 2
RESULTS = "results.json"
REPORT = "report.html"
RECORD = "stage.json"
#: The folder of the runner's own files. Its presence marks a folder as a run's.
PRIVATE = ".vmt-run"
PROGRESS = f"{PRIVATE}/progress.json"
DIGESTS = f"{PRIVATE}/digests.json"
OUTPUTS = f"{PRIVATE}/outputs.json"


@dataclass(frozen=True)
class RewardSettings:
    """The options of `multimodal_scst` as its training had them, defaults included."""

    text_weight: float
    visual_weight: float
    bleu_smoothing: str
    bleu_tokenizer: str | None
    extra_rewards: str = ""


@dataclass
class StageRecord:
    #: A digest of the command and of the content of its inputs.
    fingerprint: str
    #: Digests of the other paths that the command names. None in a record of release 0.1.
    watched: dict[str, str] | None
    finished: bool = False
    versions: list[dict[str, str]] = field(default_factory=list)
    rewards: RewardSettings | None = None
    #: The numbers of GPUs that a training has run on.
    gpus: list[int] = field(default_factory=list)
    seconds: float | None = None
    vmt_version: str | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "StageRecord":
        rewards = fields["rewards"] and RewardSettings(**fields["rewards"])
        return replace(cls(**fields), rewards=rewards)


@dataclass(frozen=True)
class Translations:
    #: None for a system that no seed affects.
    seed: int | None
    translations: str


@dataclass
class Scoring:
    """The files that the results are computed from, relative to the run's folder."""

    data: str | None
    video_features: str | None
    metrics: list[str]
    #: By split, then by system.
    runs: dict[str, dict[str, list[Translations]]]
    controls: dict[str, list[str]]
    recall: dict[str, str]
    awareness: dict[str, str]
    #: In a sweep: each candidate's settings, and the candidates that won.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    winners: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Scoring":
        runs = {
            split: {name: [Translations(**run) for run in runs] for name, runs in systems.items()}
            for split, systems in fields["runs"].items()
        }
        return replace(cls(**fields), runs=runs)


@dataclass
class Progress:
    """The latest plan that changed the folder, and how far it got."""

    folder: str
    recipe: str
    overrides: list[str]
    #: What stands at the top of the report.
    note: str
    #: Each stage's fingerprint, once the run has reached it. Until then its folder may hold work
    #: from other settings.
    stages: dict[str, str | None]
    facts: dict[str, StageFacts]
    scoring: Scoring
    failed_stage: str | None = None
    error: str | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Progress":
        facts = {
            name: StageFacts(**each | {"kind": Kind(each["kind"])})
            for name, each in fields["facts"].items()
        }
        return replace(cls(**fields), facts=facts, scoring=Scoring.from_json(fields["scoring"]))


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn the failure to make sense of the record at `path` into a message."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        redone = path.parent if path.name == RECORD else path
        raise InputError(
            f"{path} is damaged: it is not as `vmt run` writes it. "
            f"Remove {redone} to redo its work."
        ) from error


def read_fields(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    """A record without its version, or nothing if there is none."""
    if not path.is_file():
        return {}
    with refusing_damage(path):
        fields = json.loads(read_text(path))
        if (version := fields.pop("format_version")) > newest:
            raise InputError(f"{path} has format {version}. Upgrade vmt-fairseq.")
    return fields
