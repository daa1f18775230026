"""The options of `multimodal_scst`, and the runs that it refuses."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.models import ARCH_MODEL_REGISTRY, FairseqEncoderModel, FairseqLanguageModel
from fairseq.models.nat import FairseqNATModel

from vmt_fairseq.decoding.module_dropout import main_dropout_layers
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import METRICS
from vmt_fairseq.rl.rewards import RewardMix, parse_weights
from vmt_fairseq.rl.text_rewards import SMOOTHINGS
from vmt_fairseq.training.chance_check import ChanceCheckConfig
from vmt_fairseq.training.engine_choice import CudaGraphsConfig
from vmt_fairseq.training.options import check_choice
from vmt_fairseq.training.target_text import TargetTextConfig

logger = logging.getLogger(__name__)


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class ScstConfig(TargetTextConfig, ChanceCheckConfig, CudaGraphsConfig):
    matcher_path: Optional[str] = _option(
        None, "a matcher's checkpoint, or a SigLIP or CLIP model's folder or hub name"
    )
    matcher_features: Optional[str] = _option(
        None, "a feature file that the matcher sees in place of --video-features"
    )
    skip_matcher_check: bool = _option(
        False, "train even if the videos seem unrelated to the text, as in a wrong-picture control"
    )
    visual_weight: float = _option(1.0, "weight of the matcher's cosine; 0 needs no video")
    text_weight: float = _option(2.0, "weight of sentence BLEU, which runs from 0 to 1")
    extra_rewards: str = _option("", "more rewards and their weights, such as chrf=1,mine=0.5")
    scale_rewards: bool = _option(
        False, "divide each reward by its spread among a sentence's translations, before its weight"
    )
    untranslated_share: float = _option(
        0.0, "share of sentences that have no translation, and get the rewards that need none"
    )
    bleu_smoothing: str = _option("exp", "exp (sacreBLEU's default) or length-neutral")
    xe_weight: float = _option(0.0, "weight of the reference's negative log-likelihood")
    kl_weight: float = _option(0.0, "penalty for each nat of drift from the starting model")
    allow_runaway: bool = _option(
        False, "train on, with a warning, if outputs grow far too long, short or repetitive"
    )
    log_samples: int = _option(0, "sentences to show with their rewards, at each line of the log")
    scst_baseline: str = _option("greedy", "greedy, or leave-one-out: the other samples' mean")
    scst_samples: int = _option(1, "samples for each sentence")
    scst_temperature: float = _option(1.0, "temperature at which samples are drawn and scored")
    scst_dropout: float = _option(0.0, "dropout in the encoder, and when samples are scored")
    scst_max_len_a: float = _option(2.0, "decode at most a * reference length + b tokens")
    scst_max_len_b: int = _option(10, "decode at most a * reference length + b tokens")
    ignore_prefix_size: Optional[int] = _option(
        None, "force this many first target tokens (default: one, where it is a language tag)"
    )


def check_options(cfg: ScstConfig) -> None:
    check_choice("--scst-baseline", cfg.scst_baseline, ("greedy", "leave-one-out"))
    check_choice("--bleu-smoothing", cfg.bleu_smoothing, SMOOTHINGS)
    if cfg.scst_baseline == "leave-one-out" and cfg.scst_samples < 2:
        raise InputError("--scst-baseline leave-one-out needs --scst-samples 2 or more.")
    if not (0 <= cfg.untranslated_share <= 0.99 or cfg.untranslated_share == 1):
        raise InputError(
            f"--untranslated-share is 0 to 0.99, or 1 for no pairs, not {cfg.untranslated_share}."
        )
    if not 0 <= cfg.scst_dropout < 1:
        raise InputError(f"--scst-dropout runs from 0 to below 1, not {cfg.scst_dropout}.")
    least = {
        "scst_samples": 1,
        "scst_temperature": 0.01,
        "scst_max_len_a": 0,
        "scst_max_len_b": 1,
        "xe_weight": 0,
        "kl_weight": 0,
        "log_samples": 0,
        "ignore_prefix_size": 0,
    }
    for name, bound in least.items():
        value = getattr(cfg, name)
        if value is not None and not bound <= value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be {bound} or more, not {value}.")


def reward_weights(cfg: ScstConfig) -> dict[str, float]:
    extra = parse_weights(cfg.extra_rewards)
    for name, option in (("bleu", "--text-weight"), ("matcher", "--visual-weight")):
        if name in extra and getattr(cfg, option[2:].replace("-", "_")):
            raise InputError(f"{option} weighs {name!r} already. Set it to 0, or use it instead.")
    named = {"matcher": cfg.visual_weight, "bleu": cfg.text_weight}
    return named | extra


def judged_by_bleu(weights: dict[str, float]) -> bool:
    """Whether the rewards aim at BLEU or CIDEr: one is among them, and the rest support it."""
    return bool(weights.keys() & {"bleu", "cider"}) and weights.keys() <= {*METRICS, "matcher"}


def prefix_size(cfg: ScstConfig, task_settings: Any) -> int | None:
    """How many target tokens are given rather than sampled; None if only the targets can show."""
    if cfg.ignore_prefix_size is not None:
        return cfg.ignore_prefix_size
    in_place_of_start = getattr(task_settings, "lang_tok_replacing_bos_eos", True)
    return 1 if getattr(task_settings, "decoder_langtok", False) and not in_place_of_start else None


def check_run(run: Any, cfg: ScstConfig) -> None:
    """Refuse, from the whole configuration, what cannot be trained by sampling."""
    arch = run.model._name
    model_class = ARCH_MODEL_REGISTRY.get(arch, object)
    if issubclass(model_class, FairseqNATModel):
        raise InputError(
            f"multimodal_scst cannot train {arch}: it samples and scores one token after "
            "another, and this model is non-autoregressive."
        )
    if issubclass(model_class, FairseqEncoderModel | FairseqLanguageModel):
        raise InputError(f"multimodal_scst needs an encoder and a decoder, and {arch} lacks one.")
    backend = run.distributed_training.ddp_backend
    if backend == "fully_sharded":
        raise InputError(
            "multimodal_scst cannot run with --ddp-backend fully_sharded: workers decode for "
            "different numbers of steps, and would wait for each other's shards for ever."
        )


def check_best_metric(run: Any, rewards: RewardMix) -> None:
    metric = run.checkpoint.best_checkpoint_metric if run is not None else ""
    name = metric.removeprefix("greedy_reward_")
    if name != metric and name not in rewards.weights:
        raise InputError(f"--best-checkpoint-metric names {name!r}, but the reward is {rewards}.")


def check_model(model: Any, cfg: ScstConfig) -> None:
    name = type(model).__name__
    if not (hasattr(model, "encoder") and hasattr(model, "decoder")):
        raise InputError(f"multimodal_scst needs an encoder and a decoder; {name} lacks one.")
    if not cfg.scst_dropout:
        return
    without = [
        part for part in ("encoder", "decoder") if not main_dropout_layers(getattr(model, part))
    ]
    if len(without) == 2:
        raise InputError(
            f"--scst-dropout sets the rate of fairseq's own dropout layers, and {name} has "
            "none. Set it to 0."
        )
    for part in without:
        logger.warning(f"--scst-dropout leaves the {part} alone: it has no layer of fairseq's")
