"""Random choices that a criterion makes for a whole batch."""

from typing import Any

import numpy as np
import torch


def generator_for(sample: dict[str, Any]) -> np.random.Generator:
    """A random generator that differs from update to update, and from rank to rank.

    The trainer seeds torch at each update, but alike on all ranks, so the batch's ids are added.
    """
    return np.random.default_rng([int(torch.randint(2**31, ())), int(sample["id"].min())])
