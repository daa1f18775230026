"""Stopping a training whose outputs have grown far too long, too short or too repetitive.

That is how a gamed reward shows. Outputs are compared with those at the start of the same run,
since a weak model may begin with such faults, and languages differ in length.
"""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint, our_state, store_in_checkpoints
from vmt_fairseq.training.starting_point import checkpoint_to_load

logger = logging.getLogger(__name__)

#: Figures are averaged over a window that has at least this many of both. fairseq sorts sentences
#: into batches by length, so a few large batches could all be unusual.
WINDOW_SENTENCES, WINDOW_UPDATES = 1000, 20
#: The logged figures that are watched, and what each says.
_FIGURES = {
    "length_ratio": "outputs are {now:.2f} times as long as their references, against {start:.2f}",
    "untranslated_length_ratio": (
        "outputs are {now:.2f} times as long as their sources, against {start:.2f}"
    ),
    "repetition": "{now:.0%} of the outputs' bigrams are repeats, against {start:.0%}",
}
_MOST_GROWTH, _MOST_SHRINKAGE, _MOST_EXTRA_REPETITION = 1.5, 0.5, 0.15
_STATE_KEY = "first_outputs"


def _has_run_away(name: str, now: float, start: float) -> bool:
    if name == "repetition":
        return now > start + _MOST_EXTRA_REPETITION
    # A move towards a ratio of 1 is never a fault, however large it is.
    return not _MOST_SHRINKAGE * min(start, 1) <= now <= _MOST_GROWTH * max(start, 1)


class RunawayStop:
    """It reads the figures that all workers have summed, so that all stop in the same update."""

    def __init__(self, task: Any, run: Any, *, allowed: bool) -> None:
        self._task, self._allowed, self._warned = task, allowed, False
        self._window: list[Mapping[str, Any]] = []
        #: The figures of the run's first window. A resumed run finds them in its checkpoint.
        self._start: dict[str, float] = {}
        if run is not None and (path := checkpoint_to_load(run.checkpoint)):
            stored = our_state(load_checkpoint(path, lazily=True).get("task_state"))
            self._start |= stored.get(_STATE_KEY, {})
        self._remember()

    def _remember(self) -> None:
        store_in_checkpoints(self._task, **{_STATE_KEY: dict(self._start)})

    def observe(self, update: int, log: Mapping[str, Any]) -> None:
        if update == 1:
            # This run is new, so any figures were those of the run that made its starting model.
            self._start.clear()
            self._remember()
        self._window.append(log)
        sentences = sum(float(each["sample_size"]) for each in self._window)
        if len(self._window) < WINDOW_UPDATES or sentences < WINDOW_SENTENCES:
            return
        figures = self._close_window()
        self._start = figures | self._start
        self._remember()
        evidence = [
            _FIGURES[name].format(now=now, start=self._start[name]) + " at the start"
            for name, now in figures.items()
            if _has_run_away(name, now, self._start[name])
        ]
        if not evidence:
            return
        message = (
            f"training has run away by update {update:,}: {'; '.join(evidence)}. A reward is "
            "probably being gamed. Lower its weight or --lr, add --kl-weight, or train the matcher "
            "with --corrupted-captions."
        )
        if not self._allowed:
            raise InputError(f"{message} If you want such outputs, pass --allow-runaway.")
        if not self._warned:
            logger.warning(message)
            self._warned = True

    def _close_window(self) -> dict[str, float]:
        totals: dict[str, float] = dict.fromkeys(_FIGURES, 0.0)
        sentences: Counter[str] = Counter()
        for log in self._window:
            for name in _FIGURES:
                # Greedy translations show a loop sooner than samples, which can escape from it.
                if (value := log.get(f"greedy_{name}", log.get(name))) is not None:
                    totals[name] += float(value) * int(log["sample_size"])
                    sentences[name] += int(log["sample_size"])
        self._window = []
        return {name: totals[name] / count for name, count in sentences.items()}
