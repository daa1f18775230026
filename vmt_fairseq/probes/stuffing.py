"""Whether a matcher can be gamed: does it prefer a caption to copies that repeat its words?"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.languages import has_unspaced_script
from vmt_fairseq.matching.captions import Captions
from vmt_fairseq.matching.matcher import BATCH, Matcher

_PARTS, _TIMES = 4, 3


@dataclass(frozen=True)
class StuffingResult:
    lang: str
    captions: int
    #: The percentage of captions that have a higher cosine than each of their stuffed copies.
    preferred: float
    #: The mean cosine of the best copy, less that of the caption. Above zero, stuffing pays.
    gain: float


def stuffed_copies(caption: str, *, unspaced: bool) -> list[str]:
    """For each quarter of the caption, a copy in which that quarter stands three times."""
    words, space = (list(caption), "") if unspaced else (caption.split(), " ")
    cuts = sorted({len(words) * part // _PARTS for part in range(_PARTS + 1)})
    return [
        space.join(words[:start] + words[start:end] * _TIMES + words[end:])
        for start, end in pairwise(cuts)
    ]


def probe_stuffing(matcher: Matcher, captions: Captions, store: FeatureStore) -> StuffingResult:
    """The best copy counts, since a translator in training finds the words that pay. Ties fail."""
    unspaced = has_unspaced_script(captions.texts)
    gains = []
    # A part at a time, so that the features of a whole split are never in memory.
    starts = range(0, len(captions.texts), BATCH)
    for start in tqdm(starts, "stuffing captions", unit=" batches", delay=3, leave=False):
        part = slice(start, start + BATCH)
        groups = [[text, *stuffed_copies(text, unspaced=unspaced)] for text in captions.texts[part]]
        videos = [store[video] for video in captions.videos[part]]
        cosines = matcher.group_similarity(
            groups, videos, lang=captions.lang, tokenized=captions.form
        )
        gains += [max(copies) - whole for whole, *copies in cosines]
    preferred = 100 * float(np.mean(np.less(gains, 0)))
    return StuffingResult(captions.lang, len(gains), preferred, float(np.mean(gains)))
