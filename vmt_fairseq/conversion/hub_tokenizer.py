"""A Hugging Face M2M-100 or NLLB tokenizer, as a fairseq dictionary and a SentencePiece model."""

import base64
import importlib
import json
import re
from pathlib import Path
from typing import Any

from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_text
from vmt_fairseq.models.language_tags import LanguageTags

_SUBWORDS = "sentencepiece.bpe.model"
_SPECIAL_SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]
# M2M-100 spells a language `__de__`, and NLLB `deu_Latn`.
_TAG = re.compile(r"__([a-z]{2,3})__|([a-z]{2,3}_[A-Z][a-z]{3})")
_SIMPLIFIED_CHINESE = "zho_Hans"


class HubTokenizer:
    """The tokenizer in `folder`, of a model with `size` embeddings."""

    def __init__(self, folder: Path, size: int) -> None:
        import transformers

        self._folder = folder
        try:
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
        except Exception as error:  # Each format of file fails with an error of its own.
            raise InputError(f"its tokenizer cannot be loaded ({error}).") from error
        kind = type(self._tokenizer).__name__
        if not kind.startswith(("M2M100", "Nllb")):
            raise InputError(f"its tokenizer is a {kind}, and neither M2M-100's nor NLLB's.")
        self._ids = self._tokenizer.get_vocab() | getattr(self._tokenizer, "lang_token_to_id", {})
        #: Each language's token, by the code that the tokenizer takes for it.
        self._tokens = {
            found[1] or found[2]: token for token in self._ids if (found := _TAG.fullmatch(token))
        }
        self.vocabulary = Vocabulary(self._subwords(), self._rows(size))
        self._refuse_added_words()

    def code_of(self, lang: str, option: str) -> str:
        """The model's own code for a language, such as `deu_Latn` for `de`."""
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

    def _rows(self, size: int) -> list[str]:
        """The dictionary's lines: a symbol for each embedding, in the model's order."""
        tags = {token: _fairseq_tag(code) for code, token in self._tokens.items()}
        by_id = {index: tags.get(token, token) for token, index in self._ids.items()}
        if [by_id.get(index) for index in range(len(_SPECIAL_SYMBOLS))] != _SPECIAL_SYMBOLS:
            raise InputError(f"its first tokens are not {', '.join(_SPECIAL_SYMBOLS)}.")
        if max(by_id) >= size:
            raise InputError(
                f"its tokenizer has {max(by_id) + 1:,} tokens, but its weights only {size:,}."
            )
        # No text is split into a piece with a line break, and a dictionary cannot hold one.
        usable = {index: piece for index, piece in by_id.items() if not set(piece) & set("\r\n\0")}
        rest = range(len(_SPECIAL_SYMBOLS), size)
        return [f"{usable.get(index, f'madeupword{index:06d}')} 1" for index in rest]

    def _subwords(self) -> Subwords:
        if (self._folder / _SUBWORDS).is_file():
            return Subwords.load(self._folder / _SUBWORDS)
        return _rebuilt_subwords(self._folder / "tokenizer.json")

    def _refuse_added_words(self) -> None:
        added = self._tokenizer.added_tokens_decoder.values()
        words = [str(token) for token in added if not (token.special or _TAG.fullmatch(str(token)))]
        if words:
            raise InputError(
                f"words were added to its tokenizer ({name_some(words)}), which its SentencePiece "
                "model would never give."
            )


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
