"""Showing a few translations with their rewards, so that users notice a gamed reward."""

import logging
import math
from pathlib import Path
from typing import Any

from fairseq.distributed import utils as distributed_utils
from fairseq.logging import progress_bar

from vmt_fairseq.rl.sample_file import append_samples
from vmt_fairseq.rl.sentences import Rollouts, Sentences

logger = logging.getLogger(__name__)


class SampleLog:
    def __init__(self, run: Any, count: int) -> None:
        self._run, self._count = run, count
        self._latest_update: int | None = None

    def show(self, update: int, batch: Sentences, rollouts: Rollouts) -> None:
        """Show sentences of the first batch of `update`. Each one's greedy translation is first."""
        run = self._run
        is_master = distributed_utils.is_master(run.distributed_training)
        if update == self._latest_update or not is_master:
            return
        self._latest_update = update
        count = min(self._count, len(batch.ids))
        # A batch is sorted by length, so evenly spaced rows show various lengths.
        rows = (number * len(batch.ids) // count for number in range(count))
        records = [_record(batch, rollouts, row) for row in rows]
        lines = [line for record in records for line in _lines(record)]
        logger.info("\n".join([f"samples of update {update}:", *lines]))
        append_samples(Path(run.checkpoint.save_dir), update, records)
        self._to_dashboards(update, records, lines)

    def _to_dashboards(self, update: int, records: list[dict[str, Any]], lines: list[str]) -> None:
        folder, wandb = self._run.common.tensorboard_logdir, progress_bar.wandb
        board = folder and progress_bar.TensorboardProgressBarWrapper(None, folder)._writer(
            "samples"
        )
        if board:
            # TensorBoard reads Markdown, in which indented lines stay as they are.
            board.add_text("samples", "\n".join(f"    {line}" for line in lines), update)
            board.flush()
        if self._run.common.wandb_project and getattr(wandb, "run", None):
            names = list(records[0]["translations"][0]["rewards"])
            table = [
                [record["source"], record["reference"], each["kind"], each["text"]]
                + [each["rewards"][name] for name in names]
                for record in records
                for each in record["translations"]
            ]
            columns = ["source", "reference", "kind", "translation", *names]
            wandb.log({"samples": wandb.Table(columns=columns, data=table)}, step=update)


def _record(batch: Sentences, rollouts: Rollouts, row: int) -> dict[str, Any]:
    named = {"reward": rollouts.rewards} | {f"reward_{x}": y for x, y in rollouts.parts.items()}
    translations = []
    for place, text in enumerate(rollouts.texts[row]):
        values = {name: float(each[row, place]) for name, each in named.items()}
        rewards = {name: None if math.isnan(x) else round(x, 4) for name, x in values.items()}
        kind = "sample" if place else "greedy"
        translations.append({"kind": kind, "text": text, "rewards": rewards})
    return {
        "source": batch.source_texts and batch.source_texts[row],
        "reference": batch.reference_texts[row] or None,
        "translations": translations,
    }


def _lines(record: dict[str, Any]) -> list[str]:
    """Texts are quoted, so that none can pass for a line of the log."""

    def line(label: str, text: str | None) -> str:
        return f"  {label:<9} {text!r}"

    lines = [line(name, record[name]) for name in ("source", "reference") if record[name]]
    for each in record["translations"]:
        rewards = ", ".join(f"{name} {x}" for name, x in each["rewards"].items() if x is not None)
        lines.append(f"{line(each['kind'], each['text'])}  ({rewards})")
    return lines
