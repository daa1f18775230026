"""The mean of several checkpoints' weights."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import new_output
from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint, save_checkpoint
from vmt_fairseq.models.architecture import differences

#: Weights that grew from different random starts are nearly orthogonal.
_UNRELATED_COSINE = 0.1
#: Fine-tunings of one model stay this close. Trainings that only share a seed drift further.
_FINE_TUNED_COSINE = 0.9
#: Two checkpoints that differ in one of these come from different runs.
_RUN_SETTINGS = {
    "checkpoint": ("save_dir", "finetune_from_model"),
    "common": ("seed",),
    "criterion": ("_name", "label_smoothing"),
    "dataset": ("max_tokens", "batch_size"),
    "lr_scheduler": ("_name", "warmup_updates"),
    "model": ("dropout",),
    "optimizer": ("_name", "weight_decay"),
    "optimization": ("lr", "update_freq"),
}


def average(paths: Sequence[Path], out: Path, *, overwrite: bool = False) -> None:
    """Write the mean weights, with the settings of the last of `paths`."""
    with new_output(out, overwrite=overwrite, inputs=paths) as scratch:
        base = TranslatorCheckpoint(paths[-1])
        sums = {key: weight.to(torch.float64, copy=True) for key, weight in base.weights.items()}
        # A stock checkpoint may have neither languages nor fingerprints. All are compared with the
        # first one that has them.
        named = fingerprinted = base
        for path in tqdm(paths[:-1], unit=" checkpoints", leave=False, disable=None):
            other = TranslatorCheckpoint(path)
            _check_same_data(other, named, fingerprinted)
            named = other if all(other.langs) and not all(named.langs) else named
            fingerprinted = (
                other if other.fingerprints and not fingerprinted.fingerprints else fingerprinted
            )
            _check_same_architecture(other, base)
            _check_related(other, base)
            for key, weight in other.weights.items():
                sums[key] += weight

        weights = base.weights.copy()
        for key, weight in base.weights.items():
            if weight.is_floating_point():
                weights[key] = (sums.pop(key) / len(paths)).to(weight.dtype)
        _tie_equal(weights)
        state = {
            "cfg": {**base.config, "task": named.config["task"]},
            "model": weights,
            "task_state": fingerprinted.state.get("task_state", {}),
        }
        save_checkpoint(scratch, state, base.history)


def _tie_equal(weights: dict[str, torch.Tensor]) -> None:
    """Make equal weights one tensor, which is then stored once.

    It compares values, since a training on a GPU saves a separate copy of each tied weight.
    """
    distinct: dict[object, list[torch.Tensor]] = defaultdict(list)
    for key, weight in weights.items():
        alike = distinct[weight.dtype, weight.shape, weight.sum().item()]
        weights[key] = next(filter(weight.equal, alike), weight)
        if weights[key] is weight:
            alike.append(weight)


def _check_same_data(
    other: TranslatorCheckpoint, named: TranslatorCheckpoint, fingerprinted: TranslatorCheckpoint
) -> None:
    if not other.may_translate(named.langs):
        raise InputError(f"{other.path} and {named.path} translate between different languages.")
    ours, theirs = other.fingerprints, fingerprinted.fingerprints
    if (
        ours and theirs and ours != theirs
    ) or other.dictionary_sizes != fingerprinted.dictionary_sizes:
        raise InputError(
            f"{other.path} and {fingerprinted.path} were trained with different dictionaries, "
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


def _check_related(other: TranslatorCheckpoint, base: TranslatorCheckpoint) -> None:
    cosines = torch.tensor(
        [
            torch.cosine_similarity(weight.flatten().float(), theirs.flatten().float(), dim=0)
            for key, weight in other.weights.items()
            if weight.dim() > 1 and weight.any() and (theirs := base.weights[key]).any()
        ]
    )
    if _run_settings(other) == _run_settings(base) and other.history != base.history:
        related = cosines.median() >= _UNRELATED_COSINE
    else:
        # Weights that each fine-tuning added afresh, such as a fusion rule's, are unrelated too.
        related = cosines.median() >= _FINE_TUNED_COSINE and cosines.min() >= _UNRELATED_COSINE
    if not related:
        raise InputError(
            f"{other.path} and {base.path} come from separate trainings, or lie too far apart in "
            "one, so their mean would give nonsense. Use an ensemble: `vmt translate --path A:B`."
        )


def _run_settings(checkpoint: TranslatorCheckpoint) -> list[object]:
    cfg = checkpoint.state["cfg"]
    return [
        getattr(cfg.get(group), name, None)
        for group, names in _RUN_SETTINGS.items()
        for name in names
    ]
