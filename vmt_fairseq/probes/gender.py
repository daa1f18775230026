"""Neutral words in place of the English ones that tell a person's gender."""

from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError
from vmt_fairseq.probes.mask_rules import WORD_PART, MaskRule, MaskSpan

#: Each neutral word, and the gendered words that it replaces. Those under None are masked.
_STANDS_FOR = {
    "person": "man woman lady gentleman guy gal",
    "people": "men women ladies gentlemen guys gals males females",
    "child": "boy girl son daughter schoolboy schoolgirl",
    "children": "boys girls sons daughters schoolboys schoolgirls",
    "parent": "father mother dad mom mum",
    "parents": "fathers mothers dads moms mums",
    "grandparent": "grandfather grandmother grandpa grandma",
    "sibling": "brother sister",
    "siblings": "brothers sisters",
    "partner": "husband wife boyfriend girlfriend",
    "businessperson": "businessman businesswoman",
    "businesspeople": "businessmen businesswomen",
    "police officer": "policeman policewoman",
    "police officers": "policemen policewomen",
    "server": "waiter waitress",
    "actor": "actress",
    "they": "he she",
    "themselves": "himself herself",
    None: "male female",
}
_NEUTRAL = {word: neutral for neutral, words in _STANDS_FOR.items() for word in words.split()}
# `her` can be the feminine of `his` or of `him`. So all of these become `their` or `them` by the
# next word alone. If `his` and `him` were replaced more accurately than `her`, the mistakes would
# reveal the gender.
_PRONOUNS = frozenset({"his", "her", "him", "hers"})
_AFTER_AN_OBJECT = frozenset(
    "a an the and or but as while to in on at of off up with from for by into is are".split()  # noqa: SIM905
)


def gender(lang: str) -> MaskRule:
    if language_code(lang) != "en":
        raise InputError(
            f"--gender knows English, but the source is {lang}. Give your own list with --words."
        )

    def find(split: str, row: int, text: str) -> list[MaskSpan]:
        places = list(WORD_PART.finditer(text))
        words = [place[0].lower() for place in places]
        spans = []
        for place, word, following in zip(places, words, [*words[1:], ""], strict=False):
            if word in _PRONOUNS:
                possessive = following.isalnum() and following not in _AFTER_AN_OBJECT
                neutral: str | None = "their" if possessive else "them"
            elif word in _NEUTRAL:
                neutral = _NEUTRAL[word]
            else:
                continue
            spans.append(MaskSpan(*place.span(), neutral and _in_case_of(place[0], neutral)))
        return spans

    return find


def _in_case_of(original: str, word: str) -> str:
    if original.isupper():
        return word.upper()
    return word.capitalize() if original.istitle() else word
