"""A Hugging Face M2M-100, NLLB or BART as an exported folder. Each is fairseq's Transformer."""

import importlib.util
import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from fairseq.models.transformer import base_architecture
from torch import Tensor

from vmt_fairseq.conversion.exporting import write_export
from vmt_fairseq.conversion.hub_tokenizer import BartTokenizer, MultilingualTokenizer
from vmt_fairseq.data.prepared import Manifest
from vmt_fairseq.data.text.languages import bleu_tokenizer_for_dictionary
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import new_output
from vmt_fairseq.inference.checkpoints import Direction, build_empty_model
from vmt_fairseq.video.model_folder import fetch, read_config, stored_weights

logger = logging.getLogger(__name__)

_TEXT_FILES = ["*.json", "sentencepiece.bpe.model", "merges.txt"]
#: By the `model_type` of a configuration.
_TOKENIZERS = {"m2m_100": MultilingualTokenizer, "bart": BartTokenizer}
#: transformers saves a shared table under any of these names.
_EMBEDDINGS = ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")


def import_model(
    name: str,
    langs: Direction,
    out: Path,
    *,
    source_tag: str | None = None,
    target_tag: str | None = None,
) -> tuple[str | None, str | None]:
    """Write the model in the folder or with the hub name `name` to `out`, for one language pair.

    `langs` are the data's names for the languages, and the tags are the model's if it has others.
    It returns the model's codes that were chosen, which are None for a model without any.
    """
    if langs[0] == langs[1]:
        raise InputError("-s and -t must name different languages.")
    if importlib.util.find_spec("transformers") is None:
        raise InputError('vmt import needs the extra "pretrained": pip install ".[pretrained]".')
    with new_output(out, folder=True) as folder:
        with _naming(name):
            config = _read_config(fetch(name, ["config.json"]))
            tokenizer = _TOKENIZERS[config.model_type](fetch(name, _TEXT_FILES), config.vocab_size)
            codes = (
                tokenizer.code_of(langs[0], source_tag, "--source-tag"),
                tokenizer.code_of(langs[1], target_tag, "--target-tag"),
            )
            vocabulary, settings = tokenizer.vocabulary, _settings(config)
            dictionary = vocabulary.dictionary
            model = build_empty_model(Namespace(**settings), dictionary, dictionary)
            logger.info(f"reading the weights of {name}")
            _fill(model, stored_weights(name))
        bleu_tokenizer = bleu_tokenizer_for_dictionary((), codes[1] or langs[1])
        manifest = Manifest(*langs, tokenized=False, bleu_tokenizer=bleu_tokenizer, splits={})
        write_export(
            folder, model, settings, manifest, (vocabulary, vocabulary), tokenizer.tags(*codes)
        )
    return codes


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot import {name}: {error}") from error


def _read_config(folder: Path) -> Any:
    saved = read_config(folder)
    if saved.get("model_type") not in _TOKENIZERS:
        raise InputError(
            f"its architecture is {saved.get('model_type')!r}. Only M2M-100, the dense NLLB "
            "models ('m2m_100') and BART ('bart') can be imported."
        )
    if saved.get("quantization_config"):
        raise InputError("it is quantised. Use the original weights.")
    from transformers import CONFIG_MAPPING

    config = CONFIG_MAPPING[saved["model_type"]].from_dict(saved)
    usual = {"tie_word_embeddings": True, "decoder_start_token_id": 2, "pad_token_id": 1}
    odd = [key for key, value in usual.items() if getattr(config, key) != value]
    if config.activation_function not in ("relu", "gelu"):
        odd.append("activation_function")
    if odd:
        raise InputError(
            f"its {odd[0]} is {getattr(config, odd[0])!r}, unlike any released model's."
        )
    return config


def _settings(config: Any) -> dict[str, Any]:
    """fairseq's options for the same Transformer."""
    is_bart = config.model_type == "bart"
    args = Namespace(
        _name="transformer",
        arch="transformer",
        activation_fn=config.activation_function,
        no_scale_embedding=not config.scale_embedding,
        layernorm_embedding=is_bart,
        share_all_embeddings=True,
        share_decoder_input_output_embed=True,
        max_source_positions=config.max_position_embeddings,
        max_target_positions=config.max_position_embeddings,
        dropout=float(config.dropout),
        attention_dropout=float(config.attention_dropout),
        activation_dropout=float(config.activation_dropout),
    )
    for side in ("encoder", "decoder"):
        setattr(args, f"{side}_embed_dim", config.d_model)
        setattr(args, f"{side}_ffn_embed_dim", getattr(config, f"{side}_ffn_dim"))
        setattr(args, f"{side}_layers", getattr(config, f"{side}_layers"))
        setattr(args, f"{side}_attention_heads", getattr(config, f"{side}_attention_heads"))
        setattr(args, f"{side}_normalize_before", not is_bart)
        setattr(args, f"{side}_learned_pos", is_bart)
    base_architecture(args)
    return vars(args)


@torch.no_grad()
def _fill(model: torch.nn.Module, weights: Iterator[tuple[str, Tensor]]) -> None:
    """Apart from the embeddings, transformers has kept fairseq's names."""
    parameters = dict(model.named_parameters())
    missing = set(parameters)
    for saved_name, weight in weights:
        key = saved_name.removeprefix("model.")
        if key.removesuffix(".weight") in _EMBEDDINGS:
            key = "encoder.embed_tokens.weight"
        elif ".embed_positions." in key and key not in parameters:
            continue  # Early releases saved the sinusoids.
        elif key == "final_logits_bias":
            if weight.any():
                raise InputError(f"its {key} is not zero, and fairseq's Transformer has none.")
            continue
        if key not in parameters or weight.shape != parameters[key].shape:
            raise InputError(f"its weight {saved_name} does not fit its config.json.")
        parameters[key].copy_(weight)
        missing.discard(key)
    if missing:
        raise InputError(f"its weights are incomplete. They lack {name_some(sorted(missing))}.")
