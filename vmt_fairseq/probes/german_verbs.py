"""The verbs of a German sentence, as infinitives."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from vmt_fairseq.probes.tagging import TaggedWord, readings, tag, tagger

# The tagger takes many of these for prepositions or adverbs, most of all where a comma is missing.
_PARTICLES = """
    ab an auf aus ein fern fest her heraus hin hoch los mit nach um voll vor weg zu zurück zusammen
""".split()  # noqa: SIM905
_STOPS = frozenset({*",.;:!?", "oder", "und"})
_CLAUSE_EDGES = _STOPS | {"aber", "als", "bevor", "damit", "dass", "indem", "um", "während", "weil"}
_PAIRED = ("ab", "her", "hinter", "neben", "unter", "zu")
_NOUNS = ("NN", "NE", "NNI")
_BEFORE_NOUN = ("ART", "ADJ(A)", "APPRART")
_INFLECTED = ("VV(FIN)", "VV(INF)", "VV(IMP)")
#: These forms belong to both `fallen` and `fällen`. Each maps to the verb that the tagger does not
#: give.
_SECOND_LEMMA = {"fällt": "fällen", "fällst": "fällen", "fällen": "fällen"}


def verbs(line: str) -> set[str]:
    """The infinitives of the line's verbs, case-folded so that `ß` is `ss`.

    `schaltet ... ein`, `einzuschalten` and `eingeschaltete` give `einschalten`, and not `schalten`.
    """
    words = list(_with_missed_verbs(tag(line, "de")))
    particles = _separated_particles(words)
    return {
        (particles.get(at, "") + infinitive).casefold()
        for at, word in enumerate(words)
        for infinitive in _infinitives(word.text, word.tag)
    }


def _with_missed_verbs(words: Sequence[TaggedWord]) -> Iterator[TaggedWord]:
    """Retag the verbs that the tagger takes for nouns in lower-cased text.

    It finds no verb in `männer räumen schnee` or in `vom weinen`.
    """
    for _, group in groupby(words, lambda word: word.text in _CLAUSE_EDGES):
        clause = list(group)
        has_verb = any(word.tag[0] == "V" for word in clause)
        yield clause[0]
        for before, word in pairwise(clause):
            if word.tag in _NOUNS:
                possible = readings(word.text, "de")
                if before.text in ("beim", "vom", "zum") and "VV(INF)" in possible:
                    word = word._replace(tag="NNI")
                elif not has_verb and before.tag in _NOUNS and possible & {*_INFLECTED}:
                    word, has_verb = word._replace(tag="VV(FIN)"), True
            yield word


def _separated_particles(words: Sequence[TaggedWord]) -> dict[int, str]:
    """The particle that belongs to the verb at each position."""
    particles, verb = {}, None
    texts = [*(word.text for word in words), ".", "."]
    for at, word in enumerate(words):
        following = texts[at + 1]
        # A verb that ends its clause, as in a relative clause, has its particle attached.
        if word.tag in (*_INFLECTED, "VA(FIN)") and following not in _STOPS:
            verb = at
        elif verb is not None and not (word.text == "weg" and words[at - 1].tag in _BEFORE_NOUN):
            closing = word.text in _PARTICLES and following in _CLAUSE_EDGES
            if closing or word.tag == "PTKVZ":
                # "auf und ab" and "auf und hinter dem Wagen" are no part of the verb.
                if following != "und" or texts[at + 2] not in _PAIRED:
                    particles[verb] = word.text
                verb = None
    return particles


@lru_cache(maxsize=2**16)
def _infinitives(text: str, tag: str) -> tuple[str, ...]:
    german = tagger("de")
    if tag == "NNI":
        return (text.removesuffix("s"),)
    if tag[0] == "V":
        lemma = german.analyze(text, tag)[0].lower()
        return lemma, _SECOND_LEMMA.get(text, lemma)
    if tag.startswith("ADJ") or tag == "PTKVZ":
        base, morphemes, _ = german.analyze(text, "ADJ(D)" if tag == "PTKVZ" else tag, taglevel=3)
        kinds = {kind for _, kind in morphemes}
        if "PRESPART" in kinds:
            return (base.removesuffix("d"),)
        if "SUF_PP" in kinds:
            return (german.analyze(base, "VV(PP)")[0],)
    return ()
