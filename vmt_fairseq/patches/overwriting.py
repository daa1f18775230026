"""Refusing a training that would destroy its own inputs, or an earlier training's best model."""

import re
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.training.starting_point import checkpoint_to_load, forgets_best_score

#: The names that fairseq saves under, and deletes under its --keep options, before any suffix.
_SAVED_NAME = r"checkpoint(\d+|_\d+_\d+|_best|_last|\.best_.+)"


def refuse_overwriting_inputs(load: Any, cfg: Any, trainer: Any, **options: Any) -> Any:
    """Wraps the loading of the checkpoint that training begins with."""
    inputs = {
        "the checkpoint that this training starts from": _start_of_new_run(cfg),
        "the matcher": getattr(trainer.cfg.criterion, "matcher_path", None),
    }
    for role, path in inputs.items():
        if cfg.no_save or not path or not Path(path).exists():
            continue
        if saved := _as_saved(Path(path), cfg):
            raise InputError(
                f"{path} is {role}, but training replaces or deletes files such as {saved}. "
                "Choose another --save-dir."
            )
    best = Path(cfg.save_dir, f"checkpoint_best{cfg.checkpoint_suffix}.pt")
    if not cfg.no_save and best.is_file() and not _resumes(cfg) and not _is_untrained_start(best):
        raise InputError(
            f"{best} is from an earlier training. This one does not resume it, and would replace "
            "that file even with a worse model. Choose another --save-dir, or move the file."
        )
    return load(cfg, trainer, **options)


def _resumes(cfg: Any) -> bool:
    """Whether the training goes on from a checkpoint, and remembers the best score so far."""
    start = checkpoint_to_load(cfg)
    is_first_launch = cfg.finetune_from_model and start == Path(cfg.finetune_from_model)
    return start is not None and not is_first_launch and not forgets_best_score(cfg)


def _is_untrained_start(best: Path) -> bool:
    """Whether `best` is just the starting model, which a fine-tuning saves before any update.

    A fine-tuning that was stopped before its next save must be able to start again in that folder.
    """
    state = load_checkpoint(best, lazily=True)
    was_validated = "best" in (state.get("extra_state") or {})
    return was_validated and not state["optimizer_history"][-1]["num_updates"]


def _start_of_new_run(cfg: Any) -> str | Path | None:
    """The checkpoint that a new run starts from. None when resuming, which may replace its own."""
    if cfg.finetune_from_model:
        return cfg.finetune_from_model
    start = checkpoint_to_load(cfg)
    # --reset-dataloader counts epochs from 1 again, so the run would in time overwrite a start such
    # as checkpoint7.pt.
    renumbers = cfg.reset_dataloader and start and not start.name.startswith("checkpoint_last")
    return start if forgets_best_score(cfg) or renumbers else None


def _as_saved(path: Path, cfg: Any) -> Path | None:
    """The file among the save folder's checkpoints that is `path`, through any links."""
    saved_name = re.compile(rf"{_SAVED_NAME}{re.escape(cfg.checkpoint_suffix)}\.pt")
    for file in Path(cfg.save_dir).glob("*.pt"):
        if saved_name.fullmatch(file.name) and file.exists() and file.samefile(path):
            return file
    return None
