from vmt_fairseq.subtitles.cues import Cue
from vmt_fairseq.subtitles.markup import parse_markup


def cue(start_ms, end_ms, markup):
    content, overrides = parse_markup(markup)
    return Cue(start_ms, end_ms, content, overrides=overrides)


def cues_of(*markups):
    """Cues of two seconds that follow each other at once. None is a pause of three seconds."""
    cues, now = [], 0
    for markup in markups:
        cues += [] if markup is None else [cue(now, now + 2000, markup)]
        now += 3000 if markup is None else 2000
    return cues
