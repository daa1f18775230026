"""Parts of speech and lemmas of English and German, from HanTa."""

import html
import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from vmt_fairseq.errors import InputError

_MODELS = {"en": "morphmodel_en.pgz", "de": "morphmodel_ger.pgz"}
_TOKEN = re.compile(r"(?:&apos;|['’])s\b|&#?\w+;|\d+(?:[.,:]\d+)+|\w[\w\u0300-\u036f-]*|\S")
#: The tagger's time grows with the square of a word's length.
_LONGEST_WORD = 50


class TaggedWord(NamedTuple):
    #: Lower-cased, and without Moses's escapes.
    text: str
    #: A CLAWS5 tag in English, and an STTS tag such as `VV(FIN)` in German.
    tag: str
    start: int
    end: int


@cache
def tagger(lang: str) -> Any:
    try:
        from HanTa import HanoverTagger
    except ImportError as error:
        raise InputError(
            'this probe needs the extra "probes": pip install ".[probes]" in the clone.'
        ) from error
    # Given a bare name, HanTa would unpickle a file of that name in the working folder.
    model = Path(HanoverTagger.__file__).absolute().with_name(_MODELS[lang])
    return HanoverTagger.HanoverTagger(str(model))


def tag(line: str, lang: str) -> list[TaggedWord]:
    """Tag raw or tokenised text. Case is ignored, so that both get the same tags."""
    tokens = list(_TOKEN.finditer(line))
    texts = [plain(token[0])[:_LONGEST_WORD] or "?" for token in tokens]
    tags: list[str] = tagger(lang).tag_sent(texts, taglevel=0, casesensitive=False)
    rows = zip(texts, tags, tokens, strict=True)
    return [TaggedWord(text, tag, token.start(), token.end()) for text, tag, token in rows]


def readings(word: str, lang: str) -> set[str]:
    """The tags that a word can have in some sentence."""
    return {tag for tag, _ in tagger(lang).tag_word(word, casesensitive=False)}


def plain(token: str) -> str:
    return unicodedata.normalize("NFC", html.unescape(token)).lower().replace("’", "'")
