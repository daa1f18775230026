"""A translator's checkpoint, and whether it fits a prepared folder."""

import copy
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import models
from fairseq.data import Dictionary
from fairseq.models.bart import BARTModel
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import OmegaConf
from torch import Tensor
from torch.nn import Parameter, init
from torch.overrides import TorchFunctionMode

import vmt_fairseq.models.captioner
import vmt_fairseq.models.fusion
import vmt_fairseq.models.imagination  # noqa: F401  (these register all our architectures)
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import (
    check_dictionaries,
    fingerprints,
    load_checkpoint,
    our_state,
)
from vmt_fairseq.models.language_tags import LanguageTags, trained_directions

Direction = tuple[str, str]

#: The history of a model that fairseq has not trained.
UNTRAINED = {
    "criterion_name": "CrossEntropyCriterion",
    "optimizer_name": "FairseqAdam",
    "num_updates": 0,
}
_EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


@dataclass(frozen=True)
class Sides:
    """How a checkpoint reads and writes a folder's two languages."""

    direction: Direction
    tags: LanguageTags
    #: The folder's dictionaries, with the tags that the checkpoint's task appends.
    source: Dictionary
    target: Dictionary


class TranslatorCheckpoint:
    """A loaded checkpoint. Nothing that it names is opened: no data folder, no `user_dir`."""

    def __init__(self, path: Path, *, lazily: bool = False) -> None:
        self.path = path
        self.state = load_checkpoint(path, lazily=lazily)
        config: Any = OmegaConf.to_container(self.state["cfg"], resolve=True, enum_to_str=True)
        self.config: dict[str, Any] = config
        self.weights: dict[str, Tensor] = self.state["model"]
        self.ours = our_state(self.state.get("task_state"))
        self.task = _as_dict(self.config.get("task"))
        if self.task.get("_name") == "video_matching":
            raise InputError(
                f"{path} is a matcher, which cannot translate. Give a translator's checkpoint; "
                "a matcher goes to `vmt retrieve` or to --matcher-path."
            )
        if not all(key in self.weights for key in _EMBEDDINGS):
            raise InputError(f"{path} is not a text translator: it lacks an encoder or a decoder.")
        #: The source and the target language. Each is None if training had no -s or -t for it.
        self.langs = self.task.get("source_lang"), self.task.get("target_lang")
        self.is_multilingual = bool(trained_directions(self.task))
        self.dictionary_sizes = [len(self.weights[key]) for key in _EMBEDDINGS]
        # Pretrained embeddings are in the weights by now, and their file may be gone.
        self.settings: dict[str, Any] = {
            key: None if key.endswith("embed_path") else value
            for key, value in _as_dict(self.config["model"]).items()
        }
        self.arch = self.settings.get("_name") or self.settings.get("arch")
        if self.arch not in models.ARCH_MODEL_REGISTRY:
            raise InputError(
                f"{path} has the architecture {self.arch!r}, which neither fairseq nor this "
                "package defines. Give its package with --user-dir."
            )
        if models.ARCH_MODEL_REGISTRY[self.arch] is BARTModel:
            self._read_bart_as_transformer()

    def _read_bart_as_transformer(self) -> None:
        """BART without its classification heads is a Transformer, which the engine computes."""
        complete = Namespace(**self.settings)
        models.ARCH_CONFIG_REGISTRY[self.arch](complete)
        self.arch = "transformer"
        self.settings = {**vars(complete), "_name": self.arch, "arch": self.arch}

    @property
    def history(self) -> dict[str, Any]:
        """How it was trained, and for how many updates."""
        return {key: self.state["optimizer_history"][-1][key] for key in UNTRAINED}

    @property
    def fingerprints(self) -> dict[str, str]:
        """Digests of the dictionaries that it was trained with. A stock checkpoint has none."""
        return self.ours.get("dictionaries", {})

    def sides(self, dictionaries: Mapping[str, Dictionary]) -> Sides:
        """The model's direction. The order of `dictionaries` is tried first, then the reverse."""
        first, second = dictionaries
        named = [way for way in ((first, second), (second, first)) if self.may_translate(way)]
        if not named:
            trained = " to ".join(lang or "?" for lang in self.langs)
            raise InputError(
                f"{self.path} translates {trained}, but the data holds {first} and {second}."
            )
        faults = []
        for way in named:
            try:
                return self._fitted(way, dictionaries)
            except InputError as fault:
                faults.append(fault)
        raise faults[0]

    def may_translate(self, langs: tuple[str | None, str | None]) -> bool:
        pairs = zip(self.langs, langs, strict=True)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)

    def _fitted(self, way: Direction, dictionaries: Mapping[str, Dictionary]) -> Sides:
        name, (source, target) = str(self.path), (dictionaries[lang] for lang in way)
        if tags := LanguageTags.of(self.task, self.ours, *way, name=name):
            source, target = copy.deepcopy((source, target))
            tags.extend(source, target, name=name)
        check_dictionaries(self.state.get("task_state"), fingerprints(source, target), name=name)
        for lang, size, found in zip(way, self.dictionary_sizes, (source, target), strict=True):
            if size != len(found):
                raise InputError(
                    f"{self.path} was trained with a dictionary of {size:,} symbols, but the "
                    f"data's {lang} dictionary has {len(found):,}. Use the data that "
                    "it was trained on, or prepare new data with `vmt prepare --like THAT_DATA`."
                )
        return Sides(way, tags or LanguageTags(), source, target)

    def build_model(self, source: Dictionary, target: Dictionary) -> models.BaseFairseqModel:
        """The model with its weights, on the CPU and in evaluation mode."""
        legacy = isinstance(self.config["model"], Namespace)
        config = Namespace(**self.settings) if legacy else OmegaConf.create(self.settings)
        try:
            model = build_empty_model(config, source, target)
            weights = self.weights.copy()
            for key in [key for key in weights if key.startswith("classification_heads.")]:
                del weights[key]
            model.load_state_dict(weights, strict=True)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.path} cannot be built with this data: {error}") from error
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise InputError(
                f"{self.path} holds NaN or infinite weights: its training diverged. "
                "Use an earlier checkpoint."
            )
        return model.eval()


def build_empty_model(
    config: Any, source: Dictionary, target: Dictionary
) -> models.BaseFairseqModel:
    """A model whose weights are still to be loaded."""
    task = TranslationTask(TranslationConfig(), source, target)
    with _NoRandomWeights():
        return models.build_model(config, task, from_checkpoint=True)


class _NoRandomWeights(TorchFunctionMode):
    """Drawing weights that a checkpoint then replaces takes most of a large model's loading."""

    _DRAWS = (Tensor.normal_, Tensor.uniform_, init.normal_, init.uniform_, init.kaiming_uniform_)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._DRAWS:
            filled = args[0] if args else kwargs["tensor"]
            if isinstance(filled, Parameter):
                return filled
        return func(*args, **kwargs)


def save_checkpoint(path: Path, state: Mapping[str, Any], history: Mapping[str, Any]) -> None:
    """Write `state`, which has `cfg` and `model`, and the training state that fairseq demands."""
    training = {
        "args": None,
        "optimizer_history": [{**history, "lr_scheduler_state": {}}],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    # Given a path, torch hides the system's error, such as that of a full disk.
    with open(path, "wb") as file:
        torch.save({**training, **state}, file)


def _as_dict(settings: Namespace | Mapping[str, Any] | None) -> dict[str, Any]:
    return dict(vars(settings) if isinstance(settings, Namespace) else settings or {})
