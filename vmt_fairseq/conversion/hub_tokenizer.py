"""A Hugging Face tokenizer, as a fairseq dictionary with its subwords and language tags."""

import base64
import importlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmt_fairseq.data.text.gpt2_bpe import Gpt2Bpe
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_text
from vmt_fairseq.models.language_tags import BART_TAGS, LanguageTags

_SUBWORDS = "sentencepiece.bpe.model"
_SPECIAL_SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]
# M2M-100 spells a language `__de__`, and NLLB `deu_Latn`.
_TAG = re.compile(r"__([a-z]{2,3})__|([a-z]{2,3}_[A-Z][a-z]{3})")
_SIMPLIFIED_CHINESE = "zho_Hans"


class HubTokenizer(ABC):
    """The tokenizer in `folder`, of a model with `size` embeddings."""

    #: How the names of the tokenizer's classes in transformers may begin.
    _KINDS: tuple[str, ...]
    vocabulary: Vocabulary

    def __init__(self, folder: Path, size: int) -> None:
        import transformers

        self._folder, self._size = folder, size
        try:
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
        except Exception as error:  # Each format of file fails with an error of its own.
            raise InputError(f"its tokenizer cannot be loaded ({error}).") from error
        kind = type(self._tokenizer).__name__
        if not kind.startswith(self._KINDS):
            raise InputError(f"its tokenizer is a {kind}, which does not go with its architecture.")
        self._ids = self._tokenizer.get_vocab() | getattr(self._tokenizer, "lang_token_to_id", {})
        added = self._tokenizer.added_tokens_decoder.values()
        words = [str(token) for token in added if not (token.special or _TAG.fullmatch(str(token)))]
        if words:
            raise InputError(
                f"words were added to its tokenizer ({name_some(words)}), which its subword "
                "model would never give."
            )

    @abstractmethod
    def code_of(self, lang: str, tag: str | None, option: str) -> str | None:
        """The model's own code for a language, or for the `tag` that `option` gave in its place."""

    @abstractmethod
    def tags(self, source_code: Any, target_code: Any) -> LanguageTags:
        """What surrounds each sentence, for two results of `code_of`."""

    def _rows(self, by_id: Mapping[int, str]) -> list[str]:
        """The dictionary's lines: a symbol for each embedding, in the model's order."""
        if [by_id.get(index) for index in range(len(_SPECIAL_SYMBOLS))] != _SPECIAL_SYMBOLS:
            raise InputError(f"its first tokens are not {', '.join(_SPECIAL_SYMBOLS)}.")
        if max(by_id) >= self._size:
            raise InputError(
                f"its tokenizer has {max(by_id) + 1:,} tokens, but its weights only {self._size:,}."
            )
        # No text is split into a piece with a line break, and a dictionary cannot hold one.
        usable = {index: piece for index, piece in by_id.items() if not set(piece) & set("\r\n\0")}
        rest = range(len(_SPECIAL_SYMBOLS), self._size)
        return [f"{usable.get(index, f'madeupword{index:06d}')} 1" for index in rest]


class BartTokenizer(HubTokenizer):
    """GPT-2's BPE. Each piece's number is its row in the embeddings."""

    _KINDS = ("Bart", "Roberta")

    def __init__(self, folder: Path, size: int) -> None:
        super().__init__(folder, size)
        saved = json.loads(self._tokenizer.backend_tokenizer.to_str())
        if saved["pre_tokenizer"].get("add_prefix_space"):
            raise InputError("its tokenizer has add_prefix_space, unlike any released model's.")
        special = set(self._tokenizer.all_special_tokens)
        numbers = {piece: index for piece, index in self._ids.items() if piece not in special}
        by_id = {index: str(numbers.get(piece, piece)) for piece, index in self._ids.items()}
        # Fine-tuning in fairseq drops the last embedding, which only pretraining needs.
        if by_id.get(size) == "<mask>":
            del by_id[size]
        in_order = dict(sorted(numbers.items(), key=lambda entry: entry[1]))
        self.vocabulary = Vocabulary(Gpt2Bpe(in_order, saved["model"]["merges"]), self._rows(by_id))

    def code_of(self, lang: str, tag: str | None, option: str) -> None:
        if tag:
            raise InputError(f"BART has no language tags. Leave out {option}.")

    def tags(self, source_code: None, target_code: None) -> LanguageTags:
        return BART_TAGS


class MultilingualTokenizer(HubTokenizer):
    """The SentencePiece model and the language tags of M2M-100 or NLLB."""

    _KINDS = ("M2M100", "Nllb")

    def __init__(self, folder: Path, size: int) -> None:
        super().__init__(folder, size)
        #: Each language's token, by the code that the tokenizer takes for it.
        self._tokens = {
            found[1] or found[2]: token for token in self._ids if (found := _TAG.fullmatch(token))
        }
        tags = {token: _fairseq_tag(code) for code, token in self._tokens.items()}
        by_id = {index: tags.get(token, token) for token, index in self._ids.items()}
        self.vocabulary = Vocabulary(self._subwords(), self._rows(by_id))

    def code_of(self, lang: str, tag: str | None, option: str) -> str:
        """For example, `deu_Latn` for `de`."""
        lang = tag or lang
        if lang in self._tokens:
            return lang
        fitting = [code for code in self._tokens if language_code(code) == language_code(lang)]
        if lang == "zh" and _SIMPLIFIED_CHINESE in fitting:
            return _SIMPLIFIED_CHINESE
        # A code with a script that the model lacks is not to be replaced by another script.
        if len(fitting) == 1 and not _TAG.fullmatch(lang):
            return fitting[0]
        alike = fitting or sorted(code for code in self._tokens if code[0] == lang[:1].lower())
        raise InputError(
            f"it has no single language that {lang!r} names. Give its own code with {option}. "
            f"It has {name_some(alike or sorted(self._tokens), 20)}."
        )

    def tags(self, source_code: str, target_code: str) -> LanguageTags:
        self._tokenizer.src_lang = source_code
        before, after = (
            tuple(self.vocabulary.symbols[token] for token in tokens)
            for tokens in (self._tokenizer.prefix_tokens, self._tokenizer.suffix_tokens)
        )
        return LanguageTags(before, after, before_target=(_fairseq_tag(target_code),))

    def _subwords(self) -> Subwords:
        if (self._folder / _SUBWORDS).is_file():
            return Subwords.load(self._folder / _SUBWORDS)
        return _rebuilt_subwords(self._folder / "tokenizer.json")


def _fairseq_tag(code: str) -> str:
    return f"__{code}__"


def _rebuilt_subwords(path: Path) -> Subwords:
    """transformers saves NLLB's tokenizer without the SentencePiece model that it was made from."""
    proto = importlib.import_module("sentencepiece.sentencepiece_model_pb2")

    if not path.is_file():
        raise InputError(f"it has neither {_SUBWORDS} nor {path.name}.")
    saved = json.loads(read_text(path))
    model = proto.ModelProto()
    model.trainer_spec.model_type = proto.TrainerSpec.BPE
    model.pieces.add(piece="<unk>", type=proto.ModelProto.SentencePiece.UNKNOWN)
    special = {token["content"] for token in saved["added_tokens"]}
    # SentencePiece makes the merge whose result scores best, and ids are in that order.
    for piece, index in sorted(saved["model"]["vocab"].items(), key=lambda entry: entry[1]):
        if piece not in special:
            model.pieces.add(piece=piece, score=-index)
    normalizer = saved["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return Subwords(model.SerializeToString())
