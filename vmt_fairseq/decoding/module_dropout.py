"""Switching the dropout of a model's own modules for one pass, and restoring it afterwards."""

import re
from typing import Any

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

_HAS_ITS_OWN_RATE = re.compile("attn|attention|activation|(relu|input|weight)_dropout")


def main_dropout_layers(part: nn.Module) -> list[FairseqDropout]:
    """The layers whose rate fairseq's `--dropout` sets."""
    return [
        module
        for name, module in part.named_modules()
        if isinstance(module, FairseqDropout) and not _HAS_ITS_OWN_RATE.search(name)
    ]


class ModuleDropout:
    """Inside `with`, the model has no dropout but what `turn_on` gives it, at `rate`."""

    def __init__(self, model: nn.Module, rate: float = 0) -> None:
        self._modules, self._rate = list(model.modules()), rate
        self._changes: list[tuple[nn.Module, str, Any]] = []
        self._awaits_backward = False

    def __enter__(self) -> "ModuleDropout":
        for module in self._modules:
            # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
            recurrent = isinstance(module, nn.RNNBase)
            self._set(module, "training", recurrent)
            if recurrent:
                self._set(module, "dropout", 0.0)
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._awaits_backward:
            self._restore()

    def turn_on(self, part: nn.Module) -> None:
        for module in main_dropout_layers(part) if self._rate else ():
            self._set(module, "p", self._rate)
            self._set(module, "training", True)

    def keep_for_backward(self, loss: Tensor) -> None:
        """If need be, delay restoring the modules until the backward pass of `loss` has ended.

        Under --checkpoint-activations the backward pass repeats the forward pass, and would give a
        wrong gradient if the dropout had changed in between.
        """
        recomputed = any(hasattr(module, "precheckpoint_forward") for module in self._modules)
        if recomputed and loss.requires_grad:
            autograd: Any = torch.autograd.Variable._execution_engine
            loss.register_hook(lambda _: autograd.queue_callback(self._restore))
            self._awaits_backward = True

    def _set(self, module: nn.Module, name: str, value: Any) -> None:
        self._changes.append((module, name, getattr(module, name)))
        setattr(module, name, value)

    def _restore(self) -> None:
        while self._changes:
            setattr(*self._changes.pop())
