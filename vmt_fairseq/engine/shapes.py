"""Padding tensors to sizes that repeat, since a CUDA graph serves one shape only."""

import torch.nn.functional as F
from torch import Tensor

#: Attention's keys are padded to a multiple of this. A CPU's softmax is ten times slower on shorter
#: rows, and a GPU's fused kernel would first copy a mask of any other stride.
ALIGNMENT = 16
#: Logits are padded with -inf to a multiple of this, so that a token can be chosen block by block.
BLOCK = 64


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned(length: int) -> int:
    return round_up(length, ALIGNMENT)


def bucket(size: int, least_step: int = 1) -> int:
    """Round up to one of ..., 16, 20, 24, 28, 32, 40, 48, ..., which adds less than a quarter."""
    step = 2 ** max(size.bit_length() - 3, 0)
    return round_up(size, max(step, least_step))


def length_bucket(length: int) -> int:
    return bucket(length, least_step=4)


def padded_to(tensor: Tensor, *sizes: int, value: float = 0) -> Tensor:
    """`tensor` with its leading dimensions padded to `sizes`, at their ends."""
    missing = [size - given for size, given in zip(sizes, tensor.shape, strict=False)]
    if not any(missing):
        return tensor
    missing += [0] * (tensor.dim() - len(missing))
    return F.pad(tensor, [side for count in reversed(missing) for side in (0, count)], value=value)
