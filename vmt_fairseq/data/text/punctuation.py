"""Punctuation that a pretrained model's preprocessing changed, on its way in and out."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from vmt_fairseq.data.text.languages import KANA_AND_HAN, has_unspaced_script
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.files import read_lines, read_trimmed_lines, write_lines

_NLLB_TAG = re.compile(r"__[a-z]{3}_[A-Z][a-z]{3}__")
_KANA_OR_HAN = re.compile(f"[{KANA_AND_HAN}]")
_FULL_WIDTH = dict(zip(",:;!?()", "，：；！？（）", strict=True))
_FULL_WIDTH_MARK = re.compile(f"[{''.join(_FULL_WIDTH.values())}]")
# A mark inside a number, a time or an address, as in 3,000 or 12:30, is ASCII in Chinese too.
_ASCII_MARK = re.compile(r"[()]|(?<![0-9A-Za-z/])[,:;!?]|[,:;!?](?![0-9A-Za-z/])")
_QUOTATION = re.compile(r'"([^"]*)"')


def is_nllb(symbols: Iterable[str]) -> bool:
    """Whether a dictionary has NLLB's language tags, such as `__deu_Latn__`."""
    return any(_NLLB_TAG.fullmatch(symbol) for symbol in symbols if symbol.startswith("__"))


@cache
def nllb_normalizer() -> Callable[[str], str]:
    """Moses' punctuation normalisation. NLLB's authors ran the English rules on every language."""
    from sacremoses import MosesPunctNormalizer

    return MosesPunctNormalizer("en").normalize


def with_full_width_marks(line: str, *, quotes: bool) -> str:
    """Give a Chinese or Japanese line its own punctuation, and curly `quotes` if asked."""
    if not _is_chinese_or_japanese(line):
        return line
    line = _ASCII_MARK.sub(lambda mark: _FULL_WIDTH[mark[0]], line)
    return _QUOTATION.sub(r"“\1”", line) if quotes else line


def needs_full_width(folder: Path, lang: str, subwords: object, symbols: Sequence[str]) -> bool:
    """Whether subwords have turned a language's full-width marks into ASCII ones.

    SentencePiece does that by default. A prepared folder's validation text shows which marks its
    corpus has. An export has a record in place of text. With neither, only the language tags of
    M2M-100 and NLLB say so.
    """
    if not (isinstance(subwords, Subwords) and subwords.folds_full_width):
        return False
    if (text := folder / f"valid.{lang}").is_file():
        lines = "\n".join(filter(_is_chinese_or_japanese, read_lines(text)))
        full_width, ascii_marks = (
            len(pattern.findall(lines)) for pattern in (_FULL_WIDTH_MARK, _ASCII_MARK)
        )
        if full_width != ascii_marks:
            return full_width > ascii_marks
    if (record := folder / record_name(lang)).is_file():
        return read_trimmed_lines(record) == ["full-width"]
    return is_nllb(symbols) or "__zh__" in symbols


def record_name(lang: str) -> str:
    return f"punctuation.{lang}.txt"


def record_width(folder: Path, lang: str, subwords: object, full_width: bool) -> None:
    """Have an export write the marks that its model wrote in the prepared folder."""
    if isinstance(subwords, Subwords) and subwords.folds_full_width:
        write_lines(folder / record_name(lang), ["full-width" if full_width else "unchanged"])


def _is_chinese_or_japanese(line: str) -> bool:
    return _KANA_OR_HAN.search(line) is not None and has_unspaced_script([line])
