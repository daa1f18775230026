"""The ways of choosing which source words to mask."""

import re
from collections.abc import Callable

from vmt_fairseq.data.languages import is_unspaced

#: The start and end of some characters of a line.
Span = tuple[int, int]
#: From a split's name, a row and that row's text, to the spans to mask, in order and apart.
MaskRule = Callable[[str, int, str], list[Span]]


def word_spans(text: str, lang: str) -> list[Span]:
    """What stands between spaces. In Chinese and Japanese, a character or a Latin word."""
    word = r"[A-Za-z0-9]+|\S" if is_unspaced(lang) else r"\S+"
    return [match.span() for match in re.finditer(word, text)]


def after_first(count: int, lang: str) -> MaskRule:
    return lambda split, row, text: word_spans(text, lang)[count:]
