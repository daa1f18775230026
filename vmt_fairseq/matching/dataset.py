"""Captions with their videos, for training and evaluating a matcher."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch import Tensor

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.matching.captions import Captions
from vmt_fairseq.matching.corruption import corrupted_batch
from vmt_fairseq.matching.vocabulary import MatcherVocabulary, pad_tokens


class MatchingDataset(FairseqDataset):
    def __init__(
        self,
        split: str,
        captions: Sequence[Captions],
        vocabulary: MatcherVocabulary,
        store: FeatureStore,
        *,
        corrupt: bool = False,
    ) -> None:
        """With `corrupt`, a batch's captions are followed by a damaged copy of each."""
        self.split, self.captions, self.store, self._corrupt = split, captions, store, corrupt
        ends = np.cumsum([len(part.texts) for part in captions])
        #: The indices of each language's captions.
        self._languages = np.split(np.arange(ends[-1]), ends[:-1])
        self.videos = [video for part in captions for video in part.videos]
        self.tokens = [
            np.array(sentence, dtype=np.int32)
            for part in captions
            for sentence in vocabulary.encode(part.texts, part.lang)
        ]
        self.sizes = np.array([len(sentence) for sentence in self.tokens])
        self.epoch = 1

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> int:
        return index

    def num_tokens(self, index: int) -> int:
        return self.sizes[index]

    size = num_tokens

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return False

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def ordered_indices(self) -> np.ndarray:
        """A new order each epoch, not by length: a batch is also its own set of negatives.

        A language that has fewer captions repeats them, and so gets as much training.
        """
        # fairseq has seeded NumPy with --seed, on some hosts without the epoch.
        rng = np.random.default_rng([np.random.randint(2**31), self.epoch])
        most = max(map(len, self._languages))
        parts = [
            part if len(part) == most else np.resize(rng.permutation(part), most)
            for part in self._languages
        ]
        return rng.permutation(np.concatenate(parts))

    @cached_property
    def bilingual_videos(self) -> list[tuple[list[int], ...]]:
        """For each video with captions in every language, their indices by language."""
        grouped: dict[str, tuple[list[int], ...]] = {}
        for language, indices in enumerate(self._languages):
            for index in indices:
                groups = grouped.setdefault(self.videos[index], tuple([] for _ in self._languages))
                groups[language].append(index)
        return [groups for groups in grouped.values() if all(groups)]

    def caption_pairs(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A caption for each of up to `count` random videos in one language, then in the other."""
        videos = self.bilingual_videos
        drawn = rng.choice(len(videos), min(count, len(videos)), replace=False)
        sides = zip(*(videos[video] for video in drawn), strict=True)
        indices = [group[rng.integers(len(group))] for side in sides for group in side]
        return pad_tokens([self.tokens[index] for index in indices])

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:
            return {}
        captions = [self.tokens[index] for index in samples]
        # Batches differ in each epoch and for each seed, so their indices make a good seed.
        copies = corrupted_batch(captions, np.random.default_rng(samples)) if self._corrupt else []
        tokens, counts = pad_tokens([*captions, *copies])
        return {
            "id": torch.tensor(samples),
            "split": self.split,
            "nsentences": len(samples),
            "ntokens": int(counts[: len(samples)].sum()),
            # fairseq moves tensors to the GPU, but packing needs the counts on the host.
            "net_input": {"tokens": tokens, "token_counts": counts.numpy()},
            "video": VideoBatch.read(self.store, [self.videos[index] for index in samples]),
        }
