"""Whether a matcher prefers a sentence's own video to others.

With unrelated features of the right width, its cosines are noise and nothing else would tell.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.special import rel_entr

from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.dual_encoder import Tokenized
from vmt_fairseq.matching.matcher import Matcher

logger = logging.getLogger(__name__)

#: From a row's number to its sentence and its video, if it has one.
Example = Callable[[int], tuple[str, np.ndarray | None]]

#: A matcher that works shows it on the first sample. Only a doubtful one pays for the second.
SAMPLE_SIZES = (32, 256)
#: The search for sentences and videos that differ ends after this many rows.
_MOST_ROWS = 5000
#: A matcher that works prefers the sentence's own video in at least this share of comparisons.
_WORKING = 0.8
#: Either verdict below is wrong at most about once in a thousand times.
_ERROR, _ERROR_IN_DEVIATIONS = 1e-3, 3.1


def own_video_share(cosines: np.ndarray) -> float:
    """How often the diagonal of (sentences, videos) beats the rest of its row. A tie is half."""
    count = len(cosines)
    signs = np.sign(cosines.diagonal()[:, None] - cosines)
    return float(0.5 + signs.sum() / (2 * count * (count - 1)))


def beats_chance(share: float, count: int) -> bool:
    """Among unrelated videos, the rank of each sentence's own one is uniform."""
    variance = (count + 1) / (12 * (count - 1)) / count
    return share > 0.5 + _ERROR_IN_DEVIATIONS * variance**0.5


def rules_out_working(share: float, count: int) -> bool:
    """By Hoeffding's bound for a mean of values from 0 to 1. A few sentences never suffice."""
    divergence = rel_entr(share, _WORKING) + rel_entr(1 - share, 1 - _WORKING)
    return share < _WORKING and np.exp(-count * divergence) < _ERROR


def check_preference(
    matcher: Matcher,
    example: Example,
    rows: int,
    *,
    lang: str | None,
    tokenized: Tokenized,
) -> bool:
    """Refuse videos on which the matcher is at chance, if the sentences suffice to show that.

    `example` is asked for only a sample of the `rows`. Returns whether there was any to compare.
    """
    pairs = _distinct_pairs(example, rows)
    sample: list[tuple[str, np.ndarray]] = []
    for size in SAMPLE_SIZES:
        sample += islice(pairs, size - len(sample))
        if (count := len(sample)) < 2:
            return False
        sentences = matcher.embed_texts(
            [text for text, _ in sample], lang=lang, tokenized=tokenized
        )
        seen = matcher.embed_videos(video for _, video in sample)
        share = own_video_share(sentences.cpu().numpy() @ seen.cpu().numpy().T)
        if beats_chance(share, count):
            break
    finding = (
        f"prefers a sentence's own video to another in {share:.0%} of comparisons "
        f"({count} sentences; chance is 50%)"
    )
    if not beats_chance(share, count) and rules_out_working(share, count):
        raise InputError(
            f"the matcher {matcher.name} {finding}, so its cosines are noise. Check that the "
            "features are of the kind that it knows, that the ids name the right videos, and that "
            "it is trained. For a control with wrong videos, pass --skip-matcher-check, or "
            "check_matcher=False in Python."
        )
    logger.info(f"the matcher {finding}")
    return True


def _distinct_pairs(example: Example, rows: int) -> Iterator[tuple[str, np.ndarray]]:
    """In a fixed random order. A repeated sentence or video would be no new evidence."""
    order = np.random.default_rng(0).choice(rows, min(rows, _MOST_ROWS), replace=False)
    known_texts, known_videos = set(), set()
    for text, video in map(example, order.tolist()):
        if video is None or not text.strip() or text in known_texts:
            continue
        if (content := hash(np.asarray(video).tobytes())) not in known_videos:
            known_texts.add(text)
            known_videos.add(content)
            yield text, video
