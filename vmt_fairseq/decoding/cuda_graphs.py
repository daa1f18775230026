"""Replaying a step's kernels, since starting them one by one takes longer than running them."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class _Recorder(threading.local):
    """A thread's graphs share a pool of memory, which lasts while one of them does."""

    def __init__(self) -> None:
        self._latest: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}

    def record(
        self, compute: Callable[..., Tensor], inputs: Sequence[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        # `torch.cuda.graph` would also wait for the device and empty the allocator's cache.
        device, graph = inputs[0].device, torch.cuda.CUDAGraph()
        stream, latest = self._latest.get(device) or (torch.cuda.Stream(device), None)
        pool = latest.pool() if latest else None
        with torch.cuda.stream(stream):
            # This makes tensors that torch keeps for all graphs, also those outside the mode.
            with torch.inference_mode(False):
                # The loader's and NCCL's threads go on calling CUDA.
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = compute(*inputs)
            finally:
                graph.capture_end()
        self._latest[device] = stream, graph
        return graph, output


_recorder = _Recorder()


class ReplayedStep:
    """Runs `compute(*inputs)`, from a CUDA graph for as long as the inputs keep their shapes.

    All else that `compute` reads must stay in the same memory for that long. A result holds
    only until the next call of any `ReplayedStep`.
    """

    def __init__(self) -> None:
        self._shapes: list[torch.Size] = []
        self._recorded: tuple[list[Tensor], torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        shapes = [each.shape for each in inputs]
        if shapes != self._shapes or not inputs[0].is_cuda:
            # A first run loads the kernels, and these shapes may never come again.
            self._shapes, self._recorded = shapes, None
            return compute(*inputs)
        if self._recorded is None:
            slots = [each.clone() for each in inputs]
            self._recorded = slots, *_recorder.record(compute, slots)
        slots, graph, output = self._recorded
        for slot, value in zip(slots, inputs, strict=True):
            slot.copy_(value)
        graph.replay()
        return output
