"""Letting a matcher choose among a translator's hypotheses."""

import math
from collections.abc import Sequence

import numpy as np

from vmt_fairseq.data.arguments import as_number
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.videos import LineVideos
from vmt_fairseq.matching.dual_encoder import Tokenized
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.matching.preference import check_preference


def reranked(
    beams: Sequence[Sequence[Hypothesis]],
    matcher: Matcher,
    videos: LineVideos,
    *,
    lang: str | None,
    tokenized: Tokenized,
    weight: float | None = None,
    check: bool = True,
) -> list[list[Hypothesis]]:
    """The beams ordered by score + weight · cosine. A line without a video keeps its order.

    The default weight is the matcher's own. `check` refuses videos that it finds unrelated.
    """
    weight = matcher.rerank_weight if weight is None else as_number(weight, "rerank_weight", float)
    if not 0 <= weight < math.inf:
        raise InputError(f"the weight of reranking must be 0 or more, not {weight}.")
    texts = [[hypothesis.text for hypothesis in beam] for beam in beams]

    def best_with_video(line: int) -> tuple[str, np.ndarray | None]:
        return texts[line][0], videos[line]

    if check:
        check_preference(matcher, best_with_video, len(beams), lang=lang, tokenized=tokenized)
    found = matcher.group_similarity(texts, videos, lang=lang, tokenized=tokenized)
    rescored = (
        [
            Hypothesis(hypothesis.text, hypothesis.score + weight * cosine)
            for hypothesis, cosine in zip(beam, np.nan_to_num(cosines).tolist(), strict=True)
        ]
        for beam, cosines in zip(beams, found, strict=True)
    )
    return [sorted(beam, key=lambda hypothesis: -hypothesis.score) for beam in rescored]
