"""GPT-2's byte-level BPE, as BART uses it. In a fairseq dictionary its pieces are numbers."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text, read_trimmed_lines

ENCODER, MERGES = "encoder.json", "vocab.bpe"
_VERSION = "#version: 0.2"
#: No merge makes these pieces: single bytes, marks such as `<|endoftext|>`, and padding.
_UNMERGED = re.compile(r".|<.+>|madeupword\d+")
_RELEASED_AT = "https://dl.fbaipublicfiles.com/fairseq/gpt2_bpe/"

# A piece writes each byte as one character. The printable ones of Latin-1 stand for themselves,
# and the other bytes take the characters from U+0100 on, in order.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(code): byte for code, byte in enumerate(_UNPRINTABLE, 0x100)
}


class Gpt2Bpe:
    """`numbers` gives each piece its number, and `merges` are in the order of their learning."""

    scheme = "gpt2"

    def __init__(self, numbers: Mapping[str, int], merges: Iterable[Sequence[str]]) -> None:
        self._numbers = dict(numbers)
        self._merges = [(first, second) for first, second in merges]
        #: The bytes that each symbol of a dictionary stands for.
        self.spellings = {
            str(number): bytes(map(_BYTE_OF.__getitem__, piece))
            for piece, number in self._numbers.items()
        }

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / ENCODER).is_file() and (folder / MERGES).is_file()

    @classmethod
    def load(cls, folder: Path) -> "Gpt2Bpe":
        """The two files that lie beside a dictionary of numbers."""
        if not cls.is_in(folder):
            raise InputError(
                f"the dictionary in {folder} holds numbers, as with GPT-2's BPE, so {ENCODER} and "
                f"{MERGES} must lie beside it. BART's are at {_RELEASED_AT}. To train on a text "
                "of real numbers, pass --subwords none."
            )
        rows = read_trimmed_lines(folder / MERGES)
        merges = [row.split() for row in rows if not row.startswith("#version")]
        try:
            return cls(json.loads(read_text(folder / ENCODER)), merges)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{ENCODER} and {MERGES} in {folder} are not those of GPT-2's BPE ({error!r})."
            ) from error

    def files(self, lang: str) -> dict[str, bytes]:
        """What a prepared folder stores, by file name. Both languages share these."""
        rows = [_VERSION, *map(" ".join, self._merges), ""]
        return {ENCODER: json.dumps(self._numbers).encode(), MERGES: "\n".join(rows).encode()}

    def encode(self, lines: Iterable[str]) -> list[list[str]]:
        return [[*map(str, self._tokenizer.encode(line).ids)] for line in lines]

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer, models, pre_tokenizers
        except ImportError as error:
            raise InputError(
                'GPT-2\'s BPE needs the extra "bpe": pip install ".[bpe]" in the clone.'
            ) from error
        # With a merge missing, text would be cut into pieces that the model has never seen.
        unmerged = self._numbers.keys() - set(map("".join, self._merges))
        if lacking := [piece for piece in unmerged if not _UNMERGED.fullmatch(piece)]:
            raise InputError(
                f"{MERGES} is cut short, or does not belong to {ENCODER}: it lacks the merges of "
                f"{len(lacking):,} pieces."
            )
        try:
            tokenizer = Tokenizer(models.BPE(self._numbers, self._merges))
        except Exception as error:  # The library raises no more specific class.
            raise InputError(
                f"{MERGES} and {ENCODER} are damaged, or do not fit each other ({error})."
            ) from error
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return tokenizer
