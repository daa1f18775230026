"""Wrappers around parts of fairseq that crash."""

from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.data.video_dataset import select_sentences

# exp() of a float32 much below this is zero.
_FAINT = -60.0


def give_mbart_its_options(initialize: Any, task: Any, args: Any, *dictionaries: Any) -> None:
    initialize(task, args, *dictionaries)
    task.args = args


def leave_bart_unchanged(set_beam_size: Any, model: Any, beam: int) -> None:
    """Without this call, BART is searched like any other Transformer."""


def double_a_copy(_double: Any, sample: dict[str, Any]) -> dict[str, Any]:
    """R-Drop's batch, with each sentence twice, and with its video."""
    inputs = sample.get("net_input", sample)
    count = next(len(value) for value in inputs.values() if isinstance(value, Tensor))
    doubled = select_sentences(inputs, [*range(count)] * 2)
    return sample | {"net_input": doubled} if "net_input" in sample else doubled


def sample_faint_tokens(step: Any, search: Any, index: int, lprobs: Tensor, *args: Any) -> Any:
    """Raise a row in which every token that is allowed is faint, and lower its score again."""
    peaks = lprobs.amax(dim=-1)
    shifts = torch.where((peaks < _FAINT) & peaks.isfinite(), peaks, 0)
    scores, tokens, beams = step(search, index, lprobs - shifts[..., None], *args)
    return scores + shifts.gather(1, beams), tokens, beams
