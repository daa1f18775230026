"""The mean of several checkpoints' weights."""

import logging
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from vmt_fairseq import compat
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import new_output
from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint
from vmt_fairseq.models.architecture import differences
from vmt_fairseq.models.checkpoint import our_state

logger = logging.getLogger(__name__)

_NUMBERED = re.compile(r"checkpoint(\d+|_\d+_\d+)\.pt")


def latest_checkpoints(folder: Path, count: int) -> list[Path]:
    """A save folder's `count` numbered checkpoints with the most updates, oldest first."""
    if count < 1:
        raise InputError("--last must be 1 or more.")
    if not folder.is_dir():
        raise InputError(f"--last takes the --save-dir of a training, but {folder} is no folder.")
    numbered = sorted(path for path in folder.iterdir() if _NUMBERED.fullmatch(path.name))
    by_updates = {_updates(path): path for path in numbered}
    if not by_updates:
        raise InputError(
            f"{folder} holds no numbered checkpoints, such as checkpoint7.pt. Train without "
            "--no-epoch-checkpoints, or with --save-interval-updates."
        )
    if len(by_updates) < count:
        logger.warning(f"{folder} holds only {len(by_updates)} numbered checkpoints")
    return [by_updates[updates] for updates in sorted(by_updates)[-count:]]


def _updates(path: Path) -> int:
    compat.allow_fairseq_checkpoints()
    try:
        # Mapped, so that the weights of a hundred checkpoints are not read for one number each.
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return state["optimizer_history"][-1]["num_updates"]
    except (pickle.UnpicklingError, RuntimeError, OSError, LookupError, TypeError) as error:
        raise InputError(f"{path} is cut short, or is not a fairseq checkpoint.") from error


def average(paths: Sequence[Path], out: Path, *, overwrite: bool = False) -> None:
    """Write the mean weights, with the settings of the last of `paths`."""
    with new_output(out, overwrite=overwrite) as scratch:
        base = TranslatorCheckpoint(paths[-1])
        sums = {key: weight.to(torch.float64, copy=True) for key, weight in base.weights.items()}
        # A stock checkpoint may have neither languages nor fingerprints. The first one that has
        # them speaks for the rest.
        named = marked = base
        for path in tqdm(paths[:-1], unit=" checkpoints", leave=False, disable=None):
            other = TranslatorCheckpoint(path)
            _check_same_data(other, named, marked)
            named = other if all(other.langs) and not all(named.langs) else named
            marked = other if _fingerprints(other) and not _fingerprints(marked) else marked
            _check_same_architecture(other, base)
            _warn_if_unrelated(other, base)
            for key, weight in other.weights.items():
                sums[key] += weight

        weights = base.weights.copy()
        tied: dict[tuple[int, torch.Size], torch.Tensor] = {}
        for key, weight in base.weights.items():
            if weight.is_floating_point():
                mean = (sums.pop(key) / len(paths)).to(weight.dtype)
                weights[key] = tied.setdefault((weight.data_ptr(), weight.shape), mean)
        state = {
            **base.without_training_state(),
            "cfg": {**base.config, "task": named.config["task"]},
            "model": weights,
            "task_state": marked.state.get("task_state", {}),
        }
        torch.save(state, scratch)


def _fingerprints(checkpoint: TranslatorCheckpoint) -> dict[str, str]:
    return our_state(checkpoint.state.get("task_state")).get("dictionaries", {})


def _check_same_data(
    other: TranslatorCheckpoint, named: TranslatorCheckpoint, marked: TranslatorCheckpoint
) -> None:
    if not other.may_translate(named.langs):
        raise InputError(f"{other.path} and {named.path} translate between different languages.")
    ours, theirs = _fingerprints(other), _fingerprints(marked)
    if (ours and theirs and ours != theirs) or other.dictionary_sizes != marked.dictionary_sizes:
        raise InputError(
            f"{other.path} and {marked.path} were trained with different dictionaries, "
            "so their mean would give nonsense."
        )


def _check_same_architecture(other: TranslatorCheckpoint, base: TranslatorCheckpoint) -> None:
    ours, theirs = (
        {key: weight.shape for key, weight in checkpoint.weights.items()}
        for checkpoint in (other, base)
    )
    found = differences(other.state["cfg"].model, base.state["cfg"].model)
    found += [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
    if found:
        raise InputError(
            f"the checkpoint {other.path} has another architecture than {base.path} "
            f"({name_some(found, 3)}). They cannot be averaged, but `vmt translate --path A:B` "
            "makes an ensemble of them."
        )


def _warn_if_unrelated(other: TranslatorCheckpoint, base: TranslatorCheckpoint) -> None:
    """Weights that grew from different random starts are nearly orthogonal."""
    cosines = [
        torch.cosine_similarity(weight.flatten().float(), base.weights[key].flatten().float(), 0)
        for key, weight in other.weights.items()
        if weight.dim() > 1
    ]
    if torch.stack(cosines).median() < 0.1:
        logger.warning(
            f"{other.path} and {base.path} seem to come from separate trainings, and the "
            "mean of those gives nonsense. Use an ensemble: `vmt translate --path A:B`."
        )
