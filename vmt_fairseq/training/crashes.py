"""Wrappers, for the table in `patches`, around parts of fairseq that crash."""

from typing import Any

import torch
from torch import Tensor

# exp() of a float32 much below this is zero.
_FAINT = -60.0


def give_mbart_its_options(initialize: Any, task: Any, args: Any, *dictionaries: Any) -> None:
    initialize(task, args, *dictionaries)
    task.args = args


def leave_bart_unchanged(set_beam_size: Any, model: Any, beam: int) -> None:
    """Without this call, BART is searched like any other Transformer."""


def sample_faint_tokens(step: Any, search: Any, index: int, lprobs: Tensor, *args: Any) -> Any:
    """Raise a row in which every token that is allowed is faint, and lower its score again."""
    peaks = lprobs.amax(dim=-1)
    shifts = torch.where((peaks < _FAINT) & peaks.isfinite(), peaks, 0)
    scores, tokens, beams = step(search, index, lprobs - shifts[..., None], *args)
    return scores + shifts.gather(1, beams), tokens, beams
