"""Wrappers around parts of fairseq that crash."""

from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.data.video_dataset import select_sentences

# A log-probability much below this becomes zero when fairseq's sampling takes its exp() in float32.
_MIN_LOG_PROB = -60.0


def give_mbart_its_options(initialize: Any, task: Any, args: Any, *dictionaries: Any) -> None:
    initialize(task, args, *dictionaries)
    task.args = args


def leave_bart_unchanged(set_beam_size: Any, model: Any, beam: int) -> None:
    """Skip BART's `set_beam_size`. BART is then searched like any other Transformer."""


def duplicate_without_mutating(_double: Any, sample: dict[str, Any]) -> dict[str, Any]:
    """A copy of the batch with each sentence and its video twice, for R-Drop."""
    inputs = sample.get("net_input", sample)
    count = next(len(value) for value in inputs.values() if isinstance(value, Tensor))
    doubled = select_sentences(inputs, [*range(count)] * 2)
    return sample | {"net_input": doubled} if "net_input" in sample else doubled


def sample_without_underflow(step: Any, search: Any, index: int, lprobs: Tensor, *args: Any) -> Any:
    """Keep sampling from crashing on a row whose probabilities would all round to zero.

    Such a row's log-probabilities are shifted up before the draw, and its scores back down after
    it.
    """
    maxima = lprobs.amax(dim=-1)
    shifts = torch.where((maxima < _MIN_LOG_PROB) & maxima.isfinite(), maxima, 0)
    scores, tokens, beams = step(search, index, lprobs - shifts[..., None], *args)
    return scores + shifts.gather(1, beams), tokens, beams
