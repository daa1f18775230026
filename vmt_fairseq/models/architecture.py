"""The settings that decide what a model computes: comparing them, and reading them back."""

import argparse
import dataclasses
import re
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY, register_model_architecture
from fairseq.models.transformer import transformer_config
from omegaconf import OmegaConf

from vmt_fairseq import compat
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint

# These options only say where the first weights come from.
_INITIALIZATION = re.compile(r"_path$|pretrained")
# These options may differ from a checkpoint's. Either they only affect training, or a mismatch
# shows in the weights' shapes, which loading checks.
_MAY_DIFFER = re.compile(
    r"drop|quant_noise|_activations$|min_params|^max_\w+_positions$|freez|export|xformers|mask"
)
_DEFAULT_POSITIONS = 1024
# Under Hydra, the Transformer also takes `encoder: {layers: 4}` for `encoder_layers: 4`.
_GROUPS = {
    "encoder": transformer_config.EncDecBaseConfig,
    "decoder": transformer_config.DecoderConfig,
    "quant_noise": transformer_config.QuantNoiseConfig,
}


def _flatten_groups(args: Namespace) -> None:
    # fairseq fills in a group's missing values from its base size, and not from the architecture. A
    # checkpoint was trained with those values, so they are kept if the architecture has already
    # been applied. Otherwise the architecture is left to fill them in.
    applied = "encoder_embed_path" in args
    for group, defaults in _GROUPS.items():
        if isinstance(given := getattr(args, group, None), Mapping):
            values = dataclasses.asdict(defaults(**given)) if applied else dict(given)
            delattr(args, group)
            for name in values.keys() - {"_name"}:
                setattr(args, f"{group}_{name}", values[name])


def set_defaults(args: Namespace, **defaults: Any) -> None:
    _flatten_groups(args)
    for name, value in defaults.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)


def _settings(model_cfg: Any) -> tuple[str, dict[str, Any]]:
    """An architecture's name and the values of its own options, with defaults filled in."""
    flat: Any = (
        OmegaConf.to_container(model_cfg) if OmegaConf.is_config(model_cfg) else vars(model_cfg)
    )
    arch = flat.get("arch") or flat["_name"]
    if arch not in ARCH_MODEL_REGISTRY:
        raise InputError(f"architecture {arch!r} is unknown. Give its package with --user-dir.")
    args = Namespace(**flat)
    ARCH_CONFIG_REGISTRY[arch](args)
    _flatten_groups(args)
    parser = argparse.ArgumentParser(add_help=False)
    ARCH_MODEL_REGISTRY[arch].add_args(parser)
    names = [action.dest for action in parser._actions if not _INITIALIZATION.search(action.dest)]
    return arch, {name: getattr(args, name) for name in names if hasattr(args, name)}


def layers_to_keep(option: Any) -> list[int]:
    """The layers of an option such as --decoder-layers-to-keep, which may be a list or text."""
    return [
        int(each)
        for each in (option.split(",") if isinstance(option, str) else option or ())
        if each != ""
    ]


def differences(saved_cfg: Any, current_cfg: Any) -> list[str]:
    """One line for each option under which the saved weights would compute something else."""
    (saved_arch, saved), (arch, current) = _settings(saved_cfg), _settings(current_cfg)
    saved_class, current_class = ARCH_MODEL_REGISTRY[saved_arch], ARCH_MODEL_REGISTRY[arch]
    related = issubclass(saved_class, current_class) or issubclass(current_class, saved_class)
    if not related or ("video_dim" in saved and "video_dim" not in current):
        return [f"--arch: {saved_arch} in the checkpoint, {arch} here"]
    lines = []
    for stack in ("encoder", "decoder"):
        option, count = f"{stack}_layers_to_keep", saved.get(f"{stack}_layers")
        saved.pop(option, None)
        if (kept := layers_to_keep(current.pop(option, None))) and count:
            current[f"{stack}_layers"] = count
            # A checkpoint that has just that many layers has been pruned already.
            if max(kept) >= count != len(kept):
                lines.append(f"--{stack}-layers-to-keep: the checkpoint has only {count} layers")
    for name in sorted(saved.keys() | current.keys()):
        before, now = saved.get(name), current.get(name)
        # A switch that is absent on one side is off there. Any other absent option has a default
        # that we cannot see, so it is not compared.
        comparable = (name in saved and name in current) or before is True or now is True
        if comparable and (before or None) != (now or None) and not _MAY_DIFFER.search(name):
            lines.append(f"--{name.replace('_', '-')}: {before} in the checkpoint, {now} here")
    return lines


def adopt_settings(args: Namespace) -> str:
    """Make the settings of `--finetune-from-model` the defaults, and return its architecture."""
    # Hydra gives the model only its own part of the configuration.
    run = compat.whole_config(args)
    start = getattr(args if run is None else run.checkpoint, "finetune_from_model", None)
    if not start:
        raise InputError("this --arch needs fairseq-train and its --finetune-from-model.")
    arch, settings = _settings(load_checkpoint(start, lazily=True)["cfg"].model)
    set_defaults(args, **settings)
    # The task has already filled in its default for these, so `set_defaults` left them alone. They
    # must follow the checkpoint, because they set the size of learned position embeddings.
    for name in ("max_source_positions", "max_target_positions"):
        if name in settings and getattr(args, name) == _DEFAULT_POSITIONS:
            setattr(args, name, settings[name])
    return arch


def rename_architecture(args: Namespace, arch: str) -> None:
    """Record the real architecture, so that new checkpoints load without the starting one."""
    if OmegaConf.is_config(args):
        # Hydra has chosen the model's class by now.
        if ARCH_MODEL_REGISTRY[args._name] is not ARCH_MODEL_REGISTRY[arch]:
            raise InputError(
                f"under Hydra, {args._name} cannot become {arch}. Give that as model._name."
            )
        args._name = arch
    args.arch = arch


@register_model_architecture("transformer", "from_checkpoint")
def from_checkpoint(args: Namespace) -> None:
    """Take the architecture and settings of the checkpoint in `--finetune-from-model`."""
    rename_architecture(args, adopt_settings(args))
    ARCH_CONFIG_REGISTRY[args.arch](args)
