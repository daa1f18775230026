"""Whether text is cut into pieces as a model's training data was.

Text of another domain has rarer words, and so more pieces and more unknown ones. That must pass, so
the measures ask, where they can, whether the dictionary has a better cut of the very same text.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from vmt_fairseq.data.text.subwords import WORD_START
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.errors import InputError

#: Fewer lines say little about how a text was made.
LINES_TO_JUDGE_BY = 20
_SAMPLE_LINES = 2000
#: Beyond these shares of unknown pieces, a dictionary was made for other text. Whole words, and
#: a text too short to judge by, get the larger one.
_MAX_SHARE_UNKNOWN, _MAX_SHARE_UNKNOWN_LOOSELY = 0.15, 0.5
_PIECES_TO_JUDGE_BY = 1000
#: A model's own subwords need about as many pieces as its dictionary's longest matches do.
_MAX_EXCESS_PIECES = 1.25
_LONGEST_MATCH = 32
#: A rarer mark, in the model's data or in the text, does not show how they were tokenised.
_LEAST_MARKS, _LEAST_SHARE_WITH_MARK = 10, 0.05


def sample_of(lines: Sequence[str]) -> Sequence[str]:
    """Lines from all over a text."""
    return lines[:: 1 + len(lines) // _SAMPLE_LINES]


def check_fit(vocabulary: Vocabulary, lines: Sequence[str], *, text: str, dictionary: str) -> None:
    """Refuse `lines`, which have the data's form. `text` and `dictionary` are for the message."""
    if misfit := _misfit(vocabulary, sample_of(lines), text, dictionary):
        raise InputError(
            f"{misfit} If the text is as it should be, give --skip-fit-check, or check_fit=False "
            "to Translator.load."
        )


def _misfit(vocabulary: Vocabulary, lines: Sequence[str], text: str, dictionary: str) -> str | None:
    sentences = list(vocabulary.pieces(lines))
    # Emoji, notes and digits that a model has never seen say nothing of how words were cut.
    lettered = [piece for pieces in sentences for piece in pieces if any(map(str.isalpha, piece))]
    unknown = sum(piece not in vocabulary for piece in lettered)
    loosely = vocabulary.scheme == "none" or len(lettered) < _PIECES_TO_JUDGE_BY
    if unknown > len(lettered) * (_MAX_SHARE_UNKNOWN_LOOSELY if loosely else _MAX_SHARE_UNKNOWN):
        return (
            f"{unknown / len(lettered):.0%} of the pieces of {text} are unknown to {dictionary}. "
            "Check that the subwords, the dictionary and the text belong together, and that the "
            "languages are the right way round."
        )
    if len(lines) < LINES_TO_JUDGE_BY:
        return None
    total, fewest = sum(map(len, sentences)), _count_longest_matches(vocabulary, sentences)
    if total > _MAX_EXCESS_PIECES * fewest:
        example = " ".join(max(sentences[:LINES_TO_JUDGE_BY], key=len)[:20])
        return (
            f"the subwords cut {text} into {total / fewest:.1f} times as many pieces as "
            f"{dictionary} needs, as in `{example}`. They are not the model's own. Give "
            "`vmt prepare` the --bpe-codes or --spm-model that the model was trained with."
        )
    for mark, count in _joined_marks(vocabulary, lines, sentences).most_common(1):
        if count >= max(_LEAST_MARKS, _LEAST_SHARE_WITH_MARK * len(lines)):
            return (
                f"{mark!r} ({unicodedata.name(mark, 'no name').lower()}) always stands alone in "
                f"{dictionary}, but {count:,} of {len(lines):,} lines of {text} have it inside a "
                "word, in pieces that the model has never seen. The model's data was tokenised "
                "otherwise, as by an older Moses. Tokenise the text with that same tool first."
            )
    return None


def _count_longest_matches(vocabulary: Vocabulary, sentences: list[list[str]]) -> int:
    """How many pieces the sentences have, if each is the longest that the dictionary offers."""
    if vocabulary.scheme == "none":
        return sum(map(len, sentences))

    def spelling(piece: str) -> str:
        if vocabulary.scheme == "sentencepiece":
            return piece
        return piece.removesuffix("@@") if piece.endswith("@@") else f"{piece} "

    known, count = set(map(spelling, vocabulary.symbols)), 0
    for pieces in sentences:
        rest = "".join(map(spelling, pieces))
        while rest:
            sizes = range(min(_LONGEST_MATCH, len(rest)), 1, -1)
            rest = rest[next((size for size in sizes if rest[:size] in known), 1) :]
            count += 1
    return count


def _joined_marks(
    vocabulary: Vocabulary, lines: Sequence[str], sentences: list[list[str]]
) -> Counter[str]:
    """For each mark that the model's data sets apart: the lines that have it in an unseen piece.

    A mark counts only if that is where most of the text has it, and beside a letter.
    """
    seen = {symbol for symbol, count in vocabulary.counts.items() if count}
    start = WORD_START if vocabulary.scheme == "sentencepiece" else ""
    alone = {
        symbol: symbol[-1]
        for symbol, count in vocabulary.counts.items()
        if count >= _LEAST_MARKS and symbol[:-1] == start and _is_mark(symbol[-1:])
    }
    in_words = set().union(*(symbol for symbol in seen if symbol not in alone))
    joined: Counter[str] = Counter()
    for mark in set(alone.values()) - in_words:
        beside_letter = re.compile(rf"[^\W\d]{re.escape(mark)}|{re.escape(mark)}[^\W\d]")
        rows = [row for row, line in enumerate(lines) if mark in line]
        count = sum(
            beside_letter.search(lines[row]) is not None
            and any(mark in piece and piece not in seen for piece in sentences[row])
            for row in rows
        )
        if 2 * count > len(rows):
            joined[mark] = count
    return joined


def _is_mark(character: str) -> bool:
    """Punctuation, a symbol or a combining mark: what tokenisers disagree on."""
    return bool(character) and unicodedata.category(character)[0] in "PSM"
