"""A batch's sentences, and their rewarded translations. All tensors are on the CPU."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.rl.rewards import Candidates, RewardMix


@dataclass(frozen=True)
class Sentences:
    """Tokens are padded on the right."""

    ids: list[int]
    #: (sentences, length): the decoder's start token, then any forced ones.
    prompt: Tensor
    #: (sentences, length): each target after the forced tokens, with its end mark.
    references: Tensor
    #: Empty where a sentence is not `translated`.
    reference_texts: list[str]
    translated: Tensor
    #: None where the source is not text.
    sources: Tensor | None
    source_texts: list[str] | None
    #: The number of tokens to expect: the reference's or, without one, the source's.
    lengths: Tensor


@dataclass(frozen=True)
class Rollouts:
    """The same number of translations for each sentence."""

    #: (sentences, translations, length), padded on the right.
    tokens: Tensor
    #: For each sentence, the text of each translation.
    texts: list[list[str]]
    #: (sentences, translations): the weighted sum of the rewards.
    rewards: Tensor
    #: Each reward's own (sentences, translations) values, with NaN where it did not judge.
    parts: dict[str, Tensor]

    @classmethod
    def rewarded(
        cls,
        tokens: Tensor,
        detokenize: Callable[[Iterable[int]], str],
        rewards: RewardMix,
        batch: Sentences,
        sample: dict[str, Any],
        further_references: list[list[str]] | None,
    ) -> "Rollouts":
        """`sample` is fairseq's form of the `batch`."""
        texts = [[*map(detokenize, rows)] for rows in tokens.tolist()]
        # A text that was written twice for a sentence is rewarded once.
        distinct: dict[tuple[int, str], int] = {}
        places = [
            [distinct.setdefault((row, text), len(distinct)) for text in of_sentence]
            for row, of_sentence in enumerate(texts)
        ]
        rows = [row for row, _ in distinct]
        totals, parts = rewards(
            Candidates(
                hypotheses=[text for _, text in distinct],
                references=[batch.reference_texts[row] for row in rows],
                sentences=rows,
                sample=sample,
                sources=batch.source_texts and [batch.source_texts[row] for row in rows],
                further_references=further_references and [further_references[row] for row in rows],
            )
        )
        spread = {name: torch.from_numpy(values[places]) for name, values in parts.items()}
        return cls(tokens, texts, torch.from_numpy(totals[places]), spread)

    def __getitem__(self, translations: slice) -> "Rollouts":
        """Some of each sentence's translations."""
        return Rollouts(
            self.tokens[:, translations],
            [texts[translations] for texts in self.texts],
            self.rewards[:, translations],
            {name: values[:, translations] for name, values in self.parts.items()},
        )
