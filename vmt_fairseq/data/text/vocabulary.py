"""A language's subwords and fairseq dictionary: from text to tokens and back.

Only `Vocabulary.dictionary` imports fairseq, which takes seconds.
"""

import copy
import io
import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.data.text.detokenizer import (
    SYNTHETIC_TAG,
    UNKNOWN_IN_OUTPUT,
    Detokenizer,
    detect_scheme,
)
from vmt_fairseq.data.text.gpt2_bpe import Gpt2Bpe
from vmt_fairseq.data.text.punctuation import is_nllb, needs_full_width, nllb_normalizer
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.word_subwords import BpeCodes, WholeWords
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines, write_lines

if TYPE_CHECKING:
    from fairseq.data import Dictionary

logger = logging.getLogger(__name__)

Segmenter = Subwords | BpeCodes | Gpt2Bpe | WholeWords

#: Stands for a masked word. SentencePiece reserves it, so it is `<unk>` in every dictionary.
MASK = "\u2585"
_TAG_PREFIX = f"{SYNTHETIC_TAG} "
_SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
_OVERWRITE = " #fairseq:overwrite"
#: fairseq pads a dictionary to a multiple of this size.
_PADDING = 8
_LINES_PER_BATCH = 10_000


def untagged(line: str) -> str:
    return "" if line == SYNTHETIC_TAG else line.removeprefix(_TAG_PREFIX)


def stored_subwords(folder: Path, lang: str) -> Segmenter | None:
    """The subword model or the codes that a folder holds for a language."""
    for kind in (Subwords, BpeCodes):
        if (path := folder / kind.file_name(lang)).is_file():
            return kind.load(path)
    return None


def _pieces(subwords: Segmenter, lines: Sequence[str]) -> Iterable[list[str]]:
    for start in range(0, len(lines), _LINES_PER_BATCH):
        batch = lines[start : start + _LINES_PER_BATCH]
        texts = [untagged(line) for line in batch]
        for line, text, pieces in zip(batch, texts, subwords.encode(texts), strict=True):
            if MASK in text and isinstance(subwords, Subwords):
                pieces = _masked_pieces(subwords, text)
            elif MASK in text and isinstance(subwords, Gpt2Bpe):
                # It would spell the mask in bytes, as it does any character.
                parts = subwords.encode(re.split(f" ?{MASK}", text))
                pieces = [piece for part in parts for piece in (MASK, *part)][1:]
            yield pieces if text == line else [SYNTHETIC_TAG, *pieces]


def _masked_pieces(subwords: Subwords, text: str) -> list[str]:
    """SentencePiece would add a piece for the space before a mask, and merge adjacent masks."""
    first, *rest = text.split(MASK)
    pieces, alone, *parts = subwords.encode([first, MASK, *(MASK + part for part in rest)])
    return [*pieces, *(piece for part in parts for piece in (MASK, *part[len(alone) :]))]


class Vocabulary:
    """`rows` are the lines of the dictionary's file, which is `name` in messages."""

    def __init__(self, subwords: Segmenter, rows: Sequence[str], name: object = "") -> None:
        self.subwords, self.rows = subwords, list(rows)
        self.symbols = list(_SPECIAL_SYMBOLS)
        self._indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        #: How often the model's data has each symbol.
        self.counts: dict[str, int] = {}
        #: Whether decoded text needs its full-width punctuation back. Only a folder can tell.
        self.full_width = False
        for number, row in enumerate(map(str.rstrip, rows), 1):
            symbol, space, count = row.removesuffix(_OVERWRITE).rpartition(" ")
            repeated = symbol in self._indices and not row.endswith(_OVERWRITE)
            if repeated or not (space and count.removeprefix("-").isdecimal()):
                raise InputError(
                    f"{name} is not a fairseq dictionary: line {number} must hold a new symbol, "
                    "a space and a count."
                )
            self._indices[symbol] = len(self.symbols)
            self.symbols.append(symbol)
            self.counts[symbol] = int(count)
        self.eos, self.unk = map(_SPECIAL_SYMBOLS.index, ("</s>", "<unk>"))
        #: Whether text passes through Moses' punctuation normalisation before it is split.
        self.normalizes_punctuation = is_nllb(self.symbols)

    @classmethod
    def learn(
        cls, lang: str, sentences: Sequence[str], captions: Sequence[str], size: int
    ) -> "Vocabulary":
        """The dictionary is fairseq's for `sentences`, then every other piece with count 0."""
        logger.info(f"learning {lang} subwords from {len(sentences) + len(captions):,} sentences")
        text = map(untagged, [*sentences, *captions])
        subwords = Subwords.train(text, size, name=f"the {lang} training text")
        counts = Counter(chain.from_iterable(_pieces(subwords, sentences)))
        symbols = sorted({*subwords.pieces, SYNTHETIC_TAG}, key=lambda each: (-counts[each], each))
        padding = -(len(_SPECIAL_SYMBOLS) + len(symbols)) % _PADDING
        symbols += (f"madeupword{number:04d}" for number in range(padding))
        return cls(subwords, [f"{symbol} {counts[symbol]}" for symbol in symbols])

    @classmethod
    def load(cls, folder: Path, lang: str, subwords: Segmenter | None = None) -> "Vocabulary":
        """A folder's dictionary, with `subwords`, or else the folder's own, or else whole words."""
        path = folder / f"dict.{lang}.txt"
        # Pretrained models, such as BART, come with one dictionary for both sides.
        if not path.is_file() and (folder / "dict.txt").is_file():
            path = folder / "dict.txt"
        if not path.is_file():
            raise InputError(f"{folder} has no {path.name}. Check the folder and the languages.")
        return cls.read(path).with_subwords(folder, lang, subwords or stored_subwords(folder, lang))

    @classmethod
    def read(cls, path: Path) -> "Vocabulary":
        """A dictionary alone, which splits text into whole words."""
        rows = read_lines(path)
        while rows and not rows[-1].strip():
            rows.pop()
        return cls(WholeWords(), rows, path)

    def with_subwords(self, folder: Path, lang: str, subwords: Segmenter | None) -> "Vocabulary":
        """The dictionary of `folder` with its subwords. None is refused where it needs some."""
        scheme = subwords.scheme if subwords else detect_scheme(self.symbols)
        if subwords is None and scheme == Gpt2Bpe.scheme:
            subwords = Gpt2Bpe.load(folder)
        elif subwords is None and scheme != WholeWords.scheme:
            options = {"sentencepiece": "--spm-model", "subword_nmt": "--bpe-codes"}
            fix = f"Give `vmt prepare` the {options.get(scheme)} that made them."
            raise InputError(
                f"the {lang} dictionary holds subwords, but {folder} has no "
                f"{Subwords.file_name(lang)} or {BpeCodes.file_name(lang)}. "
                + (fix if scheme in options else "Text cannot be split into WordPieces here.")
            )
        complete = copy.copy(self)
        complete.subwords = subwords or WholeWords()
        complete.full_width = needs_full_width(folder, lang, subwords, self.symbols)
        return complete

    def save(self, folder: Path, lang: str) -> None:
        for name, content in self.subwords.files(lang).items():
            (folder / name).write_bytes(content)
        write_lines(folder / f"dict.{lang}.txt", self.rows)

    @property
    def scheme(self) -> str:
        """One of the detokenizer's `SCHEMES`."""
        return self.subwords.scheme

    @cached_property
    def dictionary(self) -> "Dictionary":
        from fairseq.data import Dictionary

        return Dictionary.load(io.StringIO("\n".join(self.rows)))

    def __contains__(self, symbol: str) -> bool:
        return symbol in self._indices

    def index(self, symbol: str) -> int:
        """A symbol's token, as in fairseq's dictionary."""
        return self._indices.get(symbol, self.unk)

    def encode(self, line: str) -> list[int]:
        """The tokens of a line that has the data's form, closed by the end of sentence."""
        return self.encode_all([line])[0]

    def encode_all(self, lines: Sequence[str]) -> list[list[int]]:
        return list(map(self.tokens, self.pieces(lines)))

    def tokens(self, pieces: Iterable[str]) -> list[int]:
        """The tokens of one sentence's pieces, closed by the end of sentence."""
        index, unk = self._indices.get, self.unk
        return [*[index(piece, unk) for piece in pieces], self.eos]

    def pieces(self, lines: Sequence[str]) -> Iterable[list[str]]:
        """Each line's pieces, whether or not the dictionary has them."""
        if self.normalizes_punctuation:
            lines = list(map(nllb_normalizer(), lines))
        return _pieces(self.subwords, lines)

    def decode(self, tokens: Iterable[int]) -> str:
        """Text in the data's form."""
        return self._detokenizer(tokens)

    @cached_property
    def _detokenizer(self) -> Detokenizer:
        return self.detokenizer()

    def detokenizer(
        self, *, hidden: Container[str] = (), unknown: str = UNKNOWN_IN_OUTPUT
    ) -> Detokenizer:
        """One that leaves out the `hidden` symbols too."""
        return Detokenizer(
            ["<pad>" if symbol in hidden else symbol for symbol in self.symbols],
            self.scheme,
            unknown=unknown,
            full_width=self.full_width,
            spellings=self.subwords.spellings if isinstance(self.subwords, Gpt2Bpe) else None,
        )

    def extended(self, symbols: Iterable[str]) -> "Vocabulary":
        """With those of `symbols` that it lacks at its end, as a multilingual task appends tags."""
        added = [f"{symbol} 0" for symbol in dict.fromkeys(symbols) if symbol not in self]
        if not added:
            return self
        longer = Vocabulary(self.subwords, [*self.rows, *added])
        longer.full_width = self.full_width
        return longer

    def count_unknown(
        self, lines: Sequence[str], sentences: Sequence[list[int]]
    ) -> tuple[int, int]:
        """How many tokens of the encoded `lines` are unknown but no mask, and how many in all."""
        unknown = sum(tokens.count(self.unk) for tokens in sentences)
        masks = sum(line.count(MASK) for line in lines)
        return max(unknown - masks, 0), sum(map(len, sentences)) - len(sentences)
