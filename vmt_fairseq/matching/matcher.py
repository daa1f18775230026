"""What every matcher offers. Nothing that uses one needs to know which kind it is."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vmt_fairseq.data.arguments import (
    AnyPath,
    Video,
    as_names,
    as_sentence_lists,
    as_sentences,
    as_videos,
    each_video,
)
from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.dual_encoder import DualEncoder, Tokenized
from vmt_fairseq.video.picture_reader import PictureReader

#: How many sentences or videos are embedded at a time.
BATCH = 128


class Matcher:
    """Embeds sentences and videos in one space, where a cosine says how well they fit.

    >>> matcher = Matcher.load("matcher/checkpoint_best.pt")
    >>> matcher.similarity(["Ein Hund rennt."], ["dog.jpg"], lang="de")

    A video is the path of a photo or a video, a PIL image, or an array of features (segments, dim)
    as a `FeatureStore` gives it. Sentences and videos come in any sequence, iterator or tensor, and
    are paired by position.

    A matcher is no torch module, so that no trainer can wrap, cast or save it.
    """

    def __init__(self, encoder: DualEncoder, backbones: Sequence[str] = ()) -> None:
        self.encoder = encoder
        #: The checkpoint, folder or hub name, for messages.
        self.name = encoder.name
        #: The features that it takes.
        self.feature_kind = encoder.feature_kind
        #: The languages that it was trained on, or None if it takes any.
        self.langs = encoder.langs
        #: The weight of its cosine beside a translator's score. Kinds differ in their scale.
        self.rerank_weight = encoder.rerank_weight
        #: What turns photos and videos into those features.
        self.pictures = PictureReader(self.feature_kind, backbones)

    @classmethod
    def load(
        cls,
        name: AnyPath,
        *,
        cpu: bool = False,
        backbone: AnyPath | Sequence[AnyPath] | None = None,
    ) -> "Matcher":
        """Load a matcher.

        :param name: A checkpoint of `video_matching`, or a SigLIP or CLIP model's folder or hub
            name.
        :param cpu: Whether to run on the CPU even if there is a GPU.
        :param backbone: The network, or list of networks, that turns pictures into features. It
            is needed only for a checkpoint whose features were imported, or came from a local
            folder or file. SigLIP and CLIP always use their own image encoder.
        """
        backbones = as_names(backbone, "backbone")
        encoder: DualEncoder
        # Each kind needs libraries that take seconds to import.
        if Path(name).is_file() or Path(name).suffix == ".pt":
            from vmt_fairseq.matching.trained import TrainedEncoder

            encoder = TrainedEncoder.from_checkpoint(Path(name))
        else:
            from vmt_fairseq.matching.pretrained import PretrainedEncoder

            encoder = PretrainedEncoder(os.fspath(name))
        device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        return cls(encoder, backbones).to(device)

    @property
    def device(self) -> torch.device:
        """Where it computes, and where its embeddings are."""
        return self.encoder.device

    def to(self, device: torch.device) -> "Matcher":
        """Move it to `device`, and return it."""
        self.encoder.model.to(device)
        return self

    def check_features(self, store: FeatureStore) -> None:
        """Refuse the feature file `store` if it is of another kind than the matcher needs."""
        self.encoder.check_features(store)

    def check_text(self, lang: str | None, *, tokenized: Tokenized) -> None:
        """Refuse text that the matcher cannot read. The arguments are those of `similarity`."""
        self.encoder.check_text(lang, tokenized=tokenized)

    def guess_lang(self, text: str) -> str | None:
        """The one of `langs` that the raw sentence `text` seems to be in."""
        return self.encoder.guess_lang(text)

    def embed_texts(
        self,
        texts: Iterable[str],
        *,
        lang: str | None = None,
        tokenized: Tokenized = False,
        batch_size: int = BATCH,
    ) -> Tensor:
        """A unit vector for each sentence.

        :param texts: One or more sentences.
        :param lang: The sentences' language. Only a matcher that was trained here on several
            languages needs it.
        :param tokenized: Whether the sentences are lower-cased and Moses-tokenised, and not raw.
            For a translator's output, give its `target_form`.
        :param batch_size: How many sentences are embedded at a time.
        """
        texts = as_sentences(texts, "texts")
        if not texts:
            raise InputError("embed_texts needs at least one sentence.")
        self.check_text(lang, tokenized=tokenized)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            batches = _batches(len(texts), batch_size, "embedding sentences")
            parts = (texts[part] for part in batches)
            return torch.cat([self.encoder.embed_texts(part, lang, tokenized) for part in parts])

    def embed_batch(self, batch: VideoBatch) -> Tensor:
        """A unit vector for each distinct video of a training `batch`."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            features = upload(batch.features, self.device)
            return self.encoder.embed_padded(features, batch.segment_counts)

    def embed_videos(self, videos: Iterable[Video]) -> Tensor:
        """A unit vector for each video. Only a batch is in memory at a time.

        :param videos: One or more paths of photos or videos, PIL images, or arrays of features.
        """
        each = iter(tqdm(each_video(videos, "videos"), "embedding videos", delay=3, leave=False))
        vectors: list[Tensor] = []
        while part := list(islice(each, BATCH)):
            if any(video is None for video in part):
                raise InputError("None has no vector. Give embed_videos only videos that exist.")
            features = self.pictures.features(part, self.device, start=BATCH * len(vectors))
            vectors.append(self.embed_batch(VideoBatch.of(features, self.feature_kind.dim)))
        if not vectors:
            raise InputError("embed_videos needs at least one video.")
        return torch.cat(vectors)

    def similarity(
        self,
        texts: Iterable[str],
        videos: Iterable[Video],
        *,
        lang: str | None = None,
        tokenized: Tokenized = False,
    ) -> np.ndarray:
        """The cosine of each sentence and its video.

        :param texts: The sentences.
        :param videos: One for each sentence: the path of a photo or a video, a PIL image, or an
            array of features. None gives the cosine NaN.
        :param lang: The sentences' language. Only a matcher that was trained here on several
            languages needs it.
        :param tokenized: Whether the sentences are lower-cased and Moses-tokenised, and not raw.
            For a translator's output, give its `target_form`.
        """
        groups = self.group_similarity(
            [[text] for text in as_sentences(texts, "texts")],
            videos,
            lang=lang,
            tokenized=tokenized,
        )
        return np.array([cosine for [cosine] in groups], dtype=np.float32)

    def group_similarity(
        self,
        groups: Iterable[Iterable[str]],
        videos: Iterable[Video],
        *,
        lang: str | None = None,
        tokenized: Tokenized = False,
    ) -> list[np.ndarray]:
        """For each video, its cosine with each of several sentences, such as a beam's.

        :param groups: A list of sentences for each video.
        :param videos: One for each group: the path of a photo or a video, a PIL image, or an array
            of features. None gives cosines of NaN.
        :param lang: The sentences' language. Only a matcher that was trained here on several
            languages needs it.
        :param tokenized: Whether the sentences are lower-cased and Moses-tokenised, and not raw.
            For a translator's output, give its `target_form`.
        """
        groups, videos = as_sentence_lists(groups, "groups"), as_videos(videos, "videos")
        if len(groups) != len(videos):
            raise InputError(
                f"there are {len(groups):,} sentences or groups, but {len(videos):,} videos. "
                "Give one video for each."
            )
        videos = self.pictures.features(videos, self.device)
        cosines = [np.full(len(group), np.nan, dtype=np.float32) for group in groups]
        size = max(1, BATCH // max([1, *map(len, groups)]))
        for part in _batches(len(groups), size, "matching"):
            rows = (row for row in range(len(groups))[part] if groups[row])
            seen = {row: video for row in rows if (video := videos[row]) is not None}
            if not seen:
                continue
            texts = list(dict.fromkeys(text for row in seen for text in groups[row]))
            sentences = self.embed_texts(texts, lang=lang, tokenized=tokenized).cpu()
            vector_of = dict(zip(texts, sentences, strict=True))
            for row, video in zip(seen, self.embed_videos(seen.values()).cpu(), strict=True):
                cosines[row][:] = [(vector_of[text] @ video).item() for text in groups[row]]
        return cosines


def _batches(count: int, size: int, doing: str) -> Iterable[slice]:
    starts = range(0, count, size)
    shown = tqdm(starts, doing, unit=" batches", delay=3, leave=False, disable=len(starts) < 2)
    return (slice(start, start + size) for start in shown)
