"""The ways of choosing which source words to mask."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.languages import has_unspaced_script, is_unspaced, language_code
from vmt_fairseq.data.text.vocabulary import untagged
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_aligned, read_lines
from vmt_fairseq.probes.noun_phrases import noun_phrases, tag_english
from vmt_fairseq.probes.tagging import plain, tag


class MaskSpan(NamedTuple):
    """The characters of a line from `start` up to `end`, which are to be masked."""

    start: int
    end: int
    #: The text that replaces them. If None, each word is replaced by a mask.
    stand_in: str | None = None


#: Takes a split's name, a row and that row's text. Returns the spans to mask, in order and without
#: overlaps.
MaskRule = Callable[[str, int, str], list[MaskSpan]]

_ENGLISH_COLOURS = """
    aqua auburn beige black blond blonde blue bluish brown brownish brunette burgundy crimson cyan
    fuchsia gold golden gray grayish green greenish grey greyish indigo khaki lavender magenta
    maroon navy orange pink pinkish purple purplish red reddish scarlet silver tan teal turquoise
    violet white whitish yellow yellowish
"""
_GERMAN_COLOURS = """
    beige beig blau bläulich blond braun bräunlich gelb gelblich gold golden grau grün grünlich
    khaki lila orange orang pink rosa rot rötlich schwarz silber silbern türkis violett weiß
"""
# `\w` leaves out the marks with which Hindi, say, writes its vowels.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_UNSPACED_WORD = re.compile(r"[A-Za-z0-9]+|\S")
_WORD = re.compile(r"\S+")
WORD_PART = re.compile(rf"&#?\w+;|[\w{_MARKS}]+|\S")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def word_spans(text: str, lang: str) -> list[MaskSpan]:
    """The words between spaces. In Chinese and Japanese, each character or Latin word."""
    word = _UNSPACED_WORD if is_unspaced(lang) or has_unspaced_script([text]) else _WORD
    return [MaskSpan(*match.span()) for match in word.finditer(text)]


def after_first(count: int, lang: str) -> MaskRule:
    return lambda split, row, text: word_spans(text, lang)[count:]


def colours(lang: str) -> MaskRule:
    if _built_in("--colours", lang) == "en":
        return listed(_ENGLISH_COLOURS.split(), lang)
    words = (
        shade + colour + kind + ending
        for shade in ("", "hell", "dunkel", "neon")
        for colour in _GERMAN_COLOURS.split()
        for kind in ("", "farben", "farbig")
        for ending in ("", "e", "em", "en", "er", "es")
    )
    return listed(words, lang)


def entities(lang: str) -> MaskRule:
    def english(split: str, row: int, text: str) -> list[MaskSpan]:
        words = tag_english(text)
        return [MaskSpan(words[at].start, words[at].end) for *_, at in noun_phrases(words)]

    def german(split: str, row: int, text: str) -> list[MaskSpan]:
        nouns = (word for word in tag(text, "de") if word.tag in ("NN", "NNA", "NE"))
        return [MaskSpan(word.start, word.end) for word in nouns if word.text[0].isalpha()]

    return english if _built_in("--entities", lang) == "en" else german


def _built_in(option: str, lang: str) -> str:
    if language_code(lang) not in ("en", "de"):
        raise InputError(
            f"{option} knows English and German, but the source is {lang}. "
            "Give your own list with --words, or positions with --spans."
        )
    return language_code(lang)


def read_words(path: Path) -> list[str]:
    cells = (cell for line in read_lines(path) for cell in re.split("[\t,;，、]", line))
    words = [word for cell in cells if (word := cell.strip().strip('"'))]
    if not words:
        raise InputError(f"{path} lists no words. Give one word or phrase a line.")
    return words


def listed(phrases: Iterable[str], lang: str) -> MaskRule:
    """Match whole words in any case, also beside punctuation. The longest phrase is preferred."""
    phrases = list(phrases)
    part = _UNSPACED_WORD if is_unspaced(lang) or has_unspaced_script(phrases) else WORD_PART

    def keys(text: str) -> tuple[str, ...]:
        return tuple(plain(word).casefold() for word in part.findall(text))

    wanted = set(map(keys, phrases))
    lengths = sorted(set(map(len, wanted)), reverse=True)

    def find(split: str, row: int, text: str) -> list[MaskSpan]:
        places, words = list(part.finditer(text)), keys(text)
        spans, at = [], 0
        while at < len(words):
            found = next((key for n in lengths if (key := words[at : at + n]) in wanted), ())
            if found:
                spans.append(MaskSpan(places[at].start(), places[at + len(found) - 1].end()))
            at += len(found) or 1
        return spans

    return find


def both(first: MaskRule, second: MaskRule) -> MaskRule:
    """The spans of two rules. Where they overlap, only the first rule's span is kept."""

    def find(split: str, row: int, text: str) -> list[MaskSpan]:
        spans = first(split, row, text)
        taken = {place for span in spans for place in range(span.start, span.end)}
        others = second(split, row, text)
        spans = spans + [span for span in others if taken.isdisjoint(range(span.start, span.end))]
        return sorted(spans, key=lambda span: span.start)

    return find


def given_spans(data: PreparedData, files: Sequence[tuple[str, Path]]) -> MaskRule:
    splits = data.manifest.splits
    if sorted(split for split, _ in files) != sorted(splits):
        raise InputError(
            f"--spans needs one file for each split of {data.folder}, or some would stay unmasked: "
            + " ".join(f"{split}=FILE" for split in splits)
        )
    spans = {split: _read_spans(path, data, split) for split, path in files}
    return lambda split, row, text: spans[split][row]


def _read_spans(path: Path, data: PreparedData, split: str) -> list[list[MaskSpan]]:
    lang = data.manifest.source_lang
    texts = data.text(split, lang)
    lines = read_aligned(path, len(texts), f"split {split!r}")
    spans = []
    for number, (line, text) in enumerate(zip(lines, texts, strict=True), 1):
        words = word_spans(untagged(text), lang)
        chosen = set()
        for item in re.findall(r"[^\s,;]+", line):
            match = _RANGE.fullmatch(item)
            first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
            if not 1 <= first <= last <= len(words):
                raise InputError(
                    f"{path}, line {number}: {item[:40]!r} is not a word or a range, such as 2 or "
                    f"5-7, of that sentence. Its words count from 1 to {len(words)}."
                )
            chosen.update(words[first - 1 : last])
        spans.append(sorted(chosen))
    return spans
