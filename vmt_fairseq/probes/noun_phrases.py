"""Simple noun phrases of tagged English: determiners, numerals, adjectives and then nouns."""

import re
from collections.abc import Sequence

from vmt_fairseq.probes.tagging import TaggedWord, readings, tag

_KINDS = {"AT": "d", "DT": "d", "DP": "d", "CR": "a", "OR": "a", "AJ": "a", "NN": "n", "NP": "n"}
_PHRASE = re.compile(r"d*(?:a+(?:&a+)*)?n+(?:'a*n+)*")
#: The noun in `in front of` or `on top of` is part of a preposition, and starts no noun phrase.
_IN_PREPOSITION = frozenset({"in front", "on top", "in back"})


def tag_english(line: str) -> list[TaggedWord]:
    """Tag a line, and correct the verbs that the tagger takes for nouns.

    The tagger ignores agreement in number, and finds two nouns in `a dog sleeps` and `people walk`.
    """
    words = tag(line, "en")
    for phrase in noun_phrases(words):
        singular = words[phrase[0]].text in ("a", "an", "one")
        for at in phrase[1:]:
            before, word = words[at - 1], words[at]
            if singular and (before.tag, word.tag) == ("NN1", "NN2"):
                verb = "VVZ"
            elif not singular and is_plural(before) and word.tag == "NN1":
                verb = "VVB"
            else:
                continue
            if verb in readings(word.text, "en"):
                words[at] = word._replace(tag=verb)
                break
    return words


def is_plural(noun: TaggedWord) -> bool:
    return noun.tag == "NN2" or noun.text == "people"


def noun_phrases(words: Sequence[TaggedWord]) -> list[range]:
    """The positions of each phrase's words. The last is its head."""
    before = ["", *(word.text for word in words)]
    kinds = "".join(map(_kind, before, words))
    return [range(*match.span()) for match in _PHRASE.finditer(kinds)]


def _kind(before: str, word: TaggedWord) -> str:
    if word.tag == "POS":
        return "'"
    if word.text in ("and", ","):
        return "&"
    if not word.text[0].isalnum() or f"{before} {word.text}" in _IN_PREPOSITION:
        return " "
    return _KINDS.get(word.tag[:2], " ")
