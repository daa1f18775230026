"""Bringing raw text to the form that prepared data has."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from vmt_fairseq.data.text.languages import has_unspaced_script, language_code, primary_subtag
from vmt_fairseq.errors import InputError

# Moses starts a token with each escape, but for the French and Italian l&apos;.
_MOSES_ESCAPE = re.compile(r"(?<!\S)&(?:amp|apos|quot|lt|gt|#124|#91|#93);|&apos;(?!\S)")
_SPACED_PUNCTUATION = re.compile(r" [.,!?](?!\S)")
_ATTACHED_PUNCTUATION = re.compile(r"\w[,!?](?!\S)|\w\.$")
_ONLY_IN_TOKENS = re.compile(r" @-@ |[^\s.] (?:,(?!\S)|\.$)")
_WORD = "[A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017f]+"
_PLAIN_SENTENCE = re.compile(rf"((?:{_WORD},? )*)({_WORD}[.!?]?)")
_PLAIN_TOKENS = re.compile(rf"(?:{_WORD}(?: ,)? )*{_WORD} \.")
_SENTENCE_START = re.compile(r"(?:^\W*|(?<=[.!?]) )\w")
# Prepared data depends on this list: a new name here would change how its raw text is read.
_NEVER_TOKENIZED = {"zh", "zho", "chi", "cmn", "yue", "cn", "ch", "zhs", "zht", "ja", "jpn"}
_SUBWORD_MARKS = {
    "@@": (re.compile(r"[^\s@]@@ \S"), r"sed -E 's/@@( |$)//g'"),
    "\u2581": (re.compile(r"^\u2581\S* \S"), "sed 's/ //g; s/\u2581/ /g; s/^ //'"),
}
#: Natural text has a stray mark now and then, and text in subwords has them in many lines.
_MAX_SHARE_MARKED = 0.01


def one_line(text: str) -> str:
    """Make every run of white space, with its tabs, CR, LF and U+2028, a single space."""
    return " ".join(text.split())


def shows_moses(line: str) -> bool:
    """Whether a line has what no writer would leave: an escape, `@-@`, or a lone comma or stop."""
    return bool(_MOSES_ESCAPE.search(line) or _ONLY_IN_TOKENS.search(line))


def refuse_subword_marks(lines: Sequence[str], name: object) -> None:
    """Refuse text whose words are still split into subwords. `name` is its file."""
    for mark, (pattern, command) in _SUBWORD_MARKS.items():
        marked = [row for row, line in enumerate(lines, 1) if mark in line and pattern.search(line)]
        if len(marked) > _MAX_SHARE_MARKED * len(lines):
            raise InputError(
                f"{name} has {mark} subword marks in {len(marked):,} of {len(lines):,} lines, "
                f"first in line {marked[0]}. Join the words first: {command}"
            )


@dataclass(frozen=True)
class TextForm:
    """What has been done to raw text before it is split into subwords."""

    lowercase: bool = False
    #: Whether Moses has tokenised it. The rest are that tokeniser's options.
    moses: bool = False
    escapes: bool = True
    split_hyphens: bool = False

    @classmethod
    def standard(cls, *, tokenized: bool) -> "TextForm":
        """Multi30K's form, or text as it is written."""
        return cls(lowercase=tokenized, moses=tokenized)

    @classmethod
    def detect(cls, lines: Sequence[str]) -> "TextForm":
        """The form that a corpus shows."""
        if has_unspaced_script(lines):
            return cls()

        def count(pattern: re.Pattern[str]) -> int:
            return sum(pattern.search(line) is not None for line in lines)

        lowercase = any(map(str.islower, lines)) and all(line == line.lower() for line in lines)
        if count(_SPACED_PUNCTUATION) < 4 * count(_ATTACHED_PUNCTUATION):
            return cls(lowercase)
        escapes = count(_MOSES_ESCAPE) >= count(re.compile("['\"]"))
        return cls(lowercase, True, escapes, any(" @-@ " in line for line in lines))

    def __str__(self) -> str:
        case = "lower-cased" if self.lowercase else "cased"
        if not self.moses:
            return f"{case} and not tokenised"
        hyphens = ", with hyphens split" if self.split_hyphens else ""
        return (
            f"{case} and Moses-tokenised {'with' if self.escapes else 'without'} escapes{hyphens}"
        )

    def for_language(self, lang: str) -> "TextForm":
        """Chinese and Japanese stay as they are where other languages are tokenised."""
        return TextForm() if self.moses and primary_subtag(lang) in _NEVER_TOKENIZED else self

    def apply(self, lines: Iterable[str], lang: str) -> list[str]:
        """One line for each of `lines`. Text that has the form already is unchanged."""
        form = self.for_language(lang)
        change: Callable[[str], str] = str.lower if form.lowercase else str
        if form.moses:
            change = _moses(form, primary_subtag(lang))
        return [change(one_line(line)) for line in lines]

    def undo(self, lines: Iterable[str], lang: str) -> list[str]:
        """Text for people to read. Of lost capitals, only a sentence's first comes back."""
        form = self.for_language(lang)
        if form.moses:
            lines = map(_moses_detokenizer(language_code(lang)), lines)
        if form.lowercase:
            lines = [_SENTENCE_START.sub(lambda found: found[0].upper(), line) for line in lines]
        return list(lines)


def to_form(lines: Iterable[str], lang: str, *, tokenized: bool) -> list[str]:
    """One line for each of `lines`; lower-cased and Moses-tokenised if `tokenized`.

    Text that has the form already is unchanged. Chinese and Japanese are never tokenised.
    """
    return TextForm.standard(tokenized=tokenized).apply(lines, lang)


@cache
def _moses_detokenizer(code: str) -> Callable[[str], str]:
    from sacremoses import MosesDetokenizer

    detokenizer = MosesDetokenizer(code)

    @lru_cache(maxsize=2**12)
    def detokenize(line: str) -> str:
        # Rewards ask for hundreds of lines an update, and most have only commas and a full stop.
        if _PLAIN_TOKENS.fullmatch(line):
            return line.replace(" ,", ",").replace(" .", ".")
        return detokenizer.detokenize(line.split())

    return detokenize


@cache
def _moses(form: TextForm, code: str) -> Callable[[str], str]:
    """Multi30K's own steps, in its order: lower-case, normalise punctuation, tokenise."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer, tokenizer = MosesPunctNormalizer(code), MosesTokenizer(code)

    def is_tokenized(line: str) -> bool:
        """Tokenising twice would split escapes, `@-@` and a lone `'s`."""
        if _MOSES_ESCAPE.search(line) or (form.split_hyphens and " @-@ " in line):
            return True
        spaced = not form.escapes and _SPACED_PUNCTUATION.search(line)
        return bool(spaced) and not _ATTACHED_PUNCTUATION.search(line)

    def by_moses(text: str) -> str:
        # Moses's scripts see the line's end, and a rule for a closing quote depends on it.
        tokens = tokenizer.tokenize(
            normalizer.normalize(f"{text}\n"),
            aggressive_dash_splits=form.split_hyphens,
            escape=form.escapes,
            return_str=True,
        )
        return one_line(tokens)

    last_word = lru_cache(maxsize=2**16)(by_moses)

    def tokenize(line: str) -> str:
        text = line.lower() if form.lowercase else line
        if text == line and is_tokenized(line):
            return line
        # Most captions are plain words and commas, and only their last word needs Moses's rules.
        if plain := _PLAIN_SENTENCE.fullmatch(text):
            return plain[1].replace(",", " ,") + last_word(plain[2])
        return by_moses(text)

    return tokenize
