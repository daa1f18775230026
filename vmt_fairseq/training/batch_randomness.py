"""Random choices that a criterion makes for a whole batch."""

from typing import Any

import numpy as np
import torch


def generator_for(sample: dict[str, Any]) -> np.random.Generator:
    """The trainer seeds torch at each update, alike on all ranks; the batch tells them apart."""
    return np.random.default_rng([int(torch.randint(2**31, ())), int(sample["id"].min())])
