"""Rewards that compare a translation with its reference, on a scale from 0 to 1."""

from sacrebleu.metrics import BLEU

from vmt_fairseq.evaluation.metrics import Bleu, Chrf, MetricSettings
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

SMOOTHINGS = ("exp", "length-neutral")


@register_reward("bleu")
class SentenceBleu(Reward):
    """sacreBLEU's sentence BLEU.

    Smoothing raises the precisions but not the brevity penalty, which favours short output.
    `length-neutral` adds one to the reference's length as well (Nakov et al. 2012).
    """

    def __init__(self, context: RewardContext) -> None:
        self._metric = Bleu(MetricSettings(context.bleu_tokenizer))
        self._neutral = context.cfg.bleu_smoothing == "length-neutral"

    def __call__(self, candidates: Candidates) -> list[float]:
        rows = self._metric.statistics(candidates.hypotheses, [candidates.references])
        return [self._score(*row) for row in rows.astype(int).tolist()]

    def _score(self, length: int, reference_length: int, *counts: int) -> float:
        bleu = BLEU.compute_bleu(
            correct=list(counts[:4]),
            total=list(counts[4:]),
            sys_len=length,
            ref_len=reference_length + self._neutral,
            smooth_method="add-k" if self._neutral else "exp",
            effective_order=True,
        )
        return bleu.score / 100


@register_reward("chrf")
class SentenceChrf(Reward):
    def __init__(self, context: RewardContext) -> None:
        self._metric = Chrf(MetricSettings(context.bleu_tokenizer))

    def __call__(self, candidates: Candidates) -> list[float]:
        rows = self._metric.statistics(candidates.hypotheses, [candidates.references])
        return [score / 100 for score in self._metric.sentence_scores(rows)]
