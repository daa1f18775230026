"""Sentence pairs from one film's subtitles in two languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vmt_fairseq.subtitles.alignment import FRAGMENTS, SENTENCES, Pair, match_spans
from vmt_fairseq.subtitles.cues import Cue
from vmt_fairseq.subtitles.layout import width
from vmt_fairseq.subtitles.markup import StyledText
from vmt_fairseq.subtitles.passages import pair_passages
from vmt_fairseq.subtitles.timing import Span, Stretch
from vmt_fairseq.subtitles.transcript import Sentence, Transcript

#: A file is bilingual if this share of its cues has the other file's words above or below its own.
_MIN_SHARE_BILINGUAL = 0.3
_SAMPLE_SIZE = 100
_WORD = re.compile(r"\w+")
#: A shorter text, such as a name, may well stand in its own translation.
_MIN_WIDTH_OF_COPY = 16
#: Two files without punctuation pair cue by cue if this share of the shorter one's cues
#: each match a single cue.
_MIN_SHARE_SAME_CUTS = 0.9
#: If the pairs hold less than this share of the shorter file, they may well be chance.
MIN_SHARE_PAIRED = 0.5


@dataclass(frozen=True)
class Pairing:
    #: Each side has its own file's times.
    pairs: list[Pair]
    #: The share of the text that the pairs hold, in the file where that is greater.
    share: float
    #: How the target's times follow from the source's.
    stretches: list[Stretch]
    #: The sides, 0 and 1, whose cues repeated the other's words.
    bilingual_sides: list[int]


def pair_cues(source: Sequence[Cue], target: Sequence[Cue], langs: tuple[str, str]) -> Pairing:
    """Sounds are left out, since few files describe them in both languages."""
    own = _own_lines(source, target), _own_lines(target, source)
    bilingual = [side for side, cues in enumerate(own) if cues is not None]
    transcripts = [
        Transcript(whole if cues is None else cues, lang)
        for whole, cues, lang in zip((source, target), own, langs, strict=True)
    ]
    sides = [
        [_span(each) for each in transcript.sentences if not each.pieces[0].speech.is_sound]
        for transcript in transcripts
    ]
    if _is_copied(sides[0], sides[1]) or _is_copied(sides[1], sides[0]):
        return Pairing([], 0.0, [], bilingual)

    def pairing(pairs: Sequence[Pair], stretches: list[Stretch]) -> Pairing:
        kept = [pair for pair in pairs if not _repeats(*pair) and not _repeats(*pair[::-1])]
        shares = (
            _length([pair[side] for pair in kept]) / max(_length(spans), 1)
            for side, spans in enumerate(sides)
        )
        return Pairing(kept, max(shares), stretches, bilingual)

    has_stops = [transcript.is_punctuated for transcript in transcripts]
    limits = SENTENCES if all(has_stops) else FRAGMENTS
    by_sentence = pairing(*match_spans(sides[0], sides[1], limits))
    if any(has_stops):
        is_trusted = all(has_stops) or by_sentence.share >= MIN_SHARE_PAIRED
    else:
        is_trusted = _has_same_cuts(by_sentence.pairs, sides)
    return by_sentence if is_trusted else pairing(*pair_passages(sides[0], sides[1]))


def _has_same_cuts(pairs: Sequence[Pair], sides: Sequence[Sequence[Span]]) -> bool:
    source, target = map(set, sides)
    one_to_one = sum(left in source and right in target for left, right in pairs)
    return one_to_one >= _MIN_SHARE_SAME_CUTS * min(len(source), len(target))


def _span(sentence: Sentence) -> Span:
    return Span(sentence.start_ms, sentence.end_ms, sentence.text + sentence.pieces[-1].trailing)


def _length(spans: Sequence[Span]) -> int:
    return sum(len(span.text) - span.text.count(" ") for span in spans)


def _words(text: str) -> str:
    """The lower-cased words, with a space on each side, so that `in` finds only whole words."""
    return " ".join(["", *_WORD.findall(text.lower()), ""])


def _own_lines(cues: Sequence[Cue], others: Sequence[Cue]) -> list[Cue] | None:
    """A bilingual file's cues without the lines that the other file has. None for another file."""
    other_text = _words(" ".join(cue.content.text for cue in others))
    sample = [cue.content.lines for cue in cues[:: 1 + len(cues) // _SAMPLE_SIZE]]
    mixed = sum(len({_words(line.text) in other_text for line in each}) == 2 for each in sample)
    if not mixed or mixed < _MIN_SHARE_BILINGUAL * len(sample):
        return None
    own = (
        [line for line in cue.content.lines if _words(line.text) not in other_text] for cue in cues
    )
    return [
        replace(cue, content=StyledText.join(each, "\n"))
        for cue, each in zip(cues, own, strict=True)
    ]


def _is_copied(spans: Sequence[Span], others: Sequence[Span]) -> bool:
    """Whether many of the texts stand in the other file too, alone or beside a translation."""
    sample = spans[:: 1 + len(spans) // _SAMPLE_SIZE]
    text = _words(" ".join(each.text for each in others))
    return sum(_holds_copy(text, span.text) for span in sample) > _MIN_SHARE_BILINGUAL * len(sample)


def _repeats(span: Span, other: Span) -> bool:
    """Whether a span has all the words of the other, as an untranslated or bilingual cue does."""
    return _holds_copy(_words(span.text), other.text)


def _holds_copy(words: str, text: str) -> bool:
    copy = _words(text).strip()
    return width(copy) >= _MIN_WIDTH_OF_COPY and copy in words
