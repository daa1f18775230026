"""Every metric as a reward, on a scale on which 1 is a hundred of the metric's points."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np

from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import METRICS, Bleu, Cider, MetricSettings, as_references
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

SMOOTHINGS = ("exp", "length-neutral")
_USES_OF_A_COMMON_WORD, _LEAST_SHARE_OF_ENDINGS = 200, 0.002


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
        references = as_references(candidates.all_references)
        return self._metric.statistics(candidates.hypotheses, references)


@register_reward("bleu")
class SentenceBleu(SentenceMetric):
    metric_name = "bleu"
    _metric: Bleu

    def __call__(self, candidates: Candidates) -> np.ndarray:
        smoothing = self.context.cfg.bleu_smoothing
        return self._metric.sentence_scores(self._statistics(candidates), smoothing=smoothing) / 100


@register_reward("cider")
class SentenceCider(SentenceMetric):
    """N-grams are weighed on the training references, since a batch is too small for that.

    Under plain CIDEr a caption wins by stopping at "with a", which many references have, and not
    risking a wrong noun. So the end of a sentence counts as a word. That only narrows the gain,
    so a caption also gets nothing if it ends in a common word that next to no reference ends in.
    """

    metric_name = "cider"
    _metric: Cider

    def __init__(self, context: RewardContext) -> None:
        super().__init__(context)
        if context.data is None or context.lang != context.data.manifest.target_lang:
            raise InputError("the reward cider needs data from `vmt prepare`, in its direction.")
        corpus = context.data.references("train")
        self._metric = Cider(self._metric.settings, corpus, mark_ends=True)
        self._words = Cider(self._metric.settings).words
        self._dangling = _dangling_words(map(self._words, chain.from_iterable(corpus)))

    def __call__(self, candidates: Candidates) -> np.ndarray:
        last_words = (self._words(text)[-1:] for text in candidates.hypotheses)
        return super().__call__(candidates) * [*map(self._dangling.isdisjoint, last_words)]


def _dangling_words(sentences: Iterable[list[str]]) -> set[str]:
    uses: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    for words in sentences:
        uses.update(words)
        endings.update(words[-1:])
    common = (word for word, count in uses.items() if count >= _USES_OF_A_COMMON_WORD)
    return {word for word in common if endings[word] < _LEAST_SHARE_OF_ENDINGS * uses[word]}


for _name in METRICS.keys() - {"bleu", "cider"}:
    register_reward(_name)(type(_name, (SentenceMetric,), {"metric_name": _name}))
