"""Rewards that compare a translation with its reference, on a scale from 0 to 1."""

from collections import Counter
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

SMOOTHINGS = ("exp", "length-neutral")
_ORDERS = (1, 2, 3, 4)


def _ngrams(words: list[str], order: int) -> zip:
    return zip(*(words[start:] for start in range(order)), strict=False)


@dataclass(frozen=True)
class _Reference:
    length: int
    ngrams: Counter

    @classmethod
    def of(cls, words: list[str]) -> "_Reference":
        return cls(len(words), Counter(gram for order in _ORDERS for gram in _ngrams(words, order)))

    def matches(self, words: list[str]) -> list[int]:
        """Clipped matches of each order."""
        unused, correct = dict(self.ngrams), [0] * len(_ORDERS)
        for order in _ORDERS:
            for gram in _ngrams(words, order):
                if unused.get(gram):
                    unused[gram] -= 1
                    correct[order - 1] += 1
        return correct


@register_reward("bleu")
class SentenceBleu(Reward):
    """sacreBLEU's sentence BLEU, with each reference's n-grams counted once a batch.

    Smoothing raises the precisions but not the brevity penalty, which favours short output.
    `length-neutral` adds one to the reference's length as well (Nakov et al. 2012).
    """

    def __init__(self, context: RewardContext) -> None:
        self._tokenize = BLEU(tokenize=context.bleu_tokenizer).tokenizer
        self._neutral = context.cfg.bleu_smoothing == "length-neutral"

    def __call__(self, candidates: Candidates) -> list[float]:
        known = {text: _Reference.of(self._words(text)) for text in set(candidates.references)}
        return [
            self._score(self._words(hypothesis), known[text])
            for hypothesis, text in zip(candidates.hypotheses, candidates.references, strict=True)
        ]

    def _words(self, text: str) -> list[str]:
        return self._tokenize(text).split()

    def _score(self, words: list[str], reference: _Reference) -> float:
        bleu = BLEU.compute_bleu(
            correct=reference.matches(words),
            total=[max(0, len(words) - order + 1) for order in _ORDERS],
            sys_len=len(words),
            ref_len=reference.length + self._neutral,
            smooth_method="add-k" if self._neutral else "exp",
            effective_order=True,
        )
        return bleu.score / 100


@register_reward("chrf")
class SentenceChrf(Reward):
    def __call__(self, candidates: Candidates) -> list[float]:
        chrf = CHRF()
        return [
            chrf.sentence_score(hypothesis, [reference]).score / 100
            for hypothesis, reference in zip(
                candidates.hypotheses, candidates.references, strict=True
            )
        ]
