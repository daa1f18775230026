"""Language codes, and what a text's script implies for scoring it."""

import re
from collections.abc import Sequence

#: The characters of Japanese and Chinese, as ranges of a regular expression.
KANA_AND_HAN = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
#: All scripts without spaces between words: those, then Thai, Lao, Tibetan, Burmese and Khmer.
UNSPACED_CHARACTERS = f"{KANA_AND_HAN}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"

_OTHER_NAMES = {
    "en": "eng english 英文 英语",
    "de": "deu ger german deutsch",
    "fr": "fra fre french",
    "cs": "ces cze czech",
    "es": "spa spanish",
    "it": "ita italian",
    "pt": "por portuguese",
    "nl": "nld dut dutch",
    "ru": "rus russian",
    "tr": "tur turkish",
    "ar": "ara arb arabic",
    "hi": "hin hindi",
    "ko": "kor korean",
    "zh": "zho chi cmn cn ch zhs zht chinese mandarin 中文 汉语",
    "ja": "jpn jp japanese",
    "th": "tha thai",
    "lo": "lao",
    "km": "khm khmer",
    "my": "mya bur burmese",
    "bo": "bod tib tibetan",
}
_CODES = {name: code for code, names in _OTHER_NAMES.items() for name in names.split()}
_UNSPACED_LANGUAGES = frozenset({"zh", "yue", "ja", "th", "lo", "km", "my", "bo"})
_UNSPACED = re.compile(f"[{UNSPACED_CHARACTERS}]")
_SPACED_WORD = re.compile(rf"[^\W\d_{UNSPACED_CHARACTERS}]+")
_SAMPLE_LINES = 2000


def primary_subtag(lang: str) -> str:
    """`pt` for `pt-BR` or `PT_br`."""
    return re.split("[-_]", lang.strip().lower())[0]


def language_code(lang: str) -> str:
    """`en` for `en-GB`, `en_XX`, `eng_Latn` or `English`. An unknown name keeps its first part."""
    name = primary_subtag(lang)
    return _CODES.get(name, name)


def is_same_language(name: str, lang: str) -> bool:
    """`Portuguese` and `pt_br` name `pt-BR`, but `pt-PT` does not."""
    parts = [re.split("[-_ ]+", each.strip().lower()) for each in (name, lang)]
    # Regions have two letters, and scripts four. mBART writes XX for no region.
    subtags = {subtag for each in parts for subtag in each[1:]} - {"xx"}
    clash = any(sum(len(subtag) == length for subtag in subtags) > 1 for length in (2, 4))
    return language_code(parts[0][0]) == language_code(parts[1][0]) and not clash


def is_unspaced(lang: str) -> bool:
    """Whether the name is that of a language written without spaces between words."""
    return language_code(lang) in _UNSPACED_LANGUAGES


def has_unspaced_script(lines: Sequence[str]) -> bool:
    """Whether a text has more characters of scripts without spaces than words of other scripts."""
    sample = " ".join(lines[:: 1 + len(lines) // _SAMPLE_LINES])
    unspaced = len(_UNSPACED.findall(sample))
    return unspaced > 0 and unspaced > len(_SPACED_WORD.findall(sample))


def join_parts(parts: Sequence[str]) -> str:
    """One line, with spaces between the parts if their script has any."""
    return ("" if has_unspaced_script(parts) else " ").join(filter(None, parts))


def bleu_tokenizer_for(references: Sequence[str], *, tokenized: bool = False) -> str:
    """The sacreBLEU tokenizer under which scores compare with published ones."""
    if has_unspaced_script(references):
        return "char"
    return "none" if tokenized else "13a"


def bleu_tokenizer_for_dictionary(
    symbols: Sequence[str], lang: str | None, *, tokenized: bool = False
) -> str:
    """As `bleu_tokenizer_for`, where only the target's dictionary is at hand.

    A dictionary may serve several languages, so a name that is known counts for more.
    """
    code = language_code(lang or "")
    share = sum(_UNSPACED.search(symbol) is not None for symbol in symbols) / max(len(symbols), 1)
    is_named = len(code) == 2
    if code in _UNSPACED_LANGUAGES or (share > 1 / 2 and not is_named):
        return "char"
    if share > 1 / 20 and not is_named:
        # `zh` splits off Chinese characters and leaves other words whole, so it suits a mix.
        return "zh"
    return "none" if tokenized else "13a"
