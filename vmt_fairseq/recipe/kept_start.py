"""Finding the fine-tunings whose best checkpoint is still the model that they started from.

This is read from the log, so it works even after the checkpoints have been deleted.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vmt_fairseq.recipe.facts import StageFacts, trainings_that_chose
from vmt_fairseq.recipe.logs import read_curves
from vmt_fairseq.recipe.process import LOG

_START = re.compile(r"\| the starting model has (\S+) (\S+), and stays the best checkpoint")
_SAVED = re.compile(r"\| Saved checkpoint .* @ (\d+) updates, score (\S+)\) \(writing")
#: Whether a higher score is better. fairseq logs its setting, and the plugin logs any correction.
_DIRECTION = re.compile(
    r"'maximize_best_checkpoint_metric': (True|False)"
    r"|the best checkpoint is the one with the (highest|lowest)"
)


@dataclass(frozen=True)
class KeptStart:
    """A training none of whose checkpoints did as well in validation as its start."""

    stage: str
    #: The validation figure that chooses the best checkpoint.
    metric: str
    start_score: float
    #: These two are None if the log has no later score.
    last_score: float | None
    last_update: int | None

    def __str__(self) -> str:
        last = "no later score is logged"
        if self.last_score is not None:
            last = f"the last checkpoint scored {self.last_score:g} at update {self.last_update:,}"
        return (
            f"{self.stage} kept its start: its best checkpoint is the one of update 0. "
            f"In validation {self.metric}, the start scored {self.start_score:g}, and {last}."
        )


def read_kept_start(folder: Path) -> KeptStart | None:
    """Read a finished stage's log. None if a later checkpoint won, or the start was not scored."""
    if not (log := folder / LOG).is_file():
        return None
    metric, start, highest_wins = None, math.nan, False
    later: dict[float, float] = {}
    with open(log, encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if found := _DIRECTION.search(line):
                highest_wins = found[found.lastindex or 0] in ("True", "highest")
            elif found := _START.search(line):
                # A training that is killed before it can resume begins again.
                metric, start, later = found[1], _number(found[2]), {}
            elif (found := _SAVED.search(line)) and math.isfinite(score := _number(found[2])):
                later[int(found[1])] = score
    if metric is None or not math.isfinite(start):
        return None
    # Only saved checkpoints compete, however well a validation between two saves has gone.
    if any(score >= start if highest_wins else score <= start for score in later.values()):
        return None
    # Under --no-last-checkpoints, the last score may stand only in its validation's line.
    later = dict(read_curves(log).get(f"valid/{metric}", [])[-1:]) | later
    update = int(max(later, default=0))
    return KeptStart(folder.name, metric, start, later[update] if update else None, update or None)


def kept_starts(paths: Iterable[str], facts: dict[str, StageFacts], run: Path) -> list[KeptStart]:
    """The kept starts that `paths` come from, also through ensembles, averages and trainings."""
    names = {name for path in paths for name in trainings_that_chose(path, facts)}
    found = (read_kept_start(run / name) for name in facts if name in names)
    return [each for each in found if each]


def _number(text: str) -> float:
    """fairseq gives the score None to a checkpoint that it has not validated."""
    try:
        return float(text)
    except ValueError:
        return math.nan
