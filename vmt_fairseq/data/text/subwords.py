"""SentencePiece BPE models that change no character of the text."""

import io
import re
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path

import sentencepiece

from vmt_fairseq.errors import InputError

#: The trainer aborts the whole process on a word of 2**16 characters.
MAX_SENTENCE_CHARACTERS = 50_000
WORD_START = "\u2581"
_SPECIAL_PIECES = 3
#: In this many lines words repeat so often that it is faster to split each word once.
_LINES_WORTH_SHARING_WORDS = 500
# The trainer skips a line with U+2585 in it, and the characters of a literal <unk>, <s> or </s>.
_RESERVED = re.compile("[\u2581\u2585]|(?<=<)(?=unk>|/?s>)")


class Subwords:
    scheme = "sentencepiece"

    def __init__(self, model_bytes: bytes) -> None:
        self.model_bytes = model_bytes
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model_bytes)

    @staticmethod
    def file_name(lang: str) -> str:
        return f"spm.{lang}.model"

    def files(self, lang: str) -> dict[str, bytes]:
        """What a prepared folder stores, by file name."""
        return {self.file_name(lang): self.model_bytes}

    @classmethod
    def load(cls, path: str | Path) -> "Subwords":
        try:
            return cls(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the subword model {path}: {error.strerror}") from error
        except RuntimeError as error:
            raise InputError(f"{path} is not a SentencePiece model.") from error

    @classmethod
    def train(cls, lines: Iterable[str], size: int, *, name: str) -> "Subwords":
        """Learn `size` pieces, or as many as the text allows. Every character is one of them."""
        text = [_RESERVED.sub(" ", line) for line in lines]
        characters = sorted(set().union(*text) - {" "})
        if not characters:
            raise InputError(f"{name} is empty, so no subwords can be learnt from it.")
        needed = len(characters) + len(WORD_START) + _SPECIAL_PIECES
        if size < needed:
            raise InputError(
                f"{size:,} pieces cannot hold the {len(characters):,} different characters of "
                f"{name}. Raise --vocab-size to {needed} or more."
            )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            # Coverage is summed in single precision, which loses a large corpus's rarest.
            required_chars="".join(characters),
            # The default turns full-width punctuation into ASCII.
            normalization_rule_name="identity",
            max_sentence_length=4 * MAX_SENTENCE_CHARACTERS,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def encode(self, lines: Iterable[str]) -> list[list[str]]:
        lines = list(lines)
        if (
            len(lines) < _LINES_WORTH_SHARING_WORDS
            or not self._splits_each_word_alone
            or any(WORD_START in line for line in lines)
        ):
            return self._encode(lines)
        split_lines = [line.split(" ") for line in lines]
        words = list(set(chain.from_iterable(split_lines)))
        pieces = dict(zip(words, self._encode(words), strict=True))
        return [[piece for word in line for piece in pieces[word]] for line in split_lines]

    def _encode(self, lines: list[str]) -> list[list[str]]:
        return self._processor.encode(lines, out_type=str, num_threads=1)

    @cached_property
    def _splits_each_word_alone(self) -> bool:
        """Whether the model, like ours, normalises nothing and has no piece that spans a space."""
        unchanged = self._processor.normalize(" Ａ  ´ ") == f"{WORD_START}Ａ{WORD_START}´"
        return unchanged and not any(WORD_START in piece[1:] for piece in self.pieces)

    @property
    def folds_full_width(self) -> bool:
        """Whether the model reads a full-width comma as an ASCII one, as most models do."""
        return "," in self._processor.normalize("，")

    @property
    def pieces(self) -> list[str]:
        """Every piece that text can be split into: not `<unk>`, `<s>` or `</s>`."""
        model = self._processor
        return [
            model.id_to_piece(index)
            for index in range(len(model))
            if not (model.is_control(index) or model.is_unknown(index))
        ]
