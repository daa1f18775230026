"""Whether a run trains on the engine. It does so only if the engine agrees with fairseq's model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from vmt_fairseq.data.video_dataset import select_sentences
from vmt_fairseq.decoding.module_dropout import ModuleDropout
from vmt_fairseq.engine import graphs
from vmt_fairseq.engine.engine import Engine

logger = logging.getLogger(__name__)

#: A model's loss on a batch, without dropout: on the engine if it is given, else by the model.
TrialLoss = Callable[[Any, Engine | None, dict[str, Any]], Tensor]

_TRIAL_SENTENCES = 8
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 0.005, 0.05
#: Errors below this always pass. If a model has memorised the batch, its loss and gradient are so
#: small that rounding would fail a relative test.
_NEGLIGIBLE = 1e-3
#: Without this factor, the gradient of a summed loss could overflow half precision.
_LOSS_SCALE = 1 / 8


@dataclass
class CudaGraphsConfig(FairseqDataclass):
    no_cuda_graphs: bool = field(
        default=False, metadata={"help": "start a GPU's kernels one by one, which is slower"}
    )


def heed_graphs_option(cfg: CudaGraphsConfig) -> None:
    if cfg.no_cuda_graphs:
        graphs.GRAPHS.enabled = False


class EngineChoice:
    """Decides on the first batch, and again if the model is altered. The log gives the reason."""

    def __init__(
        self, loss: TrialLoss, obstacle: Callable[[Any, Engine], str | None] = lambda *_: None
    ) -> None:
        self._loss, self._obstacle = loss, obstacle
        self._tried: Engine | None = None
        self._accepted = False

    def __call__(self, model: Any, sample: dict[str, Any]) -> Engine | None:
        engine = Engine.of(model)
        if engine is not self._tried:
            reason = engine.obstacle or self._obstacle(model, engine)
            name = type(model).__name__
            if reason:
                logger.info(f"computing {name} on the general path, because {reason}")
            elif reason := self._disagreement(model, engine, _some_sentences(sample)):
                logger.warning(f"computing {name} on the general path, because {reason}")
            else:
                logger.info(f"computing {name} on the engine, which agrees with fairseq's model")
            self._tried, self._accepted = engine, not reason
        return engine if self._accepted else None

    def _disagreement(self, model: Any, engine: Engine, sample: dict[str, Any]) -> str | None:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        kind = engine.device.type

        def loss_and_gradient(engine: Engine | None) -> list[list[Tensor]]:
            loss = self._loss(model, engine, sample)
            with torch.autocast(kind, enabled=False):
                gradient = torch.autograd.grad(loss * _LOSS_SCALE, weights, materialize_grads=True)
            return [[loss.detach()], list(gradient)]

        # LayerDrop draws random numbers even in evaluation, which would change a resumed run.
        with torch.random.fork_rng([]), torch.enable_grad(), ModuleDropout(model), graphs.paused():
            ours, fairseqs = loss_and_gradient(engine), loss_and_gradient(None)
        torch.clear_autocast_cache()
        half = weights[0].dtype != torch.float32 or torch.is_autocast_enabled(kind)
        tolerance = _HALF_PRECISION_TOLERANCE if half else _TOLERANCE
        for name, found, expected in zip(("loss", "gradient"), ours, fairseqs, strict=True):
            size, error = _norm(expected), _norm(torch._foreach_sub(found, expected))
            if not error <= tolerance * size + _NEGLIGIBLE:
                return f"the engine's {name} is {error:.3g} away from fairseq's, of size {size:.3g}"
        return None


def _norm(parts: Any) -> float:
    return float(torch.stack([part.float().norm() for part in parts]).norm())


def _some_sentences(sample: dict[str, Any]) -> dict[str, Any]:
    """A few sentences of various lengths. Checking the whole batch would need more memory."""
    count = len(sample["target"])
    rows = torch.linspace(0, count - 1, min(count, _TRIAL_SENTENCES)).round().long().tolist()
    chosen = select_sentences({name: sample[name] for name in ("id", "target")}, rows)
    return sample | chosen | {"net_input": select_sentences(sample["net_input"], rows)}
