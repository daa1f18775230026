"""Four changes that make an English caption contradict its picture."""

import random
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from vmt_fairseq.probes.noun_phrases import is_plural, noun_phrases, tag_english
from vmt_fairseq.probes.tagging import TaggedWord

#: From a sentence and its words, to every changed sentence that a rule allows.
Rule = Callable[[str, Sequence[TaggedWord]], Iterator[str]]

# "One" is left alone, because the noun and the verb would have to change with it.
_NUMERALS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = tuple(map(str, range(2, 11)))
#: The nouns that can replace a subject, in singular and plural. Each lists the words that may name
#: the same thing. If a sentence has one of those, the noun would not contradict the picture.
_NOUNS = {
    ("bird", "birds"): "animal creature duck goose geese seagull gull pigeon eagle hawk owl swan",
    ("boat", "boats"): "vehicle vessel ship canoe kayak raft sailboat yacht ferry speedboat",
    ("chair", "chairs"): "furniture seat stool bench",
    ("cow", "cows"): "animal creature bull calf calves cattle ox oxen steer",
    ("horse", "horses"): "animal creature pony ponies foal bronco stallion",
    ("table", "tables"): "furniture desk counter",
    ("tree", "trees"): "plant palm pine oak forest wood",
    ("truck", "trucks"): "vehicle lorry pickup van car jeep suv",
}
#: In "a group of people" the head is "people".
_AMOUNTS = frozenset({"group", "couple", "pair", "bunch", "lot", "number", "crowd", "team"})
_CONTRARY = {
    "above": ("below", "inside"),
    "across": ("under",),
    "along": ("across", "under"),
    "around": ("inside", "under"),
    "behind": ("in front of", "on"),
    "below": ("above", "on"),
    "beneath": ("above", "on"),
    "beside": ("inside", "under"),
    "down": ("up",),
    "in": ("behind", "beside"),
    "in front of": ("behind", "under"),
    "inside": ("outside",),
    "inside of": ("outside of",),
    "into": ("out of",),
    "near": ("far from", "under"),
    "next to": ("far from", "under"),
    "on": ("under", "behind"),
    "on top of": ("under", "behind"),
    "onto": ("off",),
    "out of": ("into",),
    "outside": ("inside",),
    "outside of": ("inside of",),
    "over": ("under",),
    "through": ("around", "over"),
    "toward": ("away from",),
    "towards": ("away from",),
    "under": ("above", "on"),
    "underneath": ("above", "on"),
    "up": ("down",),
    "with": ("without",),
}


def _numeral(line: str, words: Sequence[TaggedWord]) -> Iterator[str]:
    for phrase in noun_phrases(words):
        if is_plural(words[phrase[-1]]):
            for word in words[phrase.start : phrase[-1]]:
                series = _DIGITS if word.text in _DIGITS else _NUMERALS
                if word.text in series:
                    others = (other for other in series if other != word.text)
                    yield from (_replace(line, word, word, other) for other in others)


def _noun(line: str, words: Sequence[TaggedWord]) -> Iterator[str]:
    for *_, at in _subject_first(words)[:1]:
        head = words[at]
        present = {form for word in words for form in (word.text, word.text.removesuffix("s"))}
        for forms, similar_words in _NOUNS.items():
            if present.isdisjoint([*forms, *similar_words.split()]):
                noun = forms[is_plural(head)]
                if at and words[at - 1].text == "an":
                    yield _replace(line, words[at - 1], head, f"a {noun}")
                else:
                    yield _replace(line, head, head, noun)


def _preposition(line: str, words: Sequence[TaggedWord]) -> Iterator[str]:
    for phrase in noun_phrases(words):
        for start in range(max(phrase.start - 3, 0), phrase.start):
            before = words[start : phrase.start]
            contrary = _CONTRARY.get(" ".join(word.text for word in before))
            # The "up" of "picks up a ball" is a part of the verb.
            if contrary and (len(before) > 1 or before[0].tag == "PRP"):
                yield from (_replace(line, before[0], before[-1], other) for other in contrary)
                break


def _switch(line: str, words: Sequence[TaggedWord]) -> Iterator[str]:
    phrases = _subject_first(words)
    for other in phrases[1:]:
        first = phrases[0]
        between = words[first.stop : other.start]
        # "A woman and a man" says the same as "a man and a woman".
        related = any(word.tag[0] == "V" or word.tag in ("PRP", "PRF") for word in between)
        if related and words[first[-1]].text != words[other[-1]].text:
            a, b, c, d = words[first[0]], words[first[-1]], words[other[0]], words[other[-1]]
            early, late = line[a.start : b.end], line[c.start : d.end]
            if a.start == 0 and a.tag != "NP0":
                early = early[0].lower() + early[1:]
            yield _replace(line[: c.start] + early + line[d.end :], a, b, late)


def _subject_first(words: Sequence[TaggedWord]) -> list[range]:
    """The noun phrases, with "a group of people" as one."""
    phrases: list[range] = []
    for phrase in noun_phrases(words):
        if (
            phrases
            and phrases[-1].stop == phrase.start - 1
            and words[phrase.start - 1].text == "of"
            and words[phrase.start - 2].text.removesuffix("s") in _AMOUNTS
        ):
            phrase = range(phrases.pop().start, phrase.stop)
        phrases.append(phrase)
    return phrases


def _replace(line: str, first: TaggedWord, last: TaggedWord, text: str) -> str:
    if line[first.start].isupper():
        text = text[0].upper() + text[1:]
    return line[: first.start] + text + line[last.end :]


RULES: dict[str, Rule] = {
    "numeral": _numeral,
    "noun": _noun,
    "preposition": _preposition,
    "switch": _switch,
}


def change_sources(lines: Sequence[str], seed: int) -> dict[str, list[str]]:
    """Each rule's version of `lines`. A line gets one change, if the rule allows any."""
    changed: dict[str, list[str]] = {name: [] for name in RULES}
    for line in tqdm(lines, desc="tagging", unit=" lines", leave=False, disable=None):
        words = tag_english(line)
        for name, rule in RULES.items():
            choices = list(rule(line, words)) or [line]
            changed[name].append(random.Random(f"{seed} {name} {line}").choice(choices))
    return changed
