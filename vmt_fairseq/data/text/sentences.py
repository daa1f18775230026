"""Cutting raw text into sentences, which are what a model learns to translate."""

from itertools import pairwise

from sentencex import get_sentence_boundaries

from vmt_fairseq.data.text.languages import language_code

_OPENING, _CLOSING = '"“„«(「', '"”“»)」'


def has_words(text: str) -> bool:
    """Whether there is a letter or a digit, and so anything to translate."""
    return any(map(str.isalnum, text))


def split_sentences(text: str, lang: str) -> list[str]:
    """The text's sentences. Nothing is lost but the space between them."""
    edges = [0, *sentence_starts(text, lang), len(text)]
    return [text[start:end].strip() for start, end in pairwise(edges)]


def sentence_starts(text: str, lang: str) -> list[int]:
    """Where each sentence after the first begins. Every sentence has words."""
    # Text that is tokenised already spells its quotes so. The spaces keep every index true.
    text = text.replace("&quot;", '"     ')
    starts = [0]
    for start, end in pairwise([*_library_starts(text, language_code(lang)), len(text)]):
        # A stop with no space after it is part of a name, as in ASP.Net.
        is_inside_word = text[start - 1].isascii() and not text[start - 1].isspace()
        if (
            not is_inside_word
            and has_words(text[starts[-1] : start])
            and has_words(text[start:end])
        ):
            starts.append(start)
    return starts[1:]


def _library_starts(text: str, code: str) -> list[int]:
    """sentencex cuts nothing inside quotes, which is wrong where a quotation stands on its own."""
    starts = []
    for found in get_sentence_boundaries(code, text):
        start, sentence = found["start_index"], found["text"].rstrip()
        if start:
            starts.append(start)
        if len(sentence) > 2 and sentence[0] in _OPENING and sentence[-1] in _CLOSING:
            inner = get_sentence_boundaries(code, sentence[1:-1])
            starts += (start + 1 + each["start_index"] for each in inner[1:])
    return starts
