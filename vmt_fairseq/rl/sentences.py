"""A batch's sentences, and their rewarded translations. All tensors are on the CPU."""

from dataclasses import dataclass

from torch import Tensor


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

    def __getitem__(self, translations: slice) -> "Rollouts":
        """Some of each sentence's translations."""
        return Rollouts(
            self.tokens[:, translations],
            [texts[translations] for texts in self.texts],
            self.rewards[:, translations],
            {name: values[:, translations] for name, values in self.parts.items()},
        )
