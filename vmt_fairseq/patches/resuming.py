"""Wrappers that let a killed run go on as if it had not stopped."""

import logging
import os
from pathlib import Path
from typing import Any

from vmt_fairseq.models.checkpoint import load_checkpoint

logger = logging.getLogger(__name__)


def copy_atomically(copy: Any, src_path: str, dst_path: str, overwrite: bool = False) -> Any:
    if not overwrite or not Path(dst_path).parent.is_dir():
        return copy(src_path, dst_path, overwrite)
    partial = f"{dst_path}.tmp"
    copied = copy(src_path, partial, overwrite)
    os.replace(partial, dst_path)
    return copied


def load_on_every_rank(load: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Have every rank read the checkpoint itself. fairseq requires each to see the file anyway."""
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    return load(trainer, *args, **kwargs)


def start_moving_average(load: Any, trainer: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
    """Under --store-ema, a checkpoint that has no moving average starts one from its weights."""
    ema = trainer.cfg.ema
    if not (ema.store_ema and Path(filename).is_file()):
        return load(trainer, filename, *args, **kwargs)
    if "ema" in load_checkpoint(filename, lazily=True)["extra_state"]:
        return load(trainer, filename, *args, **kwargs)
    ema.store_ema = False
    try:
        loaded = load(trainer, filename, *args, **kwargs)
    finally:
        ema.store_ema = True
    trainer._build_ema()
    return loaded


def stop_if_finished(load: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = load(trainer, *args, **kwargs)
    optimization = trainer.cfg.optimization
    if 0 < optimization.max_update <= trainer.get_num_updates():
        logger.info("the checkpoint has reached --max-update already")
        optimization.max_epoch = -1
    return loaded


def batch_as_in_first_epoch(build: Any, task: Any, dataset: Any, *args: Any, **kw: Any) -> Any:
    """Make a resumed run's batches with the seed of epoch 1, as the original run did.

    fairseq makes the batches once, seeded by the epoch in which the process starts.
    """
    epoch = kw.get("epoch", 1)
    rebuilt = kw.get("disable_iterator_cache") or kw.get("update_epoch_batch_itr")
    reused = not rebuilt and task.can_reuse_epoch_itr(dataset)
    if epoch == 1 or not reused or dataset in task.dataset_to_epoch_iter:
        return build(task, dataset, *args, **kw)
    iterator = build(task, dataset, *args, **{**kw, "epoch": 1})
    iterator.epoch = epoch
    dataset.set_epoch(epoch)
    return iterator
