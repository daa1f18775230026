"""Corpus BLEU over a validation split, from counts that add up across batches and workers."""

from collections.abc import Sequence
from typing import Any

from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

from vmt_fairseq.training.means import summed

_ORDERS = range(4)
_PARTS = ("sys", "ref", *(f"correct{n}" for n in _ORDERS), *(f"total{n}" for n in _ORDERS))


def bleu_statistics(
    name: str, outputs: Sequence[str], references: Sequence[str], tokenizer: str
) -> dict[str, float]:
    """Entries for a logging output, from which `log_bleu` computes it. `name` keeps two apart."""
    score = BLEU(tokenize=tokenizer, force=True).corpus_score(outputs, [references])
    values = (score.sys_len, score.ref_len, *score.counts, *score.totals)
    return {f"_{name}/{part}": value for part, value in zip(_PARTS, values, strict=True)}


def log_bleu(name: str, logging_outputs: Sequence[dict[str, Any]], *, shown: str) -> None:
    keys = [f"_{name}/{part}" for part in _PARTS]
    if not any(keys[0] in log for log in logging_outputs):
        return
    for key in keys:
        metrics.log_scalar_sum(key, summed(logging_outputs, key))

    def bleu(meters: Any) -> float:
        sys_len, ref_len, *counts = (int(meters[key].sum) for key in keys)
        score = BLEU.compute_bleu(counts[:4], counts[4:], sys_len, ref_len, smooth_method="exp")
        return round(score.score, 2)

    metrics.log_derived(shown, bleu)
