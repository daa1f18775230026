"""A cue's text apart from its tags. Only known tags count, so `x < y and y > z` is text."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html.entities import html5
from itertools import chain, groupby, takewhile

from vmt_fairseq.data.text.sentences import has_words

#: The opening tags that cover a character, outermost first.
Style = tuple[str, ...]

_MARKUP = re.compile(
    r"""
      (?P<line_break> <br\ ?/?> | (?-i:\\N) )
    | (?P<space> (?-i:\\h) )
    | (?P<dropped>  # The readings of ruby, and the times of single words.
        <r[tp](?:\.[^<>]*)?>[^<]*(?:</r[tp]>)? | </?(?:ruby|rb)> | <(?:\d+:)+\d+\.\d+> )
    | (?P<opening>
        <(?:[ibusc]|em|strong)(?:\.[^\s<>]*)?> | <\ ?i\ ?> | <(?:v|lang|font|span)(?:[.\ ][^<>]*)?>
        | \{\\[ibus]1\} | \{[ibu]\} | \{\\1?c&H[\da-f]+&?\} )
    | (?P<closing>
        <\ ?/\ ?(?:[ibuscv]|em|strong|lang|font|span)(?:\.[^\s<>]*)?\ ?>
        | \{\\[ibus]0\} | \{/[ibu]\} | \{\\1?c\} )
    | (?P<override> \{\\[^{}]*\} )
    """,
    re.VERBOSE | re.IGNORECASE,
)
#: One pair of braces with several codes, of which one is a style, as in `{\an8\i1}`.
_SEVERAL_CODES = re.compile(
    r"\{(?=[^{}]*\\(?:[ibus][01][\\}]|1?c[&\\}]))(?:\\[^\\{}()]+(?:\([^\\{}()]*\))?){2,}\}"
)
_STRAY_SPACE = re.compile(r"[^\S \n]|\s\s|\A\s|\s\Z")
# html.unescape alone would read the `&not` of `Tips&notes` as an entity.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z]\w*);")
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_WORD_JOINER = "\u2060"
_EMPHASIS = {"i", "b", "u", "s", "em", "strong"}
#: The tags that mean the same in SRT and in WebVTT.
_IN_BOTH_FORMATS = {"i", "b", "u"}


@dataclass(frozen=True)
class StyledText:
    text: str = ""
    #: One for each character.
    styles: tuple[Style, ...] = ()

    @classmethod
    def of(cls, text: str, style: Style = ()) -> "StyledText":
        return cls(text, (style,) * len(text))

    @classmethod
    def join(cls, parts: Iterable["StyledText"], separator: str = "") -> "StyledText":
        """Empty parts are left out."""
        filled = [part for part in parts if part.text]
        if len(filled) == 1:
            return filled[0]
        between = cls.of(separator)
        joined = [each for part in filled for each in (between, part)][1:]
        styles = chain.from_iterable(part.styles for part in joined)
        return cls("".join(part.text for part in joined), tuple(styles))

    def __getitem__(self, span: slice) -> "StyledText":
        return StyledText(self.text[span], self.styles[span])

    def find_all(self, pattern: str) -> list["StyledText"]:
        return [self[found.start() : found.end()] for found in re.finditer(pattern, self.text)]

    @property
    def lines(self) -> list["StyledText"]:
        return self.find_all(".+")

    @property
    def common_style(self) -> Style:
        """The tags that cover every letter and digit."""
        if not any(self.styles):
            return ()
        pairs = zip(self.text, self.styles, strict=True)
        first, *others = [style for letter, style in pairs if letter.isalnum()] or [()]
        return tuple(tag for tag in first if all(tag in style for style in others))

    @property
    def speaker(self) -> Style:
        """The voice or the colour of the whole text, by which subtitles tell speakers apart."""
        return tuple(tag for tag in self.common_style if _name(tag) not in _EMPHASIS)


def parse_markup(markup: str) -> tuple[StyledText, str]:
    """A cue's text, with single spaces and no empty line, and its overrides such as `{\\an8}`."""
    parts: list[StyledText] = []
    style: Style = ()
    overrides, end = "", 0
    markup = _SEVERAL_CODES.sub(lambda found: found[0].replace("\\", "}{\\")[2:], markup)
    for found in _MARKUP.finditer(markup):
        parts.append(StyledText.of(_decoded(markup[end : found.start()]), style))
        tag, end = found[0], found.end()
        if found["line_break"] or found["space"]:
            parts.append(StyledText.of(" " if found["space"] else "\n"))
        elif found["override"]:
            overrides += tag
        elif found["closing"]:
            style = _closed(style, _name(tag))
        elif found["opening"]:
            if _name(tag) == "v":
                # A voice need not be closed. The next one ends it, and gets a line of its own.
                style = _closed(style, "v")
                line = "".join(part.text for part in parts).rpartition("\n")[2]
                parts.append(StyledText.of("\n" if has_words(line) else ""))
            style = (*style, tag)
    parts.append(StyledText.of(_decoded(markup[end:]), style))
    content = StyledText.join(parts)
    if _STRAY_SPACE.search(content.text):
        tidy = (StyledText.join(line.find_all(r"\S+(?: \S+)*"), " ") for line in content.lines)
        content = StyledText.join(tidy, "\n")
    return content, overrides


def write_markup(content: StyledText, *, webvtt: bool) -> str:
    """The text with its tags. A space at the edge of a style stays outside the tag."""
    written, space = [], ""
    style: Style = ()
    for wanted, characters in groupby(
        zip(content.text, content.styles, strict=True),
        key=lambda pair: None if pair[0].isspace() else pair[1],
    ):
        text = "".join(character for character, _ in characters)
        if wanted is None:
            space = text
            continue
        kept = len([*takewhile(lambda tags: tags[0] == tags[1], zip(style, wanted, strict=False))])
        written += [*map(_closing_tag, style[kept:][::-1]), space, *wanted[kept:]]
        written.append(_escaped(text, webvtt))
        style, space = wanted, ""
    return "".join([*written, *map(_closing_tag, style[::-1])])


def for_other_format(content: StyledText) -> StyledText:
    """With only the tags that SRT and WebVTT share, as the other would show the rest as text."""
    styles = (
        tuple(f"<{_name(tag)}>" for tag in style if _name(tag) in _IN_BOTH_FORMATS)
        for style in content.styles
    )
    return StyledText(content.text, tuple(styles))


def _decoded(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        is_known = found[0][1] == "#" or found[0][1:] in html5
        return html.unescape(found[0]) if is_known else found[0]

    return _DIRECTION_MARKS.sub("", _ENTITY.sub(character, text))


def _escaped(text: str, webvtt: bool) -> str:
    """Where the format has no escape, an invisible joiner keeps text from being read as markup."""

    def broken(found: re.Match[str]) -> str:
        return found[0][:1] + _WORD_JOINER + found[0][1:]

    if webvtt:
        text = html.escape(text, quote=False)
    else:
        text = _ENTITY.sub(broken, text).replace("->", f"-{_WORD_JOINER}>")
    return _MARKUP.sub(broken, text)


def _name(tag: str) -> str:
    return re.findall("[a-z]+", tag.lower())[0]


def _closed(style: Style, name: str) -> Style:
    """Without the innermost tag of that name."""
    places = [place for place, tag in enumerate(style) if _name(tag) == name]
    return style[: places[-1]] + style[places[-1] + 1 :] if places else style


def _closing_tag(tag: str) -> str:
    if tag.startswith("{") and _name(tag) == "c":
        return r"{\c}"
    if tag.startswith("{"):
        return tag.replace("1", "0") if "\\" in tag else tag.replace("{", "{/")
    return f"</{_name(tag)}>"
