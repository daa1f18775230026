"""From a dictionary's token ids back to the text that gets scored."""

import re
from collections.abc import Iterable, Mapping, Sequence

from vmt_fairseq.data.text.punctuation import is_nllb, with_full_width_marks
from vmt_fairseq.errors import InputError

SCHEMES = ("sentencepiece", "subword_nmt", "wordpiece", "gpt2", "none")
#: Unknown tokens are one character each, and differ so that they never count as a match.
UNKNOWN_IN_OUTPUT = "\u2047"
UNKNOWN_IN_REFERENCE = "\ufffd"
#: The source-side mark of a back-translated pair.
SYNTHETIC_TAG = "<BT>"

# The tags of fairseq's multilingual, speech and mBART tasks.
_LANGUAGE_TAG = re.compile(
    r"__[a-z]{2,3}(\d|[-_]\w+)?__|<lang:[\w-]+>|\[([a-z]{2}|[a-z]{2,3}[-_][A-Z][A-Za-z]+)\]"
)
# SentencePiece's --byte_fallback spells a rare character in such pieces.
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def is_language_tag(symbol: str) -> bool:
    return _LANGUAGE_TAG.fullmatch(symbol) is not None


def detect_scheme(symbols: Sequence[str]) -> str:
    """The subword scheme that a dictionary's symbols show."""
    if sum(symbol.isdecimal() for symbol in symbols) > len(symbols) / 2:
        return "gpt2"
    marked = {
        "sentencepiece": sum(symbol.startswith("\u2581") for symbol in symbols),
        "subword_nmt": sum(symbol.endswith("@@") and symbol != "@@" for symbol in symbols),
        "wordpiece": sum(symbol.startswith("##") and symbol[2:].isalpha() for symbol in symbols),
    }
    scheme = max(marked, key=marked.__getitem__)
    # A few words of a large dictionary may look like that by chance.
    return scheme if marked[scheme] > len(symbols) / 1000 else "none"


class Detokenizer:
    """Joins subwords, and leaves out padding, sentence marks and language tags.

    With `full_width`, Chinese and Japanese get back the punctuation that the subwords made ASCII.
    The scheme `gpt2` needs the `spellings` of its symbols, which are numbers.
    """

    def __init__(
        self,
        symbols: Sequence[str],
        scheme: str,
        *,
        unknown: str = UNKNOWN_IN_OUTPUT,
        full_width: bool = False,
        spellings: Mapping[str, bytes] | None = None,
    ) -> None:
        if scheme not in SCHEMES:
            raise InputError(f"unknown subword scheme {scheme!r}. Use {', '.join(SCHEMES)}.")
        if scheme == "gpt2" and not spellings:
            raise InputError("the numbers of GPT-2's BPE become text only with their encoder.json.")
        self._surfaces = [
            (spellings or {}).get(symbol)
            or _surface(unknown if symbol == "<unk>" else symbol, scheme)
            for symbol in symbols
        ]
        self._full_width, self._curly_quotes = full_width, full_width and is_nllb(symbols)

    def __call__(self, tokens: Iterable[int]) -> str:
        joined = b"".join(map(self._surfaces.__getitem__, tokens))
        text = " ".join(joined.decode(errors="replace").split())
        return with_full_width_marks(text, quotes=self._curly_quotes) if self._full_width else text


def _surface(symbol: str, scheme: str) -> bytes:
    if symbol in ("<s>", "<pad>", "</s>") or is_language_tag(symbol):
        return b""
    if scheme == "sentencepiece":
        byte = _BYTE.fullmatch(symbol)
        return bytes.fromhex(byte[1]) if byte else symbol.replace("\u2581", " ").encode()
    if scheme == "gpt2":
        return symbol.encode()
    if scheme == "wordpiece":
        return (symbol[2:] if symbol.startswith("##") else f" {symbol}").encode()
    if scheme == "subword_nmt" and symbol.endswith("@@"):
        # A bare mark is what fairseq leaves of a piece that was a no-break space.
        return symbol[:-2].encode() or b" "
    return f"{symbol} ".encode()
