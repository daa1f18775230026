"""A checksum of a model's weights."""

import hashlib
from collections.abc import Iterable

import numpy as np
from torch import Tensor


def fingerprint(weights: Iterable[Tensor]) -> str:
    """A checksum that ignores the weights' names, shapes and order.

    Library versions rename, split and fuse weights, and the same model must keep its checksum.
    """
    sums = np.zeros(2, np.uint64)
    for weight in weights:
        bits = weight.detach().cpu().float().flatten().numpy().view(np.uint32).astype(np.uint64)
        sums += np.array([bits.sum(), bits @ bits], np.uint64)
    return hashlib.sha256(str(sums.tolist()).encode()).hexdigest()[:16]
