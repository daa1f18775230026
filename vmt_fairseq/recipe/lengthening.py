"""Whether a training can carry on from the end of one that had a lower --max-update."""

from vmt_fairseq.recipe.stage import Stage, Word

_MAX_UPDATE = "--max-update"
#: For each schedule, an option that the command must have for its learning rates not to depend on
#: --max-update. Most schedules need nothing more, and so list --max-update itself.
_SCHEDULES = {
    **dict.fromkeys(["fixed", "inverse_sqrt", "manual", "step", "triangular"], _MAX_UPDATE),
    "polynomial_decay": "--total-num-update",
    "cosine": "--lr-period-updates",
}
#: With any of these options, a resumed training differs from one that never stopped.
_OBSTACLES = (
    *("--patience", "--stop-time-hours", "--quantization-config-path"),
    *("--no-save-optimizer-state", "--restore-file", "--reset-"),
)


def max_update(stage: Stage) -> int:
    """Zero if the command sets no limit."""
    given = dict(stage.values).get(_MAX_UPDATE, Word(())).spell()
    return int(given) if given.isdecimal() else 0


def can_lengthen(stage: Stage) -> bool:
    given = {option: word.spell() for option, word in stage.values}
    needed = _SCHEDULES.get(given.get("--lr-scheduler", "fixed"))
    return needed in given and not any(option.startswith(_OBSTACLES) for option in given)


def shortened(stage: Stage, updates: int) -> Stage:
    """The same command with another --max-update."""
    words = list(stage.words)
    for place, word in enumerate(words):
        if word.spell() == _MAX_UPDATE:
            words[place + 1] = Word.of(str(updates))
        elif word.spell().startswith(f"{_MAX_UPDATE}="):
            words[place] = Word.of(f"{_MAX_UPDATE}={updates}")
    return Stage(stage.name, tuple(words))
