"""From a dictionary's token ids back to the text that gets scored."""

import re
from collections.abc import Iterable, Sequence

from vmt_fairseq.errors import InputError

SCHEMES = ("sentencepiece", "subword_nmt", "none")
#: Unknown tokens are one character each, and differ so that they never count as a match.
UNKNOWN_IN_OUTPUT = "\u2047"
UNKNOWN_IN_REFERENCE = "\ufffd"
#: The source-side mark of a back-translated pair.
SYNTHETIC_TAG = "<BT>"

# The tags of fairseq's multilingual, speech and mBART tasks.
_LANGUAGE_TAG = re.compile(
    r"__[a-z]{2,3}([-_]\w+)?__|<lang:[\w-]+>|\[[a-z]{2,3}(_[A-Za-z]{2,4})?\]"
)


def is_language_tag(symbol: str) -> bool:
    return _LANGUAGE_TAG.fullmatch(symbol) is not None


def detect_scheme(symbols: Sequence[str]) -> str:
    """The subword scheme that a dictionary's symbols show."""
    word_starts = sum(symbol.startswith("\u2581") for symbol in symbols)
    continuations = sum(symbol.endswith("@@") and symbol != "@@" for symbol in symbols)
    if not word_starts and not continuations:
        return "none"
    return "sentencepiece" if word_starts >= continuations else "subword_nmt"


class Detokenizer:
    """Joins subwords, and leaves out padding, sentence marks and language tags."""

    def __init__(self, symbols: Sequence[str], scheme: str, *, unknown: str = UNKNOWN_IN_OUTPUT):
        if scheme not in SCHEMES:
            raise InputError(f"unknown subword scheme {scheme!r}. Use {', '.join(SCHEMES)}.")
        self._surfaces = [
            _surface(unknown if symbol == "<unk>" else symbol, scheme) for symbol in symbols
        ]

    def __call__(self, tokens: Iterable[int]) -> str:
        return " ".join("".join(map(self._surfaces.__getitem__, tokens)).split())


def _surface(symbol: str, scheme: str) -> str:
    if symbol in ("<s>", "<pad>", "</s>") or is_language_tag(symbol):
        return ""
    if scheme == "sentencepiece":
        return symbol.replace("\u2581", " ")
    if scheme == "subword_nmt" and symbol.endswith("@@"):
        return symbol[:-2]
    return f"{symbol} "
