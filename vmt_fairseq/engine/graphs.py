"""Replaying kernels from CUDA graphs, since starting them one by one takes longer than they run.

A *program* is a function of tensors that returns a `ProgramRun`: its outputs, and later *stages*
that update them in place. The stage of a forward pass is its backward pass, and the stages of a
search are its steps. The function and each stage are recorded as one graph each.

All graphs share one pool of memory. That keeps many graphs cheap, but it means that starting a run
overwrites the outputs and the activations of the run before it.
"""

import gc
import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from vmt_fairseq.engine.logs import log_once

logger = logging.getLogger(__name__)

#: Once this many shapes have graphs, further shapes run eagerly.
MAX_SHAPES = 256
#: Some kernels add in no fixed order, so two runs differ by their rounding.
_TOLERANCE = 0.01


class ProgramRun(NamedTuple):
    outputs: Sequence[Tensor]
    stages: Sequence[Callable[[], None]] = ()


#: A program must not read a tensor's value on the host, and must start the same kernels for all
#: inputs of one shape, because a replay runs none of its Python.
Program = Callable[..., ProgramRun]


class Recording(NamedTuple):
    """The graphs of one program, for inputs of one shape."""

    #: Where the first graph reads its inputs.
    inputs: list[Tensor]
    graphs: list[torch.cuda.CUDAGraph]
    outputs: Sequence[Tensor]


class GraphCache:
    """Records programs and replays them.

    Each new recording is compared with an eager run. If one fails, no graph is used again.
    """

    def __init__(self) -> None:
        #: Hold this from a run's start until its outputs have been read, or another thread's run
        #: could overwrite them.
        self.lock = threading.RLock()
        #: The user's choice, which --no-cuda-graphs turns off.
        self.enabled = True
        #: Set for the rest of the process once a recording has failed.
        self._failed = False
        self._recordings: WeakKeyDictionary[Any, dict[Hashable, Recording]] = WeakKeyDictionary()
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        self._bytes_held, self._runs_started = 0, 0

    def recordings(self) -> list[Recording]:
        return [each for known in self._recordings.values() for each in known.values()]

    def recording(
        self, owner: Any, key: Hashable, program: Program, inputs: Sequence[Any]
    ) -> Recording | None:
        """The graphs of `program(*inputs)`, recorded on first use. None if it must run eagerly.

        The graphs last as long as `owner`. `key` must cover all that the program depends on besides
        its inputs. Any other tensor that it reads must stay at the same address while `owner`
        lives.
        """
        tensors = _tensors(inputs)
        device = tensors[0].device
        if not self.enabled or self._failed or device.type != "cuda":
            return None
        modes = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        key = key, modes, *((each.shape, each.dtype) for each in tensors)
        known = self._recordings.setdefault(owner, {})
        if key not in known and len(self.recordings()) >= MAX_SHAPES:
            log_once(logger, f"{MAX_SHAPES} shapes have CUDA graphs, so further ones run without")
        elif key not in known:
            try:
                with torch.cuda.device(device), torch.inference_mode(False), torch.no_grad():
                    known[key] = self._record(program, inputs, device)
            except RuntimeError as error:
                self._failed = True
                logger.warning(f"going on without CUDA graphs: {str(error).splitlines()[0]}")
            # Outside the `except` block, whose traceback would keep the failed graphs alive.
            if self._failed:
                self._release(device)
                return None
        return known.get(key)

    def start(self, recording: Recording, inputs: Sequence[Any]) -> ProgramRun:
        self._runs_started += 1
        for static_input, value in zip(recording.inputs, _tensors(inputs), strict=True):
            static_input.copy_(value)
        first, *later = recording.graphs
        first.replay()
        stages = [partial(self._replay_stage, self._runs_started, graph) for graph in later]
        return ProgramRun(recording.outputs, stages)

    def _replay_stage(self, run: int, graph: torch.cuda.CUDAGraph) -> None:
        if run != self._runs_started:
            raise RuntimeError(
                "the model ran again between a forward pass and its backward pass, and overwrote "
                "what that needs. Pass --no-cuda-graphs."
            )
        graph.replay()

    def _record(self, program: Program, inputs: Sequence[Any], device: torch.device) -> Recording:
        # The eager run is also the warm-up that CUDA needs before a capture. `fork_rng` gives it
        # and the replay the same random numbers.
        with torch.random.fork_rng([device]):
            expected = [each.clone() for each in _run_stages(run_eagerly(program, inputs))]
        recording = self._capture(program, inputs, device)
        # An output may still hold the eager run's result, which would let a replay that writes
        # nothing pass the check.
        for output in recording.outputs:
            output.zero_()
        with torch.random.fork_rng([device]):
            replayed = _run_stages(self.start(recording, inputs))
        if not all(map(_agree, replayed, expected)):
            raise RuntimeError("a replay gave other results than an eager run")
        if self._bytes_held > available_memory(device) / 2:
            raise RuntimeError("they would hold more than half of the GPU's free memory")
        return recording

    def _capture(self, program: Program, inputs: Sequence[Any], device: torch.device) -> Recording:
        others = [each.graphs[0] for each in self.recordings() if each.inputs[0].device == device]
        if not self.recordings():
            self._bytes_held = 0
        # The allocator cannot give back its cached blocks while a graph is being recorded.
        if torch.cuda.mem_get_info(device)[0] < available_memory(device) / 2:
            torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved(device)
        static_inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        graphs = [torch.cuda.CUDAGraph()]
        pool = others[0].pool() if others else torch.cuda.graph_pool_handle()
        with self._capturing(graphs[0], pool, device):
            run = run_eagerly(program, static_inputs)
        for stage in run.stages:
            graphs.append(torch.cuda.CUDAGraph())
            with self._capturing(graphs[-1], pool, device):
                stage()
        self._bytes_held += max(torch.cuda.memory_reserved(device) - before, 0)
        return Recording(_tensors(static_inputs), graphs, run.outputs)

    @contextmanager
    def _capturing(self, graph: Any, pool: Any, device: torch.device) -> Iterator[None]:
        """Like `torch.cuda.graph`, but without emptying the allocator's cache for every graph."""
        if device not in self._streams:
            self._streams[device] = torch.cuda.Stream(device)
        torch.cuda.synchronize(device)
        # If the garbage collector destroyed another model's graphs now, the capture would fail.
        collecting = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.stream(self._streams[device]):
                # The data loader's and NCCL's threads go on calling CUDA, which the default mode
                # treats as an error.
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    yield
                finally:
                    _end_capture(graph, pool, device)
        finally:
            if collecting:
                gc.enable()
        torch.cuda.synchronize(device)

    def _release(self, device: torch.device) -> None:
        self._recordings.clear()
        # After a failed capture, the random generator stays in capture mode and raises an error
        # when it is used. A fresh copy of its state resets it.
        generator = torch.cuda.default_generators[device.index]
        generator.graphsafe_set_state(generator.clone_state())
        gc.collect()
        torch.cuda.empty_cache()


def _end_capture(graph: Any, pool: Any, device: torch.device) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # Up to torch 2.11 the allocator would stay in capture mode, and then refuse to empty its
        # cache. The function that ends that mode has had two names.
        for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
            with suppress(AttributeError, RuntimeError):
                getattr(torch._C, name)(device.index, pool)
        raise


def run_eagerly(program: Program, inputs: Sequence[Any]) -> ProgramRun:
    """Run a program without a graph. Gradients are off, unless the program turns them on."""
    # A weight that autocast had cast earlier would enter the graph as a constant.
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    torch.clear_autocast_cache()
    try:
        with torch.no_grad():
            return program(*inputs)
    finally:
        torch.set_autocast_cache_enabled(cached)


@contextmanager
def paused() -> Iterator[None]:
    """Run without graphs inside the block. Work that happens once is not worth recording."""
    with GRAPHS.lock:
        enabled, GRAPHS.enabled = GRAPHS.enabled, False
        try:
            yield
        finally:
            GRAPHS.enabled = enabled


def available_memory(device: torch.device) -> int:
    """The GPU's free bytes, and those that this process holds but does not use just now."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def _tensors(inputs: Sequence[Any]) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(inputs) if leaf is not None]


def _run_stages(run: ProgramRun) -> Sequence[Tensor]:
    for stage in run.stages:
        stage()
    return run.outputs


def _agree(replayed: Tensor, expected: Tensor) -> bool:
    one, other = (each.float().nan_to_num(0, 0, 0) for each in (replayed, expected))
    return bool((one - other).norm() <= _TOLERANCE * other.norm())


GRAPHS = GraphCache()
_inherited: list[Recording] = []

# A forked data loader's worker inherits the graphs, and cannot call CUDA to destroy them. This list
# keeps them referenced in the worker, so that it never tries.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _inherited.extend(GRAPHS.recordings()), after_in_parent=_inherited.clear
    )
