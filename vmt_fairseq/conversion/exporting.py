"""A folder that CTranslate2 runs, or that fairseq loads safely and without this package."""

import dataclasses
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from fairseq import models, utils
from fairseq.dataclass.configs import CommonConfig, DatasetConfig, GenerationConfig
from omegaconf import OmegaConf

from vmt_fairseq.data.prepared import MANIFEST, Manifest, PreparedData
from vmt_fairseq.data.text.gpt2_bpe import ENCODER, MERGES, Gpt2Bpe
from vmt_fairseq.data.text.languages import bleu_tokenizer_for_dictionary
from vmt_fairseq.data.text.punctuation import record_width
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.text.word_subwords import BpeCodes
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, write_lines
from vmt_fairseq.inference.checkpoints import (
    UNTRAINED,
    Direction,
    TranslatorCheckpoint,
    save_checkpoint,
)
from vmt_fairseq.inference.ctranslate2_model import ctranslate2_folder, import_ctranslate2
from vmt_fairseq.inference.ensemble import Ensemble
from vmt_fairseq.inference.loading import (
    EXPORTED,
    Languages,
    asks_for_reverse,
    check_direction,
    checkpoint_at,
)
from vmt_fairseq.models.checkpoint import FORMAT_VERSION, STATE_KEY, fingerprints
from vmt_fairseq.models.imagination import ImaginationTransformer
from vmt_fairseq.models.language_tags import TAGS_KEY, LanguageTags

_POSITIONS = ("max_source_positions", "max_target_positions")
#: The size of a batch, for `from_pretrained`.
_MAX_TOKENS = 4096


def export(
    data: PreparedData,
    path: Path,
    out: Path,
    *,
    langs: Languages = (None, None),
    format: str = "fairseq",
    quantization: str | None = None,
    check_chance: bool = True,
) -> Direction:
    """Write the checkpoint with its dictionaries and subword models to the new folder `out`.

    `format` is `fairseq` or `ctranslate2`, and only the second takes a `quantization`.
    """
    if ctranslate2_folder(path):
        raise InputError(f"{path} is for CTranslate2. Export the checkpoint that it was made from.")
    if format == "ctranslate2":
        import_ctranslate2()
    with new_output(out, folder=True) as folder:
        checkpoint = TranslatorCheckpoint(checkpoint_at(path))
        reverse = asks_for_reverse(data, langs)
        loaded = Ensemble(data, [checkpoint], cpu=True, reverse=reverse, check_chance=check_chance)
        check_direction(loaded, langs, name=str(path))
        [model] = loaded.models
        # Imagination translates as a plain Transformer, once its head is left out.
        imagines = isinstance(model, ImaginationTransformer)
        if not imagines and not type(model).__module__.startswith("fairseq."):
            runner = "CTranslate2" if format == "ctranslate2" else "fairseq alone"
            raise InputError(f"{path} is a {checkpoint.arch}, which {runner} cannot run.")
        if imagines:
            del model.video_head
        manifest, vocabularies = _manifest(data, loaded), (loaded.source, loaded.target)
        if format == "ctranslate2":
            from vmt_fairseq.conversion.ctranslate2_export import write_ctranslate2

            write_ctranslate2(folder, loaded, quantization, name=str(path))
            _write_text_files(folder, manifest, vocabularies)
        else:
            write_export(
                folder,
                model,
                _model_settings(checkpoint),
                manifest,
                vocabularies,
                loaded.tags,
                left_pad_source=utils.eval_bool(checkpoint.task.get("left_pad_source"), True),
                history=checkpoint.history,
            )
        record_width(folder, manifest.target_lang, loaded.target.subwords, loaded.target.full_width)
    return loaded.direction


def _manifest(data: PreparedData, loaded: Ensemble) -> Manifest:
    """The data's manifest, in the model's direction and without splits."""
    source, target = loaded.direction
    manifest = dataclasses.replace(data.manifest, source_lang=source, target_lang=target, splits={})
    if loaded.direction == data.langs:
        return manifest
    tokenizer = bleu_tokenizer_for_dictionary(
        loaded.target.symbols, target, tokenized=manifest.form(target).moses
    )
    return dataclasses.replace(manifest, bleu_tokenizer=tokenizer)


def _write_text_files(
    folder: Path, manifest: Manifest, vocabularies: tuple[Vocabulary, Vocabulary]
) -> None:
    langs = manifest.source_lang, manifest.target_lang
    for lang, vocabulary in zip(langs, vocabularies, strict=True):
        vocabulary.save(folder, lang)
    write_lines(folder / MANIFEST, [manifest.to_json()])


def write_export(
    folder: Path,
    model: torch.nn.Module,
    settings: Mapping[str, Any],
    manifest: Manifest,
    vocabularies: tuple[Vocabulary, Vocabulary],
    tags: LanguageTags,
    *,
    left_pad_source: bool = True,
    history: Mapping[str, Any] = UNTRAINED,
) -> None:
    """Make `folder`. Its checkpoint has plain values only, and the search of `vmt translate`."""
    folder.mkdir()
    _write_text_files(folder, manifest, vocabularies)

    source, target = vocabularies
    ours: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "dictionaries": fingerprints(source.dictionary, target.dictionary),
    }
    if tags != LanguageTags():
        ours[TAGS_KEY] = dataclasses.replace(tags, added=()).to_state()
    search = Search()
    generation = GenerationConfig(
        beam=search.beam,
        lenpen=search.lenpen,
        max_len_a=search.max_len_a,
        max_len_b=search.max_len_b,
    )
    config = {
        "model": dict(settings),
        "task": {
            # fairseq's own task would run the model without its tags, in the wrong language.
            "_name": "video_translation" if TAGS_KEY in ours else "translation",
            "data": ".",
            "source_lang": manifest.source_lang,
            "target_lang": manifest.target_lang,
            "left_pad_source": left_pad_source,
            **{name: settings[name] for name in _POSITIONS if name in settings},
        },
        "criterion": {"_name": "cross_entropy", "sentence_avg": False},
        "common": _plain(CommonConfig()),
        "dataset": _plain(DatasetConfig(max_tokens=_MAX_TOKENS)),
        "generation": _plain(generation),
        "bpe": _write_source_subwords(folder, source),
        "tokenizer": None,
    }
    state = {"cfg": config, "model": model.state_dict(), "task_state": {STATE_KEY: ours}}
    save_checkpoint(folder / EXPORTED, state, history)


def _write_source_subwords(folder: Path, source: Vocabulary) -> dict[str, str] | None:
    """Copy the subwords to the name that `from_pretrained` looks for, and return `cfg.bpe`."""
    if isinstance(source.subwords, Subwords):
        (folder / "sentencepiece.bpe.model").write_bytes(source.subwords.model_bytes)
        return {"_name": "sentencepiece", "sentencepiece_model": "sentencepiece.bpe.model"}
    if isinstance(source.subwords, BpeCodes):
        (folder / "bpecodes").write_bytes(source.subwords.codes.encode())
        return {"_name": "subword_nmt", "bpe_codes": "bpecodes", "bpe_separator": "@@"}
    if isinstance(source.subwords, Gpt2Bpe):
        return {"_name": "gpt2", "gpt2_encoder_json": ENCODER, "gpt2_vocab_bpe": MERGES}
    return None


def _model_settings(checkpoint: TranslatorCheckpoint) -> dict[str, Any]:
    """The model's settings, without the paths and training options that are saved with them."""
    arch = checkpoint.arch
    complete = Namespace(**checkpoint.settings)
    fill_in_defaults = models.ARCH_CONFIG_REGISTRY[arch]
    fill_in_defaults(complete)
    if not fill_in_defaults.__module__.startswith("fairseq."):
        arch = "transformer"
    foreign = set(checkpoint.config)
    for name, section in checkpoint.config.items():
        if name != "model" and isinstance(section, dict):
            foreign |= section.keys() - set(_POSITIONS)
    settings = {
        name: value
        for name, value in vars(complete).items()
        if name not in foreign and (value is None or type(value) in (bool, int, float, str, dict))
    }
    settings.pop("video_dim", None)
    return {**settings, "_name": arch, "arch": arch}


def _plain(section: Any) -> Any:
    return OmegaConf.to_container(OmegaConf.structured(section), enum_to_str=True)
