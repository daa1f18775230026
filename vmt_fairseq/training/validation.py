"""Scores over a validation split, from statistics that add up across batches and workers."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from fairseq.logging import metrics

from vmt_fairseq import compat
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import METRICS, Cider, Metric, MetricSettings, References
from vmt_fairseq.protocols import OurTranslationTask, main_metric_of
from vmt_fairseq.training.best_checkpoint import orient_metric
from vmt_fairseq.training.means import summed
from vmt_fairseq.training.target_text import TEXT_OF_CRITERION, TargetText

logger = logging.getLogger(__name__)

Rows = Iterable[Iterable[int]]
#: A task and its criterion may both score translations, and each logs only its own.
Owner = Literal["task", "criterion"]
#: The metrics by name. They are global because a criterion's `reduce_metrics` is a class method,
#: and cannot reach its `Validation`.
_SCORERS: dict[str, Metric] = {}


@dataclass(frozen=True)
class Validation:
    """Scores the translations of a batch by BLEU, and by the metric that picks the best model."""

    owner: Owner
    text: TargetText
    #: By the name that each has in the log.
    metrics: dict[str, Metric]
    detokenize: Callable[[str], str] = str
    print_samples: bool = False

    @classmethod
    def of_search(cls, task: Any, text: TargetText, search: Any, tokenizer: Any) -> "Validation":
        """For a task that decodes by fairseq's `search` options, and may undo a `tokenizer`."""
        settings = compat.task_settings(task)
        # Once words and punctuation are joined again, BLEU has to split them itself.
        joined = settings.eval_bleu_detok != "space" and not settings.eval_tokenized_bleu
        if joined and text.bleu_tokenizer == "none":
            text = text.with_tokenizer("13a")
        own = isinstance(task, OurTranslationTask)
        chosen = _metrics(
            text, _metric_names(task, settings) if own else ["bleu"], _describe(search)
        )
        detokenize = tokenizer.decode if tokenizer else str
        return cls("task", text, chosen, detokenize, settings.eval_bleu_print_samples)

    @classmethod
    def of_criterion(cls, task: Any, cfg: Any, text: TargetText, *, by_bleu: bool) -> "Validation":
        """For a criterion that decodes greedily. Under our own task, the task scores instead.

        By default the best checkpoint is chosen by BLEU if `by_bleu`, and otherwise by the reward.
        It is never chosen by the loss.
        """
        TEXT_OF_CRITERION[task] = text
        if isinstance(task, OurTranslationTask):
            default = main_metric_of(task) if by_bleu else "reward"
            orient_metric(cfg, default=default, allow_loss=False)
            return cls("criterion", text, {})
        task_logs_bleu = getattr(compat.task_settings(task), "eval_bleu", False)
        bleu = "greedy_bleu" if task_logs_bleu else "bleu"
        orient_metric(cfg, default=bleu if by_bleu else "reward", allow_loss=False)
        return cls(
            "criterion", text, _metrics(text, [bleu, *_metric_names(task, cfg)[1:]], "greedy")
        )

    def on_corpus(self, references: References) -> "Validation":
        """For the batches of a split with these references, by which CIDEr weighs n-grams."""
        cider = Cider(self.metrics["cider"].settings, references)
        return replace(self, metrics=self.metrics | {"cider": cider})

    def texts(self, outputs: Rows, references: Rows) -> tuple[list[str], list[str]]:
        hypotheses = [self.detokenize(self.text.output(tokens)) for tokens in outputs]
        reference_texts = [self.detokenize(self.text.reference(tokens)) for tokens in references]
        if self.print_samples:
            logger.info(f"example hypothesis: {hypotheses[0]}")
            logger.info(f"example reference: {reference_texts[0]}")
        return hypotheses, reference_texts

    def entries(
        self, outputs: Rows, targets: Rows, references: References | None = None
    ) -> dict[str, float]:
        """Entries for a logging output, from which `log_scores` computes each metric.

        The outputs are scored against any `references`, and else against the `targets`.
        """
        if not self.metrics:
            return {}
        hypotheses, texts = self.texts(outputs, targets)
        columns = [[*map(self.detokenize, lines)] for lines in references or ()] or [texts]
        return {
            f"_{self.owner}/{name}/{column}": total
            for name, metric in self.metrics.items()
            for column, total in enumerate(metric.statistics(hypotheses, columns).sum(0).tolist())
        }


def best_tokens(beams: Sequence[Sequence[dict[str, Any]]]) -> list[list[int]]:
    """Each sentence's first hypothesis, from what fairseq's search returns."""
    return [best["tokens"].tolist() for best, *_ in beams]


def log_scores(owner: Owner, logging_outputs: Sequence[dict[str, Any]]) -> None:
    keys_of = defaultdict(list)
    for key in dict.fromkeys(key for log in logging_outputs for key in log):
        if key.startswith(f"_{owner}/"):
            keys_of[key.split("/")[1]].append(key)
            metrics.log_scalar_sum(key, summed(logging_outputs, key))
    for name, keys in keys_of.items():
        metrics.log_derived(name, functools.partial(_corpus_score, _SCORERS[name], keys))


def _corpus_score(metric: Metric, keys: list[str], meters: Any) -> float:
    return round(metric.corpus_score([float(meters[key].sum) for key in keys]), 2)


def _metric_names(task: Any, part: Any) -> list[str]:
    """BLEU, the task's main metric, and any other that --best-checkpoint-metric names."""
    run, main = compat.whole_config(part), main_metric_of(task)
    best = run.checkpoint.best_checkpoint_metric if run is not None else ""
    if best == "cider" != main:
        raise InputError("only --task video_captioning can choose its best checkpoint by cider.")
    return [name for name in dict.fromkeys(["bleu", main, best]) if name in METRICS]


def _metrics(text: TargetText, names: list[str], decoding: str) -> dict[str, Metric]:
    settings = MetricSettings(text.bleu_tokenizer, text.lang)
    chosen = {name: METRICS[name.removeprefix("greedy_")](settings) for name in names}
    for name in chosen:
        logger.info(f"validation {name}: {decoding}; {text}")
    _SCORERS.update(chosen)
    return chosen


def _describe(search: Any) -> str:
    beam, lenpen = getattr(search, "beam", 5), getattr(search, "lenpen", 1)
    if getattr(search, "sampling", False):
        return f"best of {beam} samples at temperature {getattr(search, 'temperature', 1):g}"
    return "greedy" if beam == 1 else f"beam {beam}, length penalty {lenpen:g}"
