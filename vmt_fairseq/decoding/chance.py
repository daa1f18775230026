"""Whether a model can translate a corpus at all.

A stock checkpoint does not record its dictionaries, so another of the same size loads without
complaint. What gives it away is that the right source no longer makes a target more probable.
"""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fairseq.data import Dictionary

from vmt_fairseq.decoding.batches import Prompt, score_all
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError

Pair = tuple[Sequence[int], Sequence[int]]

#: With fewer pairs than this, the check is skipped.
MIN_PAIRS = 16
_SAMPLE_PAIRS = 32
_MAX_TOKENS = 60
#: Masked words are unknown tokens, and a source with many of them says too little.
_MAX_SHARE_UNKNOWN = 0.2
#: With the right sources, the loss must be lower than with wrong ones by at least this share. For a
#: small Multi30K model it is 70% lower on its own data and 38% lower out of its domain, but at most
#: 13% lower with a dictionary whose order was counted on half of the corpus.
_MIN_SAVING = 0.15


def check_above_chance(
    model: Any,
    dictionary: Dictionary,
    pairs: Sequence[Pair],
    *,
    prompt: Prompt = Prompt(),  # noqa: B008
    name: str,
) -> None:
    """Refuse the checkpoint `name` if its loss is about as low with the wrong sources.

    `model` must be text-only and in evaluation mode. Each of `pairs` holds a source's tokens as the
    model reads them, and the target's tokens that follow the `prompt`. A hundred are plenty.
    """
    by_target = {
        tuple(target): source
        for source, target in pairs
        if 1 < min(len(source), len(target)) <= max(len(source), len(target)) <= _max_length(model)
        and list(source).count(dictionary.unk()) <= _MAX_SHARE_UNKNOWN * len(source)
    }
    distinct = [*{tuple(source): target for target, source in by_target.items()}.items()]
    if len(distinct) < MIN_PAIRS:
        return
    sample = random.Random(0).sample(distinct, min(len(distinct), _SAMPLE_PAIRS))
    # Each target's wrong source has about the same length as the right one, since even a model with
    # the wrong dictionary can use the length.
    sources, targets = zip(*sorted(sample, key=lambda pair: len(pair[0])), strict=True)
    others = sources[1:] + sources[-2:-1]
    means = score_all([model], dictionary, sources + others, targets * 2, Search(), prompt=prompt)
    own, other = -fmean(means[: len(sources)]), -fmean(means[len(sources) :])
    if own > (1 - _MIN_SAVING) * other:
        raise InputError(
            f"{name} scores at chance on this data: its loss on {len(sources)} translations is "
            f"{own:.2f} with their own sources, and {other:.2f} with others. It was probably "
            "trained with other dictionaries or subwords, or in the other direction. Use the data "
            "that it was trained on, or prepare new data with `vmt prepare --like THAT_DATA`. "
            "For a model that has only begun to learn, pass --skip-chance-check."
        )


def _max_length(model: Any) -> int:
    return min(_MAX_TOKENS, model.max_positions()[0], model.max_decoder_positions() - 1)
