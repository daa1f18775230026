"""Wrappers that replace an update's Python loops over weights and modules.

On a GPU, such a loop starts a small kernel for each weight, and the GPU mostly waits for Python.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._utils import _unflatten_dense_tensors

from vmt_fairseq.engine.engine import Engine


def keep_training_mode(train: Callable[..., Any], model: Any, mode: bool = True) -> Any:
    """Wraps `train`, which fairseq calls twice an update."""
    modules = _known_modules(model)
    if mode and model.training and modules and all(module.training for module in modules):
        return model
    return train(model, mode)


def skip_unused_update_count(set_num_updates: Callable[..., None], model: Any, count: int) -> None:
    """Wraps `set_num_updates`, which asks every module whether it wants that number."""
    modules = _known_modules(model)
    if not modules or any(hasattr(kind, "set_num_updates") for kind in set(map(type, modules))):
        set_num_updates(model, count)


def _known_modules(model: Any) -> list[Any]:
    """The model's modules if the engine supports it, and otherwise an empty list.

    Only for such a model do we know that no module has a `train` method of its own.
    """
    engine = Engine.existing(model)
    return engine.modules if engine and engine.obstacle is None else []


def gradients_to_float(sync: Callable[[Any], None], optimizer: Any) -> None:
    """Wraps `_sync_fp16_grads_to_fp32`."""
    master = _flat_weights(optimizer)
    gradients = [weight.grad for weight in optimizer.fp16_params] if optimizer._needs_sync else []
    if master is None or not gradients or any(each is None for each in gradients):
        return sync(optimizer)
    torch._foreach_copy_(_unflatten_dense_tensors(master.grad, gradients), gradients)
    optimizer._needs_sync = False


@torch.no_grad()
def weights_to_half(sync: Callable[[Any], None], optimizer: Any) -> None:
    """Wraps `_sync_fp32_params_to_fp16`."""
    master, weights = _flat_weights(optimizer), optimizer.fp16_params
    if master is None:
        return sync(optimizer)
    torch._foreach_copy_(weights, _unflatten_dense_tensors(master, weights))


def _flat_weights(optimizer: Any) -> Any:
    """The single float32 tensor that holds the master copy of all weights, or None."""
    masters = optimizer.fp32_params
    if not (isinstance(masters, dict) and len(masters) == 1):
        return None
    [master] = masters.values()
    return master if all(weight.requires_grad for weight in optimizer.fp16_params) else None


@torch.no_grad()
def clip_all_at_once(
    clip: Callable[..., Tensor], params: Any, max_norm: float, aggregate_norm_fn: Any = None
) -> Tensor:
    """Wraps `clip_grad_norm_`."""
    weights: list[Any] = [params] if isinstance(params, Tensor) else list(params)
    gradients = [each.grad for each in weights if getattr(each, "grad", None) is not None]
    sharded = aggregate_norm_fn or any(hasattr(each, "expert") for each in weights)
    if sharded or not _many_on_a_gpu(gradients):
        return clip(weights, max_norm, aggregate_norm_fn)
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    if max_norm > 0:
        torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
    return norm


def adam_all_at_once(step: Callable[..., Any], adam: Any, closure: Any = None) -> Any:
    """Wraps the `step` of fairseq's Adam. fairseq makes the first step, which creates the state."""
    group, *others = adam.param_groups
    weights = [weight for weight in group["params"] if weight.grad is not None]
    gradients, states = [each.grad for each in weights], [adam.state[each] for each in weights]
    usual = not (closure or others or group.get("amsgrad")) and all(states)
    if not (usual and _many_on_a_gpu(gradients)):
        return step(adam, closure)
    means, squares = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
    if not _many_on_a_gpu(means + squares):
        return step(adam, closure)

    (beta1, beta2), rate, step_sizes = group["betas"], group["lr"], []
    for state in states:
        count = state["step"] = state["step"] + 1
        step_sizes.append(-rate * math.sqrt(1 - beta2**count) / (1 - beta1**count))
    with torch.no_grad():
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        denominators = torch._foreach_sqrt(squares)
        torch._foreach_add_(denominators, group["eps"])
        if group["weight_decay"]:
            torch._foreach_add_(weights, weights, alpha=-rate * group["weight_decay"])
        torch._foreach_addcdiv_(weights, means, denominators, step_sizes)
    return None


def _many_on_a_gpu(tensors: Iterable[Tensor]) -> bool:
    """Whether they are several dense float32 tensors on one GPU."""
    kinds = [(each.device, each.dtype, each.layout) for each in tensors]
    if len(kinds) < 2 or len(set(kinds)) > 1:
        return False
    device, *kind = kinds[0]
    return device.type == "cuda" and kind == [torch.float32, torch.strided]
