"""Making fairseq save a checkpoint at a moment, or under a name, that it would otherwise skip."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class MidEpoch:
    """Stands in for the batch iterator, and tells `save_checkpoint` that the epoch has not ended.

    Only in the middle of an epoch does fairseq name a checkpoint by its number of updates.
    """

    epoch: int
    state: dict[str, Any]

    def end_of_epoch(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return self.state


def number_every_save(save: Any, cfg: Any, trainer: Any, batches: Any, score: Any) -> Any:
    interval = cfg.save_interval_updates
    due = interval > 0 and trainer.get_num_updates() % interval == 0
    named_by_epoch = not cfg.no_epoch_checkpoints and batches.epoch % cfg.save_interval == 0
    if due and not named_by_epoch:
        batches = MidEpoch(batches.epoch, batches.state_dict())
    return save(cfg, trainer, batches, score)
