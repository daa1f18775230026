"""Stands in for fairseq's cross-entropy criterions, and computes them on the engine if it can."""

from typing import Any

from torch import Tensor

from vmt_fairseq.engine.cross_entropy import CrossEntropy
from vmt_fairseq.engine.dropout import NO_DROPOUT, Dropout
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.engine.shapes import length_bucket, padded_to
from vmt_fairseq.training.data_parallel import as_forward, unwrapped
from vmt_fairseq.training.engine_choice import EngineChoice

_CRITERIONS = {
    f"fairseq.criterions.{name}"
    for name in (
        "cross_entropy",
        "label_smoothed_cross_entropy",
        "label_smoothed_cross_entropy_with_rdrop",
    )
}


def is_cross_entropy(criterion: Any) -> bool:
    """A subclass in another module may compute something else."""
    return type(criterion).__module__ in _CRITERIONS


class EngineCriterion:
    """Called in place of `criterion`. It logs the entries that its `reduce_metrics` expects."""

    def __init__(self, criterion: Any, *, left_pad_target: bool) -> None:
        self.criterion, self._left_pad_target = criterion, left_pad_target
        self._choose = EngineChoice(self._trial_loss, self._obstacle)

    def __call__(self, model: Any, sample: dict[str, Any]) -> Any:
        inner = unwrapped(model)
        engine = self._choose(inner, sample)
        if engine is None:
            return self.criterion(model, sample)
        rates = engine.training_rates if inner.training else NO_DROPOUT
        losses = as_forward(model, lambda: self._losses(engine, sample, rates), sample["target"])
        loss, nll, divergence = losses.detach().clone()
        sentences = len(sample["target"])
        size = sentences if self.criterion.sentence_avg else sample["ntokens"]
        log = {"loss": loss, "ntokens": sample["ntokens"], "nsentences": sentences}
        if hasattr(self.criterion, "eps"):
            log["nll_loss"] = nll
        if getattr(self.criterion, "rdrop_alpha", 0) > 0:
            log["rdrop_kl_loss"] = divergence
        return losses[0], size, log | {"sample_size": size}

    def _losses(self, engine: Engine, sample: dict[str, Any], rates: Dropout | None) -> Tensor:
        criterion, inputs = self.criterion, sample["net_input"]
        sources = engine.bucketed(engine.sources(inputs))
        previous, targets = inputs["prev_output_tokens"], sample["target"]
        if prefix := getattr(criterion, "ignore_prefix_size", 0):
            targets = targets.clone()
            targets[:, :prefix].fill_(engine.pad)
        if engine.fixed_shapes:
            shape = len(sources.tokens), length_bucket(targets.size(1))
            previous, targets = (
                padded_to(x, *shape, value=engine.pad) for x in (previous, targets)
            )
        alpha = max(getattr(criterion, "rdrop_alpha", 0), 0)
        losses = CrossEntropy(rates or NO_DROPOUT, getattr(criterion, "eps", 0), alpha)
        return engine.compute(losses, losses, sources, previous, targets)

    def _trial_loss(self, model: Any, engine: Engine | None, sample: dict[str, Any]) -> Tensor:
        if engine is None:
            return self.criterion(model, sample)[0]
        return self._losses(engine, sample, NO_DROPOUT)[0]

    def _obstacle(self, model: Any, engine: Engine) -> str | None:
        unsupported = {
            "--left-pad-target": self._left_pad_target,
            "--report-accuracy": getattr(self.criterion, "report_accuracy", False),
            "LayerDrop": model.encoder.encoder_layerdrop or model.decoder.decoder_layerdrop,
            "dropout that differs between layers": engine.training_rates is None,
        }
        return next(
            (f"the engine has no {name}" for name, used in unsupported.items() if used), None
        )
