"""Rewards that compare a translation with its reference, on a scale from 0 to 1."""

import numpy as np

from vmt_fairseq.evaluation.metrics import Bleu, Chrf, MetricSettings
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

SMOOTHINGS = ("exp", "length-neutral")


@register_reward("bleu")
class SentenceBleu(Reward):
    def __init__(self, context: RewardContext) -> None:
        self._metric = Bleu(MetricSettings(context.bleu_tokenizer))
        self._smoothing = context.cfg.bleu_smoothing

    def __call__(self, candidates: Candidates) -> np.ndarray:
        rows = self._metric.statistics(candidates.hypotheses, [candidates.references])
        return self._metric.sentence_scores(rows, smoothing=self._smoothing) / 100


@register_reward("chrf")
class SentenceChrf(Reward):
    def __init__(self, context: RewardContext) -> None:
        self._metric = Chrf(MetricSettings(context.bleu_tokenizer))

    def __call__(self, candidates: Candidates) -> np.ndarray:
        rows = self._metric.statistics(candidates.hypotheses, [candidates.references])
        return self._metric.sentence_scores(rows) / 100
