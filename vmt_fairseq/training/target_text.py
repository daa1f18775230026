"""How a task's target tokens become the text that BLEU is computed on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Optional
from weakref import WeakKeyDictionary

import sacrebleu
from fairseq import utils
from fairseq.data import data_utils
from fairseq.dataclass import FairseqDataclass

from vmt_fairseq import compat
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.detokenizer import (
    SCHEMES,
    SYNTHETIC_TAG,
    UNKNOWN_IN_OUTPUT,
    UNKNOWN_IN_REFERENCE,
    Detokenizer,
    detect_scheme,
)
from vmt_fairseq.data.text.gpt2_bpe import Gpt2Bpe
from vmt_fairseq.data.text.languages import bleu_tokenizer_for, bleu_tokenizer_for_dictionary
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import TOKENIZERS
from vmt_fairseq.protocols import CaptioningTask, language_tags_of
from vmt_fairseq.training.options import check_choice

#: Each needs an extra of sacreBLEU, which has the name of its language.
_MECAB_TOKENIZERS = ("ja-mecab", "ko-mecab")
_SAMPLE_REFERENCES = 500


@dataclass
class TargetTextConfig(FairseqDataclass):
    subwords: Optional[str] = field(
        default=None,
        metadata={
            "help": f"how tokens join into text for BLEU, in place of --eval-bleu-remove-bpe: "
            f"{', '.join(SCHEMES)} (default: as the data shows)"
        },
    )
    bleu_tokenizer: Optional[str] = field(
        default=None,
        metadata={
            "help": "sacreBLEU's tokenizer (default: char for a script without spaces, "
            "none for tokenised data or with --eval-tokenized-bleu, else 13a)"
        },
    )


@dataclass(frozen=True)
class TargetText:
    output: Detokenizer
    reference: Detokenizer
    subwords: str
    bleu_tokenizer: str
    #: None where the task does not say, or has several.
    lang: str | None
    #: Whether the text is lower-cased and Moses-tokenised; None where no manifest says.
    tokenized: bool | None
    #: The task's first data folder, if `vmt prepare` made it.
    data: PreparedData | None

    def __str__(self) -> str:
        return f"subwords {self.subwords}, BLEU tokenizer {self.bleu_tokenizer}"

    @classmethod
    def of(cls, task: Any, cfg: TargetTextConfig) -> "TargetText":
        settings, dictionary = compat.task_settings(task), compat.dictionaries(task)[1]
        tags = language_tags_of(task)
        hidden = {SYNTHETIC_TAG, *(tags.target_symbols if tags else ())}
        symbols = ["<pad>" if symbol in hidden else symbol for symbol in dictionary.symbols]
        data, lang = prepared_data(task), _target_lang(settings)
        tokenized = data.manifest.tokenized if data else None
        known = data.scheme(lang) if data and lang and lang in data.langs else None
        subwords = cfg.subwords or known or detect_scheme(symbols)
        full_width = bool(data and lang and known and data.needs_full_width(lang))
        spellings = _spellings(task, subwords)
        output, reference = (
            Detokenizer(
                symbols, subwords, unknown=unknown, full_width=full_width, spellings=spellings
            )
            for unknown in (UNKNOWN_IN_OUTPUT, UNKNOWN_IN_REFERENCE)
        )

        as_tokens = bool(tokenized or getattr(settings, "eval_tokenized_bleu", False))
        if cfg.bleu_tokenizer:
            tokenizer = _usable(cfg.bleu_tokenizer)
        elif data and lang == data.manifest.target_lang:
            tokenizer = data.manifest.bleu_tokenizer
            tokenizer = "none" if as_tokens and tokenizer == "13a" else tokenizer
        elif lang and (rows := some_sentences(settings, lang, dictionary)):
            tokenizer = bleu_tokenizer_for([*map(reference, rows)], tokenized=as_tokens)
        else:
            tokenizer = bleu_tokenizer_for_dictionary(symbols, lang, tokenized=as_tokens)
        return cls(output, reference, subwords, tokenizer, lang, tokenized, data)

    def with_tokenizer(self, name: str) -> "TargetText":
        return replace(self, bleu_tokenizer=name)


#: How each task's criterion joins its tokens, for a stock task's --eval-bleu to do the same.
TEXT_OF_CRITERION: WeakKeyDictionary[Any, TargetText] = WeakKeyDictionary()


def source_text(task: Any) -> Detokenizer | None:
    """None where the source has no dictionary, or one whose tokens do not join into text."""
    dictionary = compat.dictionaries(task)[0]
    if dictionary is None:
        return None
    symbols = ["" if symbol == SYNTHETIC_TAG else symbol for symbol in dictionary.symbols]
    scheme = detect_scheme(symbols)
    if scheme == Gpt2Bpe.scheme and not Gpt2Bpe.is_in(_data_folder(compat.task_settings(task))):
        return None
    spellings = _spellings(task, scheme)
    return Detokenizer(symbols, scheme, unknown=UNKNOWN_IN_REFERENCE, spellings=spellings)


def _spellings(task: Any, scheme: str) -> dict[str, bytes] | None:
    """What the numbers of GPT-2's BPE stand for. Other schemes' symbols are text already."""
    if scheme != Gpt2Bpe.scheme:
        return None
    return Gpt2Bpe.load(_data_folder(compat.task_settings(task))).spellings


def _data_folder(settings: Any) -> Path:
    return Path(utils.split_paths(getattr(settings, "data", None) or ".")[0])


def prepared_data(task: Any) -> PreparedData | None:
    """The task's first data folder, if `vmt prepare` made it."""
    if isinstance(task, CaptioningTask):
        return task.caption_data
    folder = getattr(compat.task_settings(task), "data", None)
    return PreparedData.find(utils.split_paths(folder)[0]) if folder else None


def _usable(tokenizer: str) -> str:
    check_choice("--bleu-tokenizer", tokenizer, (*TOKENIZERS, *_MECAB_TOKENIZERS))
    try:
        sacrebleu.BLEU(tokenize=tokenizer)
    except RuntimeError as error:
        raise InputError(
            f"--bleu-tokenizer {tokenizer} needs MeCab. "
            f"Run `pip install 'sacrebleu[{tokenizer[:2]}]'`, or choose char."
        ) from error
    return tokenizer


def _target_lang(settings: Any) -> str | None:
    named, pairs = getattr(settings, "target_lang", None), getattr(settings, "lang_pairs", None)
    # A multilingual task is given one target only when it generates.
    if named or not pairs:
        return named
    targets = {
        pair.split("-")[-1] for pair in (pairs.split(",") if isinstance(pairs, str) else pairs)
    }
    return targets.pop() if len(targets) == 1 else None


def some_sentences(settings: Any, lang: str, dictionary: Any) -> list[list[int]]:
    """Tokens of a split in `lang`, from a folder that `fairseq-preprocess` made."""
    folder = _data_folder(settings)
    # In reverse alphabetical order, `valid` comes before `train` and `test`.
    for index in sorted(folder.glob(f"*.*-*.{lang}.idx"), reverse=True):
        rows = data_utils.load_indexed_dataset(str(index.with_suffix("")), dictionary)
        if rows is not None and len(rows):
            step = 1 + len(rows) // _SAMPLE_REFERENCES
            return [rows[row].tolist() for row in range(0, len(rows), step)]
    return []
