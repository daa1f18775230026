"""What the log says about translations: their rewards, and the signs that one is being gamed."""

from itertools import compress

import numpy as np
from torch import Tensor

from vmt_fairseq.rl.added_words import AddedWords
from vmt_fairseq.rl.sentences import Rollouts, Sentences

#: For each logged mean, a total and the count to divide it by.
Means = dict[str, tuple[float, float]]


def count_repeats(rows: Tensor, *, pad: int) -> tuple[int, int]:
    """How many bigrams have come before in their sentence, and how many tokens there are.

    `rows` is (sentences, length), on the CPU and padded on the right.
    """
    tokens = rows.numpy()
    real = tokens != pad
    bigrams = np.sort(np.where(real[:, 1:], tokens[:, :-1] << 32 | tokens[:, 1:], -1))
    repeats = (bigrams[:, 1:] == bigrams[:, :-1]) & (bigrams[:, 1:] >= 0)
    return int(repeats.sum()), int(real.sum())


class Diagnostics:
    def __init__(self, bleu_tokenizer: str, *, pad: int) -> None:
        self._pad, self._added_words = pad, AddedWords(bleu_tokenizer)

    def of_training(
        self, batch: Sentences, greedy: Rollouts | None, samples: Rollouts, *, logged: bool
    ) -> Means:
        """Added words take long to count, so that is done only in an update that is `logged`."""
        prefix, outputs = ("greedy_", greedy) if greedy else ("", samples[:1])
        added = self._count_added(batch, outputs, tally=True) if logged else (0, 0)
        means = self._describe("", batch, samples) | {f"{prefix}added_words": added}
        return means | (self._describe("greedy_", batch, greedy) if greedy else {})

    def of_validation(self, batch: Sentences, greedy: Rollouts) -> Means:
        added = self._count_added(batch, greedy, tally=False)
        return self._describe("greedy_", batch, greedy) | {"greedy_added_words": added}

    def _describe(self, prefix: str, batch: Sentences, rollouts: Rollouts) -> Means:
        means: Means = {"reward": (float(rollouts.rewards.sum()), rollouts.rewards.numel())}
        for name, values in rollouts.parts.items():
            means[f"reward_{name}"] = float(values.nansum()), int(values.isfinite().sum())
        written = rollouts.tokens.ne(self._pad).sum(dim=(1, 2))
        expected = batch.lengths * rollouts.tokens.size(1)
        for kind, rows in (("", batch.translated), ("untranslated_", ~batch.translated)):
            means[f"{kind}length_ratio"] = int(written[rows].sum()), int(expected[rows].sum())
        means["repetition"] = count_repeats(rollouts.tokens.flatten(0, 1), pad=self._pad)
        return {prefix + name: mean for name, mean in means.items()}

    def _count_added(self, batch: Sentences, outputs: Rollouts, *, tally: bool) -> tuple[int, int]:
        translated = batch.translated.tolist()
        texts = [text for [text] in compress(outputs.texts, translated)]
        references = compress(batch.reference_texts, translated)
        return self._added_words.count(texts, references, tally=tally), len(texts)
