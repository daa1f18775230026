"""What self-critical training needs from a model, and the way to get it from any of fairseq's.

A *policy* is a model seen as a distribution over translations. It encodes one batch once,
with gradient, and then both decodes and scores from that.
Its distribution is the model's with the padding token ruled out.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules import FairseqDropout
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.choice import padded_size

_HAS_ITS_OWN_RATE = re.compile("attn|attention|activation|(relu|input|weight)_dropout")


class Decoding(Protocol):
    """Rows that are being decoded, one token a step."""

    def step(self, tokens: Tensor) -> Tensor:
        """Feed (rows,) tokens, and return the next (rows, padded vocabulary) logits."""

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only, in this order."""


class Policy(Protocol):
    #: Whether decoding leaves no tensor in the model that a later backward pass might need.
    keeps_no_state: bool
    device: torch.device

    def start(self, sentences: Tensor, *, steps: int, fixed_shapes: bool) -> Decoding:
        """Begin one row for each entry of `sentences`, an index into the batch."""

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperature: float
    ) -> Tensor:
        """Each row's Σ log p(target), in float32 and with gradient.

        `previous` is the decoder's right-padded (rows, length) input. `targets` has the
        same shape, with padding wherever nothing is to be scored. All three are on the CPU.
        """


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Evaluation mode that still allows a backward pass."""
    modules = list(model.modules())
    modes = [module.training for module in modules]
    # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
    rates = {module: module.dropout for module in modules if isinstance(module, nn.RNNBase)}
    for module in modules:
        module.training = module in rates
    for recurrent in rates:
        recurrent.dropout = 0.0
    try:
        yield
    finally:
        # --checkpoint-activations repeats the forward pass during the backward one, which
        # must see the same model. fairseq's trainer sets the mode anew before each batch.
        if not any(hasattr(module, "precheckpoint_forward") for module in modules):
            for module, training in zip(modules, modes, strict=True):
                module.training = training
        for recurrent, rate in rates.items():
            recurrent.dropout = rate


def turn_on_dropout(part: nn.Module, rate: float) -> None:
    """Within `without_dropout`: the layers that fairseq's `--dropout` sets, at this rate."""
    for name, module in part.named_modules() if rate else ():
        if isinstance(module, FairseqDropout) and not _HAS_ITS_OWN_RATE.search(name):
            module.p, module.training = rate, True


class GeneralPolicy:
    """Any encoder-decoder, called the way fairseq's own beam search calls it."""

    keeps_no_state = False

    def __init__(self, model: Any, net_input: dict[str, Any], *, pad: int) -> None:
        self.model, self.pad = model, pad
        self._encoded = model.encoder.forward_torchscript(net_input)
        self.device = next(model.parameters()).device

    def select(self, encoded: Any, rows: Tensor) -> Any:
        # Some encoders reorder their output in place, so each gets new containers.
        return self.model.encoder.reorder_encoder_out(tree_map(lambda leaf: leaf, encoded), rows)

    def logits(self, output: tuple[Any, ...]) -> Tensor:
        log_probs = self.model.get_normalized_probs(output, log_probs=True, sample=None).float()
        return log_probs.index_fill(-1, log_probs.new_full((1,), self.pad).long(), -torch.inf)

    def start(self, sentences: Tensor, *, steps: int, fixed_shapes: bool) -> Decoding:
        return _IncrementalDecoding(self, self.select(self._encoded, sentences))

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperature: float
    ) -> Tensor:
        sentences = upload(sentences, self.device)
        previous, targets = upload(torch.stack([previous, targets]), self.device)
        output = self.model.decoder(previous, encoder_out=self.select(self._encoded, sentences))
        logits = self.logits(output).flatten(0, 1) / temperature
        losses = F.cross_entropy(logits, targets.flatten(), ignore_index=self.pad, reduction="none")
        return -losses.view_as(targets).sum(dim=1)


class _IncrementalDecoding:
    def __init__(self, policy: GeneralPolicy, encoded: Any) -> None:
        self._policy, self._decoder, self._encoded = policy, policy.model.decoder, encoded
        self._history: Tensor | None = None
        incremental = isinstance(self._decoder, FairseqIncrementalDecoder)
        self._state: dict[str, Any] = {"incremental_state": {}} if incremental else {}

    def step(self, tokens: Tensor) -> Tensor:
        earlier = [] if self._history is None else [self._history]
        self._history = torch.cat([*earlier, tokens[:, None]], dim=1)
        scores, *extra = self._decoder(self._history, encoder_out=self._encoded, **self._state)
        logits = self._policy.logits((scores[:, -1:], *extra))[:, 0]
        size = logits.size(1)
        return F.pad(logits, (0, padded_size(size) - size), value=-torch.inf)

    def keep(self, rows: Tensor) -> None:
        assert self._history is not None
        self._history = self._history[rows]
        self._encoded = self._policy.select(self._encoded, rows)
        if self._state:
            self._decoder.reorder_incremental_state_scripting(*self._state.values(), rows)
