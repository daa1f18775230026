"""The reward of the frozen matcher: the cosine of a translation and its video."""

import logging
from functools import partial

import numpy as np
import torch

from vmt_fairseq import compat
from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.matcher import BATCH, Matcher, Tokenized
from vmt_fairseq.matching.preference import check_preference
from vmt_fairseq.protocols import video_features_of
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward

logger = logging.getLogger(__name__)

#: A GPU waits for the host to start its kernels, so it gets an update's hypotheses in one pass.
_GPU_BATCH = 1024


@register_reward("matcher")
class MatcherCosine(Reward):
    needs_reference = False

    def __init__(self, context: RewardContext) -> None:
        super().__init__(context)
        store, name = video_features_of(context.task), context.cfg.matcher_path
        if store is None or not name:
            raise InputError(
                "the visual reward needs --matcher-path, and --video-features under a task that "
                "has them (video_translation, or one with VideoTaskMixin). "
                "To train without it, pass --visual-weight 0."
            )
        self._lang, self._tokenized = context.lang, _target_form(context)
        self.matcher = Matcher.load(name, cpu=True)
        own = context.cfg.matcher_features
        self._store = FeatureStore(own) if own else store
        self.matcher.check_features(self._store)
        self.matcher.check_text(self._lang, tokenized=self._tokenized)
        self._started = False

    def to(self, device: torch.device) -> None:
        self.matcher.to(device)

    def __call__(self, candidates: Candidates) -> list[float | None]:
        if not self._started:
            # fairseq loads the training data after it builds a criterion.
            if not self.context.cfg.skip_matcher_check:
                self._check_training_data()
            self._started = True
        batch = self._videos(candidates.sample["video"])
        videos = [batch.of_sentence[sentence] for sentence in candidates.sentences]
        judged = [index for index, video in enumerate(videos) if video is not None]
        if not judged:
            return [None] * len(videos)
        # The videos come first, so that a GPU has work while the host splits the text.
        seen = self.matcher.embed_batch(batch)
        sentences = self.matcher.embed_texts(
            [candidates.hypotheses[index] for index in judged],
            lang=self._lang,
            tokenized=self._tokenized,
            batch_size=_GPU_BATCH if seen.is_cuda else BATCH,
        )
        rows = upload([videos[index] for index in judged], seen.device)
        values = (sentences * seen.index_select(0, rows)).sum(dim=1).tolist()
        cosines = dict(zip(judged, values, strict=True))
        return [cosines.get(index) for index in range(len(videos))]

    def _videos(self, batch: VideoBatch) -> VideoBatch:
        """The batch's videos as the matcher sees them."""
        if not self.context.cfg.matcher_features:
            return batch
        if missing := [video for video in batch.ids if video not in self._store]:
            raise InputError(f"--matcher-features {self._store.path} lacks {missing[0]!r}.")
        ids = [None if row is None else batch.ids[row] for row in batch.of_sentence]
        return VideoBatch.read(self._store, ids)

    def _check_training_data(self) -> None:
        task, split = self.context.task, compat.train_subset(self.context.task)
        dataset, store = task.datasets.get(split, ()), self._store
        check = partial(check_preference, self.matcher, lang=self._lang, tokenized=self._tokenized)

        def pair(row: int) -> tuple[str, np.ndarray | None]:
            batch = dataset.collater([dataset[row]])
            reference = self.context.detokenize(batch["target"][0].tolist())
            return reference, next(iter(self._videos(batch["video"]).features.numpy()), None)

        if check(pair, len(dataset)) or not self.context.cfg.untranslated_share:
            return
        # Only untranslated sentences have videos, but other text may describe videos too.
        data, lang, rows = self.context.data, self._lang, []
        if data and lang:
            rows = data.captions(split, lang)
            if "valid" in data.manifest.splits and data.counts("valid").has_ids:
                rows += zip(data.ids("valid"), data.text("valid", lang), strict=True)
        if not check(lambda row: (rows[row][1], store.get(rows[row][0])), len(rows)):
            logger.warning(f"no {lang} text has a video, so the matcher cannot be checked")


def _target_form(context: RewardContext) -> Tokenized:
    """Adopted data may have a form that `context.tokenized` cannot describe."""
    data = context.data
    return data.manifest.form(context.lang) if data and context.lang else bool(context.tokenized)
