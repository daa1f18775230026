"""The form of a model's text, where only its dictionary is at hand."""

import re

from vmt_fairseq.data.text.detokenizer import is_language_tag
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.gpt2_bpe import Gpt2Bpe
from vmt_fairseq.data.text.subwords import WORD_START, Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary

_RESERVED = re.compile(r"<.+>|madeupword\d+")
#: Moses leaves the full stop on an abbreviation, but none of these on any word.
_MARKS = ",!?"
_WORD_WITH_MARK = re.compile(rf".*[^\W\d][{_MARKS}]")
#: A tokeniser overlooks a mark now and then, but raw text has them on the common endings.
_MAX_SHARE_ATTACHED = 0.02
#: A dictionary that is shared with Chinese has a few capitals from there, such as those of `DVD`.
_MAX_SHARE_CAPITALS = 0.002


def form_of_dictionary(vocabulary: Vocabulary) -> TextForm:
    """Truecasing leaves no trace in a dictionary, and any tokeniser is taken for Moses."""
    if vocabulary.scheme == Gpt2Bpe.scheme:
        return TextForm()
    counts = {
        symbol: count
        for symbol, count in vocabulary.counts.items()
        if not (_RESERVED.fullmatch(symbol) or is_language_tag(symbol))
    }
    capitals = sum(count for symbol, count in counts.items() if symbol != symbol.lower())
    lower = sum(count for symbol, count in counts.items() if symbol.islower())
    lowercase = capitals < _MAX_SHARE_CAPITALS * lower
    if not _is_tokenized(counts, vocabulary.scheme):
        return TextForm(lowercase)

    def total(pattern: str) -> int:
        return sum(count for symbol, count in counts.items() if re.search(pattern, symbol))

    escapes = total("apos|quot") >= total("['\"]")
    return TextForm(lowercase, True, escapes, split_hyphens=total("@-@") > 0)


def _is_tokenized(counts: dict[str, int], scheme: str) -> bool:
    """Whether punctuation follows a space, and not the word before it."""
    if scheme == Subwords.scheme:
        # A dictionary that only lists the pieces has equal counts, and then reads as raw text.
        spaced = sum(counts.get(WORD_START + mark, 0) for mark in f".{_MARKS}")
        return spaced > 4 * sum(counts.get(mark, 0) for mark in f".{_MARKS}")
    attached = sum(count for symbol, count in counts.items() if _WORD_WITH_MARK.fullmatch(symbol))
    return attached < _MAX_SHARE_ATTACHED * sum(counts.get(mark, 0) for mark in f".{_MARKS}")
