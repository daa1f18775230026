"""Refuses to start from weights that fairseq would load into the wrong model, or ignore."""

import importlib.util
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq.tasks.translation import TranslationTask

from vmt_fairseq import compat
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import file_digest
from vmt_fairseq.models.architecture import differences
from vmt_fairseq.models.checkpoint import (
    check_dictionaries,
    fingerprints,
    load_checkpoint,
    our_state,
    store_in_checkpoints,
)
from vmt_fairseq.models.language_tags import LanguageTags
from vmt_fairseq.protocols import video_features_of
from vmt_fairseq.training.chance_check import refuse_start_at_chance

logger = logging.getLogger(__name__)


def check_starting_point(
    task: Any, criterion_cfg: Any, *, also: Callable[[dict[str, Any], str], None] | None = None
) -> None:
    """Check the checkpoint that training will load, and mark the ones that it will save.

    A task can add checks of its own in `also`, which is given our entry in that checkpoint's
    `task_state`, and the checkpoint's name.
    """
    # Either checked already, or the task was loaded from a checkpoint and will not train.
    if our_state(task.state_dict()):
        return
    dictionaries = fingerprints(*compat.dictionaries(task))
    store_in_checkpoints(task, dictionaries=dictionaries)
    run = compat.whole_config(criterion_cfg)
    if run is None:
        return
    if run.common.bf16 and not importlib.util.find_spec("torch_xla"):
        raise InputError("fairseq's --bf16 switches on TPU mode. Use --fp16 or --amp.")

    start = run.checkpoint.finetune_from_model
    origin = file_digest(Path(start)) if start and Path(start).is_file() else None
    path = checkpoint_to_load(run.checkpoint)
    stored = {}
    if path is not None:
        state = load_checkpoint(path, lazily=True)
        stored = our_state(state.get("task_state"))
        if path == last_checkpoint(run.checkpoint):
            if start:
                _check_same_run(state, run, origin)
            origin = stored.get("origin")
        if changed := differences(state["cfg"].model, run.model):
            raise InputError(
                f"{path} holds another architecture:\n  " + "\n  ".join(changed) + "\n"
                "Give the checkpoint's settings. For fine-tuning, --arch from_checkpoint reads "
                "them, as does `model: {_name: from_checkpoint}` under Hydra."
            )
        if type(task) is TranslationTask:
            langs = task.cfg.source_lang, task.cfg.target_lang
            if LanguageTags.of(state["cfg"].get("task"), stored, *langs, name=str(path)):
                refuse_task_without_tags(task, name=str(path))
        check_dictionaries(state.get("task_state"), dictionaries, name=str(path))
        _check_sizes(state["model"], task, path)
        if not stored.get("dictionaries"):
            refuse_start_at_chance(task, run, state, name=str(path))
        if also:
            also(stored, str(path))
    store_in_checkpoints(task, origin=origin)
    if getattr(run.model, "video_dim", None):
        _record_features(task, run, stored, name=str(path or "the model"))


def refuse_task_without_tags(task: Any, *, name: str) -> None:
    """For a checkpoint that needs language tags, without which it writes the wrong language."""
    if type(task) is TranslationTask:
        raise InputError(
            f"{name} needs language tags, which --task translation does not give. "
            "Use --task video_translation."
        )


def _record_features(task: Any, run: Any, stored: dict[str, Any], *, name: str) -> None:
    """Check and record the kind of features, since a model's video weights suit only that kind."""
    store, trained_on = video_features_of(task), stored.get("features")
    if store is not None:
        FeatureKind.expected(stored, run.model.video_dim).check(store, name=name)
        trained_on = trained_on or FeatureKind.of(store).to_state()
    if trained_on:
        store_in_checkpoints(task, features=trained_on)
    stock_loss = run.criterion._name.endswith("cross_entropy")
    if run.model._name.startswith("imagination") and stock_loss:
        logger.warning("without --criterion imagination, this model learns nothing from the video")


def last_checkpoint(checkpoint: Any) -> Path:
    return Path(checkpoint.save_dir, f"checkpoint_last{checkpoint.checkpoint_suffix}.pt")


def checkpoint_to_load(checkpoint: Any) -> Path | None:
    """The file that fairseq will start from, given its checkpoint settings."""
    if checkpoint.restore_file != "checkpoint_last.pt":
        # Job scripts name a file here that exists only from the second launch on.
        restore = Path(checkpoint.restore_file.replace(".pt", f"{checkpoint.checkpoint_suffix}.pt"))
        return restore if restore.is_file() else None
    if last_checkpoint(checkpoint).exists():
        return last_checkpoint(checkpoint)
    start = checkpoint.continue_once or checkpoint.finetune_from_model
    return Path(start) if start else None


def forgets_best_score(checkpoint: Any) -> bool:
    """Under either option, fairseq saves the next model as the best even if it is worse."""
    return bool(checkpoint.reset_optimizer or checkpoint.reset_meters)


def _check_same_run(state: dict[str, Any], run: Any, origin: str | None) -> None:
    """Refuse to resume a last checkpoint that did not begin with --finetune-from-model.

    If the save folder has a last checkpoint, fairseq resumes it and ignores that option.
    """
    start, last = run.checkpoint.finetune_from_model, last_checkpoint(run.checkpoint)
    began_with = our_state(state.get("task_state")).get("origin")
    if origin is None:
        same = began_with is not None and state["cfg"].checkpoint.finetune_from_model == start
    else:
        same = began_with == origin
    if not same:
        raise InputError(
            f"{last} was not fine-tuned from {start}, yet fairseq would resume it and ignore "
            "--finetune-from-model. Choose an empty --save-dir."
        )
    logger.info(f"resuming {last}, which was fine-tuned from {start}")


def _check_sizes(weights: dict[str, Any], task: Any, path: Path) -> None:
    for part, dictionary in zip(("encoder", "decoder"), compat.dictionaries(task), strict=True):
        table = weights.get(f"{part}.embed_tokens.weight")
        if table is not None and dictionary is not None and len(table) != len(dictionary):
            raise InputError(
                f"the {part} of {path} knows {len(table):,} symbols, but the data's dictionary "
                f"has {len(dictionary):,}. Prepare the data with `vmt prepare --like` its folder."
            )
