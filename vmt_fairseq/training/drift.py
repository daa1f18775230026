"""How far a policy has drifted from the model that fine-tuning began with."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.decoding.choosing_policy import policy_of
from vmt_fairseq.decoding.ensembles import inputs_for
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.rl.loss import translation_log_probs
from vmt_fairseq.training.chance_check import model_of_checkpoint


class Drift:
    """Not a module, so the trainer never trains, casts or saves the starting model.

    That model is read from its own file at every launch, so a resumed run has the same one.
    """

    def __init__(self, task: Any, run: Any, *, temperature: float, pad: int) -> None:
        start = run.checkpoint.finetune_from_model if run is not None else None
        if not (start and Path(start).is_file()):
            raise InputError(
                "--kl-weight measures the drift from the checkpoint of --finetune-from-model. "
                "Give that file, also when resuming."
            )
        self._start = model_of_checkpoint(task, load_checkpoint(start)).requires_grad_(False)
        self._temperature, self._pad = temperature, pad

    @torch.no_grad()
    def log_ratios(
        self, model: Any, on_engine: bool, net_input: dict[str, Any], prompt: Tensor, tokens: Tensor
    ) -> Tensor:
        """log p − log p₀ of (sentences, translations, length) tokens, without dropout, on the CPU.

        Over a policy's own samples, the mean is its Kullback-Leibler divergence from the start.
        """
        weight, own = next(model.parameters()), next(self._start.parameters())
        if (own.device, own.dtype) != (weight.device, weight.dtype):
            self._start.to(weight)
        temperatures, pad = torch.full(tokens.shape[1:2], self._temperature), self._pad

        def log_probs(model: Any) -> Tensor:
            engine = Engine.of(model)
            usable = engine if on_engine and engine.obstacle is None else None
            with policy_of(model, usable, inputs_for(model, net_input), pad=pad) as policy:
                return translation_log_probs(policy, prompt, tokens, temperatures, pad=pad)

        ratios = log_probs(model) - log_probs(self._start)
        # Autocast has cached weights that were cast without gradient, and would reuse them.
        torch.clear_autocast_cache()
        return ratios.cpu()
