"""The sentences that a file's cues hold, each with its time and its places in the cues."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import regex

from vmt_fairseq.data.text.languages import join_parts
from vmt_fairseq.data.text.sentences import sentence_starts
from vmt_fairseq.subtitles.cues import Cue
from vmt_fairseq.subtitles.markup import StyledText
from vmt_fairseq.subtitles.speech import Speech, find_speech, without_rolling_repeats

#: No sentence goes on after a longer pause.
MAX_PAUSE_MS = 2000
#: Cues that are shown together for longer belong to different speakers.
_MAX_OVERLAP_MS = 500
#: That does not hold if this share of the cues overlap, as in automatic captions saved as SRT.
_MIN_SHARE_OVERLAPPING = 2 / 3
#: Cues are not joined into a longer sentence, of which a model would translate only the start.
MAX_SENTENCE_LENGTH = 250
#: A file uses full stops, or capitals, if this share of its speech has one, or starts with one.
_MIN_SHARE_WITH_STOP, _MIN_SHARE_WITH_CAPITAL = 1 / 5, 1 / 3
_FULL_STOP = regex.compile(r"[\p{STerm}--[?!？！؟]](?!\d)", regex.V1)
_INNER_WORD = re.compile(r"(?<=[\w,]\s)\w+")
_CLAUSE_END = regex.compile(r"\p{Term}\W*$")
#: A word that is broken over two lines, unlike `Ein-` before `und Ausgang`.
_BREAK_AFTER_HYPHEN = regex.compile(r"\n(?<=\p{L}-\n)(?!(?:and|or|und|oder)\b)")


@dataclass(frozen=True)
class Piece:
    """As much of a sentence as stands in one cue."""

    speech: Speech
    content: StyledText
    #: A cue's time is divided among its pieces in proportion to their lengths.
    start_ms: int
    end_ms: int
    #: The dots or the dash with which it breaks off.
    trailing: str

    @cached_property
    def text(self) -> str:
        text = self.content.text
        return join_parts(_BREAK_AFTER_HYPHEN.sub("", text).split("\n")) if "\n" in text else text


@dataclass(frozen=True)
class Sentence:
    pieces: tuple[Piece, ...]

    @cached_property
    def text(self) -> str:
        return join_parts([piece.text for piece in self.pieces])

    @property
    def start_ms(self) -> int:
        return self.pieces[0].start_ms

    @property
    def end_ms(self) -> int:
        return max(piece.end_ms for piece in self.pieces)


class Transcript:
    """The `sentences` of some cues. With `keep_cues`, each speaker's part of a cue is one."""

    def __init__(self, cues: Sequence[Cue], lang: str, *, keep_cues: bool = False) -> None:
        self.cues, self._lang = without_rolling_repeats(cues), lang
        speech = find_speech(self.cues)
        self._turns = Counter(each.cue for each in speech if "dash" in each.marks)
        spoken = [self._content(each).text for each in speech if not each.is_sound]
        stops = sum(_FULL_STOP.search(text) is not None for text in spoken)
        capitals = sum(_first_letter(text).isupper() for text in spoken)
        #: Automatic captions, and most Chinese subtitles, do not mark where a sentence ends.
        self.is_punctuated = stops >= _MIN_SHARE_WITH_STOP * len(spoken)
        self._has_capitals = capitals >= _MIN_SHARE_WITH_CAPITAL * len(spoken)
        self._inner_words = Counter(word for text in spoken for word in _INNER_WORD.findall(text))

        overlaps = [old.end_ms - new.start_ms > _MAX_OVERLAP_MS for old, new in pairwise(self.cues)]
        self._cues_overlap = sum(overlaps) > max(_MIN_SHARE_OVERLAPPING * len(overlaps), 2)

        runs: list[list[Piece]] = []
        spoken_run: list[Piece] = []
        for piece in self._pieces(speech, cut=not keep_cues):
            if piece.speech.is_sound:
                runs.append([piece])
                # A sentence goes on after a sound only if it is still the same speaker's.
                spoken_run = [] if piece.speech.marks & {"speaker", "dash"} else spoken_run
            elif spoken_run and not keep_cues and self._goes_on(spoken_run[-1], piece):
                spoken_run.append(piece)
            else:
                runs.append(spoken_run := [piece])
        #: In the order in which they begin.
        self.sentences = [sentence for run in runs for sentence in _short_enough(run)]

    def _content(self, speech: Speech) -> StyledText:
        return self.cues[speech.cue].content[speech.start : speech.end]

    def _pieces(self, speech: Sequence[Speech], *, cut: bool) -> Iterator[Piece]:
        lengths: Counter[int] = Counter()
        for each in speech:
            lengths[each.cue] += each.end - each.start
        done: Counter[int] = Counter()
        for each in speech:
            cue, content = self.cues[each.cue], self._content(each)
            text = content.text.replace("\n", " ")
            pace = (cue.end_ms - cue.start_ms) / lengths[each.cue]
            first_ms = cue.start_ms + round(pace * done[each.cue])
            starts = sentence_starts(text, self._lang) if cut else []
            for start, end in pairwise([0, *starts, len(text)]):
                start_ms, end_ms = (first_ms + round(pace * at) for at in (start, end))
                trailing = each.after if end == len(text) else ""
                words = content[start : len(text[:end].rstrip())]
                yield Piece(each, words, start_ms, end_ms, trailing)
            done[each.cue] += len(text)

    def _goes_on(self, last: Piece, piece: Piece) -> bool:
        """Whether `piece` continues the sentence of the piece before it."""
        speech = piece.speech
        old, new = self.cues[last.speech.cue], self.cues[speech.cue]
        if last.speech.cue == speech.cue:
            if last.speech is speech or speech.marks != {"sound"}:
                return False
        elif (
            new.start_ms - old.end_ms > MAX_PAUSE_MS
            or (old.end_ms - new.start_ms > _MAX_OVERLAP_MS and not self._cues_overlap)
            or "speaker" in speech.marks
            # Where two speakers share a cue, the first has a dash even in the middle of a sentence.
            or ("dash" in speech.marks and self._turns[speech.cue] < 2)
        ):
            return False
        if last.content.speaker != piece.content.speaker:
            return False
        before, after = last.text, piece.text
        starts = sentence_starts(f"{before} {after}", self._lang)
        if any(start in (len(before), len(before) + 1) for start in starts):
            return False
        if self._has_capitals and _first_letter(after).islower():
            return True
        if "sound" in speech.marks:
            return False
        if last.trailing or speech.before:
            return bool(speech.before) and "dash" not in speech.marks
        # Signs and lines of a song end without a stop, and subtitlers forget one now and then.
        is_sign = before.isupper() != after.isupper() and _is_like_a_sign(before, after)
        if is_sign or old.is_at_top != new.is_at_top or speech.marks:
            return False
        if not self.is_punctuated:
            return before.endswith((",", "，", "、"))
        return bool(_CLAUSE_END.search(before)) or not self._starts_like_a_sentence(after)

    def _starts_like_a_sentence(self, text: str) -> bool:
        """Whether the file mostly has its first word in lower case, which a name would not be."""
        word = next(iter(re.findall(r"\w+", text)), "")
        return self._inner_words[word.lower()] > self._inner_words[word]


def _is_like_a_sign(*texts: str) -> bool:
    """Whether one of the texts is in capitals and has no punctuation at its end, unlike `FBI.`"""
    return any(text.isupper() and not _CLAUSE_END.search(text) for text in texts)


def _first_letter(text: str) -> str:
    return next(filter(str.isalnum, text), "")


def _short_enough(run: Sequence[Piece]) -> Iterator[Sentence]:
    """A long run is cut in its middle half: after a clause, or else at the longest pause."""
    if len(run) == 1 or len(Sentence(tuple(run)).text) <= MAX_SENTENCE_LENGTH:
        yield Sentence(tuple(run))
        return

    def merit(cut: int) -> tuple[bool, int, int]:
        pause = run[cut].start_ms - run[cut - 1].end_ms
        return bool(_CLAUSE_END.search(run[cut - 1].text)), pause, -abs(2 * cut - len(run))

    margin = max(len(run) // 4, 1)
    cut = max(range(margin, len(run) - margin + 1), key=merit)
    yield from _short_enough(run[:cut])
    yield from _short_enough(run[cut:])
