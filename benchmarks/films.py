"""Subtitles made from plain sentences, so that the right result is known.

Nothing here uses the package, whose output these films check.
"""

import random
import re
import textwrap
from dataclasses import dataclass, replace

CHARACTERS_A_SECOND = 13
LINE_WIDTH = 42


@dataclass(frozen=True)
class Cue:
    start: int
    end: int
    text: str
    #: The indices of the sentences that it holds a part of.
    sentences: tuple[int, ...] = ()


def speech_times(lines, seed, *, dense=False):
    """When each line is said, in milliseconds. Dense dialogue has no pauses."""
    choose, now, times = random.Random(seed), 5000, []
    for line in lines:
        length = round(1000 * len(line) / CHARACTERS_A_SECOND * choose.uniform(0.8, 1.2))
        times.append((now, now + length))
        now += length + (choose.randint(0, 100) if dense else choose.choice((80, 300, 900, 4000)))
    return times


def cut_into_cues(lines, times, seed, *, styled=True):
    """Sentences run over cues and share them. An empty line is left out of the film."""
    choose, cues = random.Random(seed), []
    for index, (line, (start, end)) in enumerate(zip(lines, times, strict=True)):
        if not line:
            continue
        own = _cues_of_sentence(line, start, end, index, choose)
        last = cues[-1] if cues else None
        can_share = last and len(last.sentences) == 1 and start - last.end < 1000
        if can_share and _is_plain(last.text) and max(len(last.text), len(own[0].text)) <= 40:
            is_dialogue = len(own) == 1 and choose.random() < 0.7
            text = f"{last.text} {own[0].text}"
            text = f"- {last.text}\n- {own[0].text}" if is_dialogue else _wrap(text)
            # The first speaker's dash marks a new sentence only where the cue starts with one.
            if not is_dialogue or len(cues) < 2 or cues[-2].sentences[-1:] != last.sentences:
                cues[-1:] = [Cue(last.start, own[0].end, text, (*last.sentences, index))]
                cues += (replace(cue, text=_wrap(cue.text)) for cue in own[1:])
                continue
        if styled and last and start - last.end > 3000 and choose.random() < 0.2:
            cues.append(Cue(last.end + 500, start - 500, choose.choice(("♪", "♪ ♪", "..."))))
        cues += _styled(own, choose) if styled else (replace(c, text=_wrap(c.text)) for c in own)
    return cues


def _cues_of_sentence(line, start, end, index, choose):
    words = line.split()
    count = min(max(-(-len(line) // 70), choose.choice((1, 1, 2))), max(len(words) // 2, 1))
    cuts = [round(len(words) * (n + choose.uniform(-0.2, 0.2)) / count) for n in range(1, count)]
    parts = [" ".join(words[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    pace, done, cues = (end - start) / sum(map(len, parts)), 0, []
    for part in parts:
        first, done = done, done + len(part)
        cues.append(Cue(start + round(pace * first), start + round(pace * done), part, (index,)))
    return cues


def _styled(cues, choose):
    """One style for all the cues of a sentence."""
    texts = [_wrap(cue.text) for cue in cues]
    style = choose.choices(("plain", "italic", "word", "song", "top", "label"), (12, 2, 1, 1, 1, 1))
    if style == ["word"]:
        texts[0] = re.sub(r"\b\w{5,}\b", r"<i>\g<0></i>", texts[0], count=1)
    elif style == ["label"]:
        texts[0] = _wrap(f"{choose.choice(('JOHN', 'DR. LEE', 'MAN 2'))}: {cues[0].text}")
    elif style == ["song"]:
        texts[0] = f"♪ {texts[0]}"
        texts[-1] = f"{texts[-1]} ♪"
    elif style != ["plain"]:
        texts = [f"<i>{text}</i>" if style == ["italic"] else r"{\an8}" + text for text in texts]
    return [replace(cue, text=text) for cue, text in zip(cues, texts, strict=True)]


def _is_plain(text):
    return not re.search("[<{♪:\n]", text)


def _wrap(text):
    width = len(text) if len(text) <= LINE_WIDTH else len(text) // 2 + 8
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)


def retimed(cues, change):
    return [
        replace(cue, start=round(change(cue.start)), end=round(change(cue.end))) for cue in cues
    ]


def with_jitter(cues, seed, spread_ms=150):
    """Another subtitler's times: each is off by a normal error, and no cues overlap."""
    choose, moved = random.Random(seed), []
    for cue in cues:
        start = max(round(choose.gauss(cue.start, spread_ms)), moved[-1].end if moved else 0)
        end = max(round(choose.gauss(cue.end, spread_ms)), start + 100)
        moved.append(replace(cue, start=start, end=end))
    return moved


def srt(cues):
    def clock(ms):
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"

    numbered = enumerate(cues, 1)
    return "".join(f"{n}\n{clock(c.start)} --> {clock(c.end)}\n{c.text}\n\n" for n, c in numbered)


def read_srt(text):
    cues = []
    for block in text.strip().split("\n\n"):
        _, timing, *lines = block.split("\n")
        fields = [int(field) for field in re.findall(r"\d+", timing)]
        start, end = (
            ((h * 60 + m) * 60 + s) * 1000 + ms for h, m, s, ms in (fields[:4], fields[4:])
        )
        cues.append(Cue(start, end, "\n".join(lines)))
    return cues


_MARKS = re.compile(r"</?i>|\{\\an8\}|♪|^- |^(?:JOHN|DR\. LEE|MAN 2):|^\.\.\.$", re.MULTILINE)


def form(cue):
    """What a translation must keep: the times, the marks in order, and whether there are words."""
    return cue.start, cue.end, _MARKS.findall(cue.text), bool(words(cue))


def words(cue):
    return " ".join(_MARKS.sub("", cue.text).split())


def blocks(cues):
    """The shortest runs of cues that hold whole sentences, as indices of cues and of sentences."""
    found = []
    for number, cue in enumerate(cues):
        if not cue.sentences:
            continue
        if not found or cue.sentences[0] not in found[-1][1]:
            found.append(([], []))
        found[-1][0].append(number)
        found[-1][1].extend(index for index in cue.sentences if index not in found[-1][1])
    return found
