"""Settings that make a whole process faster on a CPU.

Commands apply them. The Python API does not, because they would also affect the caller's code.

They depend on the kind of machine and never on a timing, so that a resumed run computes exactly
what an uninterrupted one would.
"""

import ctypes
import os
import platform
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from vmt_fairseq.errors import InputError

# The names are those of glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# oneDNN compiles a kernel for each new shape, which costs more than it saves on matrix products
# that are smaller or narrower than this.
_MIN_MULTIPLICATIONS, _MIN_SIDE = 2**26, 256
#: A user can set this to `onednn` or `default`, in place of the automatic choice of library.
_ENVIRONMENT_VARIABLE = "VMT_MATRIX_PRODUCTS"


@cache
def tune_for_cpu() -> object:
    """Apply the settings, once. The cache holds the result, without which torch would undo them."""
    _keep_freed_memory()
    return _use_onednn() if onednn_is_faster() else None


def _keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, which zeroes it again on each reuse."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def onednn_is_faster() -> bool:
    """True on AMD's processors with AVX-512, which oneDNN uses but torch's MKL does not."""
    if choice := os.environ.get(_ENVIRONMENT_VARIABLE):
        if choice not in ("onednn", "default"):
            raise InputError(f"{_ENVIRONMENT_VARIABLE} takes onednn or default, not {choice!r}.")
        return choice == "onednn"
    backends, info = torch.backends, Path("/proc/cpuinfo")
    return (
        backends.mkl.is_available()
        and backends.mkldnn.is_available()
        and backends.cpu.get_cpu_capability() == "AVX512"
        and info.exists()
        and "AuthenticAMD" in info.read_text()
    )


def _use_onednn() -> torch.library.Library:
    """Send large products to oneDNN. Linear layers and their gradients all use `mm` or `addmm`."""
    # By default oneDNN and torch each cache a thousand kernels, which fragment the heap and double
    # its size. Both read these limits on first use.
    for limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(limit, "16")
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl("mm", _mm, "CPU")
        library.impl("addmm", _addmm, "CPU")
    return library


def _is_large(left: Tensor, right: Tensor) -> bool:
    fits = left.dtype == right.dtype == torch.float32 and left.dim() == right.dim() == 2
    wide = fits and min(*left.shape, right.size(1)) >= _MIN_SIDE
    return wide and left.numel() * right.size(1) >= _MIN_MULTIPLICATIONS


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    weight = right.T if right.is_contiguous() or right.T.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")


def _mm(left: Tensor, right: Tensor) -> Tensor:
    if not _is_large(left, right):
        return torch.mm(left, right, out=left.new_empty(0))
    if left.T.is_contiguous():
        # This is a weight's gradient, and the general product would first transpose `left`.
        gradient, inputs = left.T.to_mkldnn(), right.to_mkldnn()
        return torch.mkldnn_linear_backward_weights(gradient, inputs, left.new_empty(0), False)[0]
    return _product(left, right)


def _addmm(
    bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    if _is_large(left, right) and bias.shape == right.shape[1:] and beta == alpha == 1:
        return _product(left, right, bias.contiguous())
    return torch.addmm(bias, left, right, beta=beta, alpha=alpha, out=left.new_empty(0))
