"""The part in which kinds of matcher differ: how they embed a batch, and what they accept."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.form import TextForm

#: Whether text is lower-cased and Moses-tokenised, or else the form that it has.
Tokenized = bool | TextForm


class DualEncoder(ABC):
    """An encoder of sentences and an encoder of videos, whose vectors lie in one space."""

    model: torch.nn.Module
    #: These four are explained in `Matcher`, which shows them.
    name: str
    feature_kind: FeatureKind
    langs: list[str] | None
    rerank_weight: float

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @abstractmethod
    def check_features(self, store: FeatureStore) -> None:
        """Refuse a feature file of another kind than the encoder needs."""

    @abstractmethod
    def check_text(self, lang: str | None, *, tokenized: Tokenized) -> None:
        """Refuse a language, or a form of text, that the encoder cannot read."""

    def guess_lang(self, text: str) -> str | None:
        """The one of `langs` that a raw sentence seems to be in."""
        return None

    @abstractmethod
    def embed_texts(self, texts: Sequence[str], lang: str | None, tokenized: Tokenized) -> Tensor:
        """Unit vectors in float32 for one batch."""

    @abstractmethod
    def embed_padded(self, features: Tensor, segment_counts: Tensor) -> Tensor:
        """Unit vectors in float32 for (videos, segments, dim), which is padded with zeros."""
