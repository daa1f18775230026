"""Every metric as a reward, on a scale on which 1 is a perfect translation."""

import numpy as np

from vmt_fairseq.evaluation.metrics import METRICS, Bleu, MetricSettings
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

SMOOTHINGS = ("exp", "length-neutral")


class SentenceMetric(Reward):
    #: Its name in the table of metrics.
    metric_name: str

    def __init__(self, context: RewardContext) -> None:
        super().__init__(context)
        settings = MetricSettings(context.bleu_tokenizer, context.lang)
        self._metric = METRICS[self.metric_name](settings)

    def __call__(self, candidates: Candidates) -> np.ndarray:
        scores = self._metric.sentence_scores(self._statistics(candidates)) / 100
        return scores if self._metric.higher_is_better else 1 - scores

    def _statistics(self, candidates: Candidates) -> np.ndarray:
        rows = candidates.all_references
        # A metric takes the same number for every sentence, so a short list repeats its first.
        columns = [
            [each[number] if number < len(each) else each[0] for each in rows]
            for number in range(max(map(len, rows), default=1))
        ]
        return self._metric.statistics(candidates.hypotheses, columns)


@register_reward("bleu")
class SentenceBleu(SentenceMetric):
    metric_name = "bleu"
    _metric: Bleu

    def __call__(self, candidates: Candidates) -> np.ndarray:
        smoothing = self.context.cfg.bleu_smoothing
        return self._metric.sentence_scores(self._statistics(candidates), smoothing=smoothing) / 100


for _name in METRICS.keys() - {"bleu"}:
    register_reward(_name)(type(_name, (SentenceMetric,), {"metric_name": _name}))
