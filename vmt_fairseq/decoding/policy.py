"""What self-critical training needs from a model, and an implementation for any fairseq model.

A *policy* is a model seen as a distribution over the translations of one batch, which can be
sampled and scored. Its distribution is the model's with the padding token ruled out.
"""

from typing import Any, Protocol

import torch
import torch.nn.functional as F
from fairseq.models import FairseqIncrementalDecoder
from torch import Tensor
from torch.utils._pytree import tree_map

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.module_dropout import ModuleDropout
from vmt_fairseq.decoding.sampling import SamplingInputs, SamplingRules, roll_out
from vmt_fairseq.engine.shapes import BLOCK, round_up


class Policy(Protocol):
    """Samples translations of one batch, and gives their log-probabilities.

    With dropout, the encoder uses the same mask for sampling and for scoring. The decoder has
    dropout only in scoring.
    """

    #: Whether batches are padded to fixed shapes, so that scoring fewer rows would save no time.
    fixed_shapes: bool

    def roll_out(self, rules: SamplingRules, inputs: SamplingInputs) -> Tensor:
        """See `sampling.roll_out`."""

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperatures: Tensor
    ) -> Tensor:
        """Each row's Σ log p(target), in float32 and with gradient, on the model's device.

        `sentences` and `temperatures` have an entry for each row. `previous` is the decoder's
        right-padded (rows, length) input. `targets` has the same shape, with padding wherever
        nothing is to be scored. All four are on the CPU.
        """


class GeneralPolicy:
    """Any encoder-decoder, called the way fairseq's own beam search calls it."""

    fixed_shapes = False

    def __init__(
        self, model: Any, net_input: dict[str, Any], dropout: ModuleDropout, *, pad: int
    ) -> None:
        self.model, self._dropout, self._pad = model, dropout, pad
        self._device = next(model.parameters()).device
        dropout.turn_on(model.encoder)
        self._encoded = model.encoder.forward_torchscript(net_input)

    def roll_out(self, rules: SamplingRules, inputs: SamplingInputs) -> Tensor:
        def start(sentences: Tensor, _steps: int) -> _IncrementalDecoding:
            return _IncrementalDecoding(self, self.select(self._encoded, sentences))

        with torch.no_grad():
            tokens = roll_out(start, rules, inputs, self._device)
        # Autocast has cached weights that were cast without gradient, and would reuse them.
        torch.clear_autocast_cache()
        return tokens

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperatures: Tensor
    ) -> Tensor:
        sentences, previous, targets, temperatures = (
            upload(each, self._device) for each in (sentences, previous, targets, temperatures)
        )
        self._dropout.turn_on(self.model.decoder)
        output = self.model.decoder(previous, encoder_out=self.select(self._encoded, sentences))
        logits = self.logits(output) / temperatures[:, None, None]
        losses = F.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=self._pad, reduction="none"
        )
        self._dropout.keep_for_backward(losses)
        return -losses.view_as(targets).sum(dim=1)

    def select(self, encoded: Any, rows: Tensor) -> Any:
        # Some encoders reorder their output in place, so each gets new containers.
        return self.model.encoder.reorder_encoder_out(tree_map(lambda leaf: leaf, encoded), rows)

    def logits(self, output: tuple[Any, ...]) -> Tensor:
        if adaptive := getattr(self.model.decoder, "adaptive_softmax", None):
            log_probs = _adaptive_log_probs(adaptive, output[0])
        else:
            log_probs = self.model.get_normalized_probs(output, log_probs=True, sample=None).float()
        return log_probs.index_fill(-1, log_probs.new_full((1,), self._pad).long(), -torch.inf)


def _adaptive_log_probs(softmax: Any, features: Tensor) -> Tensor:
    """fairseq's own `get_log_prob` writes over tensors that the backward pass needs."""
    head = softmax.head(features).float().log_softmax(dim=-1)
    frequent = softmax.cutoff[0]
    rare = [
        tail(features).float().log_softmax(dim=-1) + head[..., frequent + cluster, None]
        for cluster, tail in enumerate(softmax.tail)
    ]
    return torch.cat([head[..., :frequent], *rare], dim=-1)


class _IncrementalDecoding:
    def __init__(self, policy: GeneralPolicy, encoded: Any) -> None:
        self._policy, self._decoder, self._encoded = policy, policy.model.decoder, encoded
        self._history: Tensor | None = None
        incremental = isinstance(self._decoder, FairseqIncrementalDecoder)
        self._state: dict[str, Any] = {"incremental_state": {}} if incremental else {}

    def step(self, tokens: Tensor, horizon: int) -> Tensor:
        earlier = [] if self._history is None else [self._history]
        self._history = torch.cat([*earlier, tokens[:, None]], dim=1)
        scores, *extra = self._decoder(self._history, encoder_out=self._encoded, **self._state)
        logits = self._policy.logits((scores[:, -1:], *extra))[:, 0]
        size = logits.size(1)
        return F.pad(logits, (0, round_up(size, BLOCK) - size), value=-torch.inf)

    def keep(self, rows: Tensor) -> None:
        assert self._history is not None
        self._history = self._history[rows]
        self._encoded = self._policy.select(self._encoded, rows)
        if self._state:
            self._decoder.reorder_incremental_state_scripting(*self._state.values(), rows)
