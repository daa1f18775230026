"""The call itself: its defaults, and its rewards."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.finetuning.in_process import configuration, train
from vmt_fairseq.finetuning.settings_file import check_and_store_settings
from vmt_fairseq.inference.loading import checkpoint_at
from vmt_fairseq.inference.translator import Translator
from vmt_fairseq.rl.rewards import own_definitions, registered_for_now

AnyPath = str | os.PathLike[str]
#: A registered reward's name, a function, or a subclass of `Reward`.
AnyReward = str | Callable[..., Any]

DEFAULT_REWARDS: Mapping[AnyReward, float] = {"bleu": 1.5, "chrf": 0.5}
DEFAULTS: Mapping[str, Any] = {
    "task": "video_translation",
    "arch": "from_checkpoint",
    "criterion": "multimodal_scst",
    "scst_baseline": "leave-one-out",
    "scst_samples": 4,
    "scst_temperature": 0.7,
    "scst_dropout": 0.1,
    "bleu_smoothing": "length-neutral",
    "optimizer": "adam",
    "lr": 1e-4,
    "batch_size": 32,
    "max_tokens": 2048,
    "max_update": 400,
    "save_interval_updates": 100,
    "keep_interval_updates": 1,
    "no_epoch_checkpoints": True,
    "log_interval": 20,
    "log_format": "json",
    "num_workers": 0,
    "user_dir": "vmt_fairseq",
}
_SET_BY_ARGUMENTS = {
    "finetune_from_model": "start",
    "save_dir": "out",
    **dict.fromkeys(["text_weight", "visual_weight", "extra_rewards"], "rewards"),
}


def finetune(
    start: AnyPath,
    *,
    data: AnyPath,
    out: AnyPath,
    rewards: Mapping[AnyReward, float] = DEFAULT_REWARDS,
    kl_weight: float = 0,
    **options: Any,
) -> Translator:
    """Fine-tune a translator on rewards, and return its best checkpoint on the validation split.

    Calling it again with the same `out` resumes, and a higher `max_update` trains on.

    Args:
        start: A checkpoint, or an exported or imported folder.
        data: A folder from `vmt prepare`, with the dictionaries of `start`.
        out: The folder for checkpoints and for the log, `train.log`.
        rewards: Each reward's weight. A key is a name, such as "bleu", "chrf" or "matcher", or a
            function that returns a number for each of its `hypotheses`. Such a function may also
            take `references`, `all_references` and `sources`.
        kl_weight: The penalty for drifting from `start`, for each nat of a translation.
        **options: Any option of `fairseq-train`, such as `max_update=400`, `lr=5e-5`, `fp16=True`
            or `log_samples=3`. None leaves one of our defaults out.
    """
    for name in _SET_BY_ARGUMENTS.keys() & options.keys():
        raise InputError(f"{name}= is set through {_SET_BY_ARGUMENTS[name]}=. Give that instead.")
    if options.get("no_save"):
        raise InputError("with no_save=True there would be no model to return.")
    if not isinstance(rewards, Mapping) or not all(isinstance(x, Real) for x in rewards.values()):
        raise InputError('rewards= takes each reward with its weight, as in {"bleu": 2, mine: 1}.')
    checkpoint, folder = checkpoint_at(Path(start)), Path(out)
    if not checkpoint.is_file():
        raise InputError(f"there is no checkpoint {checkpoint}.")
    prepared = PreparedData(Path(data))
    if options.get("task") == "video_captioning" or not prepared.manifest.source_lang:
        raise InputError("this fine-tunes translators. Fine-tune a captioner with fairseq-train.")

    with ExitStack() as stack:
        names = [
            x if isinstance(x, str) else stack.enter_context(registered_for_now(x)) for x in rewards
        ]
        if len(set(names)) < len(names):
            raise InputError(f"rewards= has one reward twice, among {', '.join(names)}.")
        weights = dict(zip(names, map(float, rewards.values()), strict=True))
        # One worker, unless torchrun has started several.
        launched = {"distributed_world_size": int(os.environ.get("WORLD_SIZE", 1))}
        options = {**DEFAULTS, **launched, "kl_weight": kl_weight, **options}
        paths = {"finetune_from_model": checkpoint, "save_dir": folder}
        cfg = configuration(prepared.folder, options | paths | _reward_options(weights))
        functions = [name for name, x in zip(names, rewards, strict=True) if callable(x)]
        workers = cfg.distributed_training
        if functions and workers.distributed_init_method and not workers.distributed_no_spawn:
            raise InputError(
                f"the reward {functions[0]!r} exists only in this process, and cannot "
                "reach the workers that several GPUs need. Put the call in a script and start that "
                "with torchrun, or train on one GPU."
            )
        check_and_store_settings(folder, prepared.folder, options, weights, own_definitions(names))
        train(cfg, folder / "train.log")

    best, last = (
        folder / f"checkpoint_{x}{cfg.checkpoint.checkpoint_suffix}.pt" for x in ("best", "last")
    )
    validated = best.is_file() and not cfg.dataset.disable_validation
    return Translator.load(best if validated else last, prepared, cpu=cfg.common.cpu)


def _reward_options(weights: dict[str, float]) -> dict[str, Any]:
    others = (f"{name}={x!r}" for name, x in weights.items() if name not in ("bleu", "matcher"))
    return {
        "text_weight": weights.get("bleu", 0),
        "visual_weight": weights.get("matcher", 0),
        "extra_rewards": ",".join(others),
    }
