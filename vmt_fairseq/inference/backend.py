"""What a `Translator` needs of its models, whether torch or CTranslate2 runs them.

Importing this loads neither torch nor fairseq.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.binary import BinarySentences
from vmt_fairseq.data.text.detokenizer import SYNTHETIC_TAG
from vmt_fairseq.data.text.fit import LINES_TO_JUDGE_BY, check_fit
from vmt_fairseq.data.text.gpt2_bpe import Gpt2Bpe
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.videos import LineVideos, Videos
from vmt_fairseq.models.language_tags import LanguageTags

Rows = Sequence[Sequence[int]]


class Beam(NamedTuple):
    #: The best comes first.
    hypotheses: list[Hypothesis]
    #: Whether the best one reached the length limit.
    cut_off: bool


class Backend(ABC):
    """The way from text to a model's tokens and back. A subclass searches and scores.

    `vocabularies` has the source's and then the target's, by language. `max_positions` are the
    most tokens that the encoder and the decoder take.
    """

    on_gpu: bool
    #: The features that each fusion model was trained on.
    feature_kinds: Mapping[Path, FeatureKind] = {}

    def __init__(
        self,
        data: PreparedData,
        vocabularies: Mapping[str, Vocabulary],
        tags: LanguageTags,
        max_positions: tuple[int, int],
    ) -> None:
        self._data, self.tags, self.max_positions = data, tags, max_positions
        source_lang, target_lang = vocabularies
        self.direction = source_lang, target_lang
        self.source, self.target = (each.extended(tags.added) for each in vocabularies.values())
        self.decode = self.target.detokenizer(hidden={SYNTHETIC_TAG, *tags.target_symbols})
        #: The most tokens that the model reads, and that it writes after its forced ones.
        self.max_source_length = max_positions[0]
        self.max_target_length = max_positions[1] - len(tags.forced)
        #: BART learnt from whole documents, and a summary of each sentence would be of no use.
        self.reads_documents = self.source.scheme == Gpt2Bpe.scheme

    @abstractmethod
    def search(
        self, sources: Rows, search: Search, count: int, videos: LineVideos | None
    ) -> list[Beam]:
        """The `count` best translations of each of `encode_sources`' rows."""

    @abstractmethod
    def score(
        self, sources: Rows, targets: Rows, search: Search, videos: LineVideos | None
    ) -> list[float]:
        """The mean log-probability of the tokens in each of `encode_targets`' rows."""

    def check_text(self, lines: Sequence[str], lang: str) -> None:
        """Refuse text that would not reach the models as their training data did."""
        if len(lines) >= LINES_TO_JUDGE_BY:
            vocabulary = self.source if lang == self.direction[0] else self.target
            dictionary = str(self._data.dictionary(lang))
            check_fit(vocabulary, lines, text=f"the {lang} text", dictionary=dictionary)

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        return self._framed_sources(self.source.encode_all(lines))

    def stored_sources(self, split: str) -> list[list[int]]:
        """A split's stored tokens, which may differ from what its text would be split into now."""
        return self._framed_sources(self._stored(split))

    def truncated(self, source: list[int]) -> list[int]:
        """As much of a source's start as the model can read, with the tags that close it."""
        closing = len(self.tags.after_source)
        return source[: min(len(source), self.max_source_length) - closing] + source[-closing:]

    @cached_property
    def longest_training_source(self) -> int:
        """Its length in tokens, language tags included, or 0 without training data."""
        train = self._data.manifest.splits.get("train")
        if train is None or not train.pairs:
            return 0
        tags = len(self.encode_sources([""])[0]) - 1
        return int(np.max(self._stored("train").sizes)) + tags

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        """The tokens that follow the forced ones."""
        framed = (self.tags.frame_target(row, self.target) for row in self.target.encode_all(lines))
        return [tokens[len(self.tags.forced) :] for tokens in framed]

    def check_videos(self, videos: LineVideos | None) -> None:
        for path, kind in self.feature_kinds.items():
            if videos is None:
                raise InputError(
                    f"{path} reads the video. Give its features: --video-features F.h5, "
                    "or videos= in Python."
                )
            if isinstance(videos, Videos):
                kind.check(videos.store, name=str(path))

    def feature_kind(self) -> FeatureKind:
        """The features that every fusion model among them takes."""
        (first, kind), *others = self.feature_kinds.items()
        if different := [path for path, other in others if other != kind]:
            raise InputError(f"{first} and {different[0]} were trained on different features.")
        return kind

    def _stored(self, split: str) -> BinarySentences:
        data = self._data
        prefix = data.folder / f"{split}.{'-'.join(data.langs)}.{self.direction[0]}"
        return BinarySentences(prefix, data.counts(split).pairs)

    def _framed_sources(self, rows: Iterable[Sequence[int]]) -> list[list[int]]:
        return [self.tags.frame_source(tokens, self.source) for tokens in rows]
