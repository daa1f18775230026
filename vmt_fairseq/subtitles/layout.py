"""Where to break a text, between cues and between lines, and whether the result can be read."""

import logging
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, compress

import regex

from vmt_fairseq.data.text.languages import UNSPACED_CHARACTERS
from vmt_fairseq.data.text.sentences import has_words
from vmt_fairseq.subtitles.cues import Cue, cue_names
from vmt_fairseq.subtitles.markup import StyledText

logger = logging.getLogger(__name__)

#: Both limits count a Chinese, Japanese or Korean character as two.
MAX_LINE_WIDTH = 42
MAX_CHARACTERS_A_SECOND = 20
MAX_LINES = 2

_BREAK = regex.compile(
    rf"""
    (?<! [\p{{Ps}}«] | (?:^|\ )[-–—♩♪♫♬\#>]+ ) \  (?! [\p{{Pe}}\p{{Term}}»…%]+(?!\w) | \W+$ )
    | (?: (?<=[{UNSPACED_CHARACTERS}，。、；：！？）」』]) | (?<=\w)(?=[{UNSPACED_CHARACTERS}]) )
      (?=[\p{{L}}\p{{N}}\p{{Ps}}\p{{Pi}}]) (?![ーぁぃぅぇぉっゃゅょァィゥェォッャュョ])
    """,
    regex.VERBOSE,
)
#: The cost of a break, by the text before it. Each character away from the ideal place adds 1.
_BREAK_COSTS = (
    (regex.compile(r"(?r)(?<!(?:^| )\p{Lu}\p{L}?)[\p{STerm}…\]][\p{Pe}\p{Pf}\"“]* ?\Z"), -12),
    (regex.compile(r"(?r)[\p{Term}--.] ?\Z", regex.V1), -8),
    # Short words are mostly articles, prepositions and titles, which belong to the next word.
    (regex.compile(r"(?ri)(?:^| )(?:\p{L}{1,3}\.?|eine[mnrs]?|with|from|dans|avec|para) \Z"), 6),
    (regex.compile(r"(?r) \Z"), 0),
)
_COST_WITHOUT_SPACE = 3


def break_places(text: str) -> list[int]:
    """The indices at which a new line or cue may begin."""
    return [found.end() for found in _BREAK.finditer(text) if 0 < found.end() < len(text)]


def share_out(text: str, weights: Sequence[int]) -> list[str]:
    """The text in one part for each weight, of about that share, cut at the best places.

    With too few words, the last part is repeated, and so stays on the screen.
    """
    places, cuts = break_places(text), [0]
    for done, weight in enumerate(accumulate(weights[:-1]), 1):
        later = [place for place in places if place > cuts[-1]]
        if not later:
            break
        cuts_to_come = len(weights) - 1 - done
        choices = later[: max(len(later) - cuts_to_come, 1)]
        ideal = len(text) * weight / sum(weights)
        cuts.append(min(choices, key=lambda place: abs(place - ideal) + _cost(text, place)))
    parts = [text[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    return parts + parts[-1:] * (len(weights) - len(parts))


def wrapped(content: StyledText) -> StyledText:
    """One line if that fits, or else two of about equal width."""
    content = StyledText.join(content.lines, " ")
    text = content.text
    if width(text) <= MAX_LINE_WIDTH or not (places := break_places(text)):
        return content

    def cost(place: int) -> tuple[int, int]:
        above, below = width(text[:place].rstrip()), width(text[place:])
        return max(above, below, MAX_LINE_WIDTH), abs(above - below) + _cost(text, place)

    near_middle = sorted(places, key=lambda place: abs(2 * place - len(text)))[:MAX_LINE_WIDTH]
    place = min(near_middle, key=cost)
    return StyledText.join([content[: len(text[:place].rstrip())], content[place:]], "\n")


def width(text: str) -> int:
    """A line's width on the screen, counted in Latin letters."""
    if text.isascii():
        return len(text)
    visible = (each for each in text if unicodedata.category(each) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


def is_too_long(content: StyledText) -> bool:
    lines = content.text.split("\n")
    return len(lines) > MAX_LINES or max(map(width, lines)) > MAX_LINE_WIDTH


def is_too_fast(cue: Cue) -> bool:
    seconds = (cue.end_ms - cue.start_ms) / 1000
    return has_words(cue.text) and width(cue.text) > MAX_CHARACTERS_A_SECOND * seconds


def warn_of_unreadable(cues: Sequence[Cue]) -> None:
    """Name every cue that is too long or too fast, since a subtitler must mend each one."""
    faults = {
        f"too long, at over {MAX_LINES} lines of {MAX_LINE_WIDTH} characters": [
            is_too_long(cue.content) for cue in cues
        ],
        f"too fast to read, at over {MAX_CHARACTERS_A_SECOND} characters a second": [
            is_too_fast(cue) for cue in cues
        ],
    }
    names = cue_names(cues)
    for fault, applies in faults.items():
        if any(applies):
            logger.warning(f"these cues are {fault}: {', '.join(compress(names, applies))}")


def _cost(text: str, place: int) -> int:
    costs = (cost for pattern, cost in _BREAK_COSTS if pattern.match(text, 0, place))
    return next(costs, _COST_WITHOUT_SPACE)
