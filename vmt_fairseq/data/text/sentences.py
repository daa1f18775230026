"""Cutting raw text into sentences, which are what a model learns to translate."""

import re
from itertools import pairwise

from sentencex import get_sentence_boundaries

from vmt_fairseq.data.text.languages import has_unspaced_script, language_code

_POSSIBLE_STOP = re.compile(r"[^\w ,'’-]")
#: Quotation marks, and apostrophes at the edge of a word, which sentencex takes for such marks.
_QUOTE = re.compile(r"[\"“”„«»「」『』]|(?<!\w)['‘’]|['‘’](?!\w)")
_STOP_BEFORE_WORDS = re.compile(r"[.!?] +|[。！？](?=\w)")
#: sentencex takes these for abbreviations, of Maine or Michigan for example. They often end a
#: sentence of dialogue. `No. 5` is left alone.
_ORDINARY_WORD = re.compile(
    r"\b(?:(?i:no|me|ok|mm|ma|pa|may|art|mich)|miss|ill|fed|mag|Bart)(?=\.\s+\D)"
)
#: What sentencex takes for the end of a sentence, by language: `im 2. Stock`, and `M. Dupont`.
_FALSE_END = {
    "de": re.compile(
        r"(?i)\b(?:d(?:er|ie|as|e[mns])|[ai]m|[ai]ns|vom|zu[mr]|beim"
        r"|(?:[mds]?ein|ihr|unser|jed)(?:e[mnrs]?)?) \d{1,3}\. \Z"
    ),
    "fr": re.compile(r"\bMM?\. \Z"),
}
_LONGEST_FALSE_END = 16


def has_words(text: str) -> bool:
    """Whether there is a letter or a digit, and so anything to translate."""
    return any(map(str.isalnum, text))


def split_sentences(text: str, lang: str) -> list[str]:
    """The text's sentences. Nothing is lost but the space between them."""
    edges = [0, *sentence_starts(text, lang), len(text)]
    return [text[start:end].strip() for start, end in pairwise(edges)]


def sentence_starts(text: str, lang: str) -> list[int]:
    """Where each sentence after the first begins. Every sentence has words."""
    # Most lines and cues have no words after their first stop, and need no splitter.
    first_stop = _POSSIBLE_STOP.search(text)
    if not first_stop or not has_words(text[first_stop.end() :]):
        return []
    # Both replacements keep the text's length, so that every index stays true.
    # Text that is tokenised already spells its quotes as `&quot;`.
    text = text.replace("&quot;", '"     ')
    text = _ORDINARY_WORD.sub(lambda word: word[0][0].ljust(len(word[0]), "q"), text)
    code = language_code(lang)
    candidates = sorted({*_library_starts(text, code), *_starts_inside_quotes(text, code)})
    starts = [0]
    for start, end in pairwise([*candidates, len(text)]):
        if (
            not _is_false_end(text, start, code)
            and has_words(text[starts[-1] : start])
            and has_words(text[start:end])
        ):
            starts.append(start)
    return starts[1:]


def _library_starts(text: str, code: str) -> list[int]:
    return [found["start_index"] for found in get_sentence_boundaries(code, text)[1:]]


def _starts_inside_quotes(text: str, code: str) -> list[int]:
    """sentencex cuts nothing between quotation marks, so it is asked again without them."""
    unquoted = _QUOTE.sub(" ", text)
    if unquoted == text:
        return []
    starts = set(_library_starts(unquoted, code))
    # A stop that a closing mark follows is left to the first pass: `"Why?" she asked.`
    return [
        stop.end()
        for stop in _STOP_BEFORE_WORDS.finditer(text)
        if not _is_closing_mark(text, stop.end())
        and (stop.end() in starts or (_QUOTE.match(text, stop.end()) and stop.end() + 1 in starts))
    ]


def _is_closing_mark(text: str, index: int) -> bool:
    """In French and in tokenised text, a space stands before a closing quotation mark."""
    return bool(_QUOTE.match(text, index)) and not text[index + 1 : index + 2].strip()


def _is_false_end(text: str, start: int, code: str) -> bool:
    # A stop with no space after it is part of a name, as in ASP.Net, unless Chinese follows.
    if text[start - 1].isascii() and not text[start - 1].isspace():
        return not has_unspaced_script([text[start : start + 1]])
    pattern = _FALSE_END.get(code)
    return bool(pattern and pattern.search(text, max(start - _LONGEST_FALSE_END, 0), start))
