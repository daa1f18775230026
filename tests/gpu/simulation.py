"""A CUDA device for the CPU build of torch. `install()` cannot be undone.

Its tensors have CUDA's device and dispatch keys, so autocast, the gradient scaler and every
`is_cuda` branch run as on a GPU, and mixing devices fails as it does there. CPU kernels do the
arithmetic.
"""

import ctypes
import itertools
import weakref
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tests.gpu import shim

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
#: Operators that take tensors from both devices.
_MIXING = {aten.copy_, aten._pack_padded_sequence, aten._pack_padded_sequence_backward}
#: Operators whose indices may be on the host.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class DeviceTensor(Tensor):
    """Its numbers are in `host`, a CPU tensor of the same shape and strides."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        self = cls._make_wrapper_subclass(cls, host.shape, **layout, dtype=host.dtype, device=CUDA)
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, _, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})

    def _set_data(self, other):
        Tensor.data.__set__(self, other)
        self.host = other.host

    data = property(Tensor.data.__get__, _set_data)

    def tolist(self):
        return self.detach().cpu().tolist()

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __repr__(self):
        return f"{self.host} on the simulated GPU"


def _map(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_map(function, each) for each in value])
    return function(value)


def _compute(operator, args, kwargs):
    name = operator.overloadpacket
    if name is aten._has_compatible_shallow_copy_type:
        return all(isinstance(each, DeviceTensor) for each in args)
    # Without autograd, as in inference mode, composite operators arrive whole.
    if operator is aten.gru.data:
        return _gru(*args)
    if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
        return result

    on_device, on_host = {}, []

    def unwrap(value):
        if isinstance(value, DeviceTensor):
            on_device[id(value.host)] = value
            return value.host
        if isinstance(value, Tensor):
            on_host.append(value)
        return CPU if isinstance(value, torch.device) else value

    host_args = _map(unwrap, args)
    host_kwargs = {key: _map(unwrap, value) for key, value in kwargs.items()}
    if on_host:
        _check_mixing(operator, args[0], on_host)
    kernel = partial(_CUDA_ONLY.get(name, operator), *host_args, **host_kwargs)
    result = Graph.run(operator, kernel, partial(_written, operator, host_args, host_kwargs))

    if kwargs.get("device") == CPU or (name is aten.copy_ and not args[0].is_cuda):
        return result
    if name is aten._pack_padded_sequence:
        return DeviceTensor(result[0]), result[1]
    if operator._schema.is_mutable:
        return _map(lambda each: _changed(each, on_device), result)
    # A view of an ordinary tensor is an ordinary tensor, even in inference mode.
    if operator.is_view and torch.is_inference_mode_enabled() and not args[0].is_inference():
        with torch.inference_mode(False):
            return _map(_wrap, result)
    return _map(_wrap, result)


def _written(operator, args, kwargs):
    """The tensors that an operator changes in place."""
    given = dict(zip((each.name for each in operator._schema.arguments), args, strict=False))
    writes = [x.name for x in operator._schema.arguments if x.alias_info and x.alias_info.is_write]
    return tree_leaves([(given | kwargs).get(name, []) for name in writes])


def _spoil(tensor):
    tensor.fill_(torch.nan if tensor.is_floating_point() else 1)


class Graph:
    """A CUDA graph: it repeats kernels on the same memory, and no Python between them.

    As on a GPU, recording one leaves no result, and a replay overwrites what later graphs of its
    pool have made.
    """

    _recording = None
    #: The graphs that have been replayed, whose tensors are still whole.
    _replayed = weakref.WeakSet()  # noqa: RUF012
    _begun = itertools.count()

    @classmethod
    def run(cls, operator, kernel, written):
        graph = cls._recording
        if graph is None or operator.is_view:
            return kernel()
        if operator in (aten._local_scalar_dense.default, aten.nonzero.default):
            raise RuntimeError("operation not permitted when stream is capturing")
        changed = written()
        # An empty tensor is one that the operator is about to resize and fill.
        graph._undo += [(tensor, tensor.clone()) for tensor in changed if tensor.numel()]
        result = kernel()
        graph._kernels.append((kernel, tree_leaves(result)))
        new = [each for each in tree_leaves(result) if isinstance(each, Tensor) and not changed]
        graph._made += [each for each in new if not _shares_memory(each, kernel.args)]
        return result

    def capture_begin(self, pool=None, capture_error_mode=None):
        self._kernels, self._undo, self._made = [], [], []
        self._random_state, self._number = torch.get_rng_state(), next(Graph._begun)
        Graph._recording = self

    def capture_end(self):
        Graph._recording = None
        torch.set_rng_state(self._random_state)
        with torch._C._DisableTorchDispatch(), torch.inference_mode():
            for tensor, before in reversed(self._undo):
                tensor.copy_(before)
            self._spoil()
        self._undo = None

    def pool(self):
        return 0, 0

    def replay(self):
        with torch._C._DisableTorchDispatch(), torch.inference_mode():
            # What was recorded later may lie where this graph keeps its intermediate results.
            for later in [each for each in Graph._replayed if each._number > self._number]:
                later._spoil()
            Graph._replayed.add(self)
            for kernel, outputs in self._kernels:
                for output, value in zip(outputs, tree_leaves(kernel()), strict=True):
                    if isinstance(output, Tensor):
                        output.copy_(value)

    def _spoil(self):
        Graph._replayed.discard(self)
        for tensor in self._made:
            _spoil(tensor)


def _shares_memory(tensor, others):
    address = tensor.untyped_storage().data_ptr()
    tensors = (each for each in tree_leaves(others) if isinstance(each, Tensor))
    return any(each.untyped_storage().data_ptr() == address for each in tensors)


def _wrap(value):
    return DeviceTensor(value) if isinstance(value, Tensor) else value


def _changed(host, on_device):
    """The tensor that an in-place operator wrote to, which it may also have reshaped."""
    tensor = on_device.get(id(host))
    if tensor is None:
        return _wrap(host)
    if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
        with torch._C._DisableTorchDispatch():
            tensor.data = DeviceTensor(host)
    return tensor


def _check_mixing(operator, first, on_host):
    name = operator.overloadpacket
    if name in _MIXING or (name in _INDEXING and first.is_cuda):
        return
    # CUDA takes a host tensor without dimensions as a number, but cannot write to one.
    written = first if operator._schema.is_mutable else None
    if any(tensor.ndim or tensor is written for tensor in on_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")


def _widening(softmax):
    return lambda values, dim, to_float: softmax(values.float() if to_float else values, dim, False)


def _narrowing(backward):
    return lambda grad, output, dim, dtype: backward(grad, output, dim, grad.dtype).to(dtype)


#: Only on CUDA can softmax take half precision and give float32.
_CUDA_ONLY = {
    aten._softmax: _widening(aten._softmax),
    aten._log_softmax: _widening(aten._log_softmax),
    aten._softmax_backward_data: _narrowing(aten._softmax_backward_data),
    aten._log_softmax_backward_data: _narrowing(aten._log_softmax_backward_data),
}


class _Cross(torch.autograd.Function):
    """Takes a tensor to the other side, unseen by whoever counts copies."""

    @staticmethod
    def forward(_, tensor):
        return tensor.host.clone() if tensor.is_cuda else DeviceTensor(tensor.detach().clone())

    backward = forward


def _fused(operator, *args, **kwargs):
    """Stands in for one of CUDA's fused kernels, by differentiating the CPU's operator."""
    args = _map(lambda each: _Cross.apply(each) if isinstance(each, DeviceTensor) else each, args)
    return _map(_Cross.apply, operator(*args, **kwargs))


class _Attention(torch.autograd.Function):
    """One kernel forwards and one backwards, so that a graph can repeat both."""

    @staticmethod
    def forward(ctx, attend, *inputs):
        ctx.latest = latest = SimpleNamespace()

        def kernel(*hosts):
            with torch.inference_mode(False), torch.enable_grad():
                latest.inputs = [each.detach().clone().requires_grad_() for each in hosts]
                latest.output = attend(*latest.inputs)
            return latest.output.detach().clone()

        return _wrap(_Attention._run(kernel, *inputs))

    @staticmethod
    def backward(ctx, gradient):
        latest = ctx.latest

        def kernel(host):
            with torch.inference_mode(False):
                return torch.autograd.grad(latest.output, latest.inputs, host, retain_graph=True)

        return None, *_map(_wrap, _Attention._run(kernel, gradient))

    @staticmethod
    def _run(kernel, *inputs):
        operator = aten.scaled_dot_product_attention.default
        return Graph.run(operator, partial(kernel, *(each.host for each in inputs)), list)


def _attention(query, key, value, mask=None, *args, **kwargs):
    if not all(each is None or each.is_cuda for each in (query, key, value, mask)):
        raise RuntimeError("Expected all tensors to be on the same device, in attention")

    def attend(*parts):
        host_mask = None if mask is None else mask.host
        return aten.scaled_dot_product_attention.default(*parts, host_mask, *args, **kwargs)

    return _Attention.apply(attend, query, key, value)


def _gru(data, batch_sizes, state, weights, bias, layers, dropout, training, bidirectional):
    """With cuDNN's rules."""
    if batch_sizes.is_cuda or not all(each.is_cuda for each in (data, state, *weights)):
        raise RuntimeError("A GRU needs its lengths on the host, and all else on the same device")
    if torch.is_autocast_enabled("cuda"):
        data, state, weights = _map(Tensor.half, (data, state, weights))
    settings = bias, layers, dropout, training, bidirectional
    results = _fused(aten.gru.data, data, batch_sizes, state, weights, *settings)
    if not training and results[0].requires_grad:
        _map(lambda each: each.register_hook(_refuse_backward), results)
    return results


def _refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _allocator(operator):
    def allocate(*args, **kwargs):
        return DeviceTensor(operator(*args, **kwargs | {"device": CPU}))

    return allocate


def _swapping_parameters(convert):
    """`Module.cuda()` sets `weight.data`, which cannot change the class of a tensor."""

    def swapping(*args, **kwargs):
        before = torch.__future__.get_swap_module_params_on_conversion()
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return convert(*args, **kwargs)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(before)

    return swapping


def _answer(value=None):
    return lambda *_, **__: value


_PROPERTIES = SimpleNamespace(name="simulated GPU", major=9, minor=0, total_memory=2**34)
_TORCH_CUDA = {
    "is_available": _answer(True),
    "device_count": _answer(1),
    "current_device": _answer(0),
    "get_device_name": _answer(_PROPERTIES.name),
    "get_device_properties": _answer(_PROPERTIES),
    "get_device_capability": _answer((_PROPERTIES.major, _PROPERTIES.minor)),
    "is_current_stream_capturing": _answer(False),
    "CUDAGraph": Graph,
    "graph_pool_handle": _answer((0, 0)),
    "Stream": nullcontext,
    "stream": nullcontext,
    "max_memory_allocated": _answer(0),
    "max_memory_reserved": _answer(0),
    # The CPU's generator draws the device's random numbers too.
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "default_generators": (SimpleNamespace(graphsafe_set_state=_answer(), clone_state=_answer()),),
    "device": nullcontext,
    "mem_get_info": _answer((_PROPERTIES.total_memory, _PROPERTIES.total_memory)),
    "memory_allocated": _answer(0),
    "memory_reserved": _answer(0),
    "manual_seed": _answer(),
    "manual_seed_all": _answer(),
    "_lazy_init": _answer(),
    "set_device": _answer(),
    "synchronize": _answer(),
    "empty_cache": _answer(),
    "reset_peak_memory_stats": _answer(),
}
_kernels = torch.library.Library("aten", "IMPL")


def install():
    ctypes.CDLL(shim.library()).install()
    vars(torch.cuda).update(_TORCH_CUDA)
    # Every other way of making a tensor starts with one of these two.
    for operator in (aten.empty.memory_format, aten.empty_strided.default):
        _kernels.impl(operator, _allocator(operator), "CUDA")
    _kernels.impl(aten.gru.data, _gru, "AutogradCUDA")
    _kernels.impl(aten.scaled_dot_product_attention.default, _attention, "AutogradCUDA")
    # Otherwise `torch.tensor(data, device="cuda")` would upload behind Python's back.
    torch._C._set_only_lift_cpu_tensors(True)
    torch.nn.Module._apply = _swapping_parameters(torch.nn.Module._apply)
    torch.autograd.set_multithreading_enabled(False)
