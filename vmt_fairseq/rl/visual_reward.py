"""The reward of the frozen matcher: the cosine of a translation and its video."""

import torch

from vmt_fairseq.data.text_form import to_form
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.embedding import load_matcher
from vmt_fairseq.rl.rewards import Candidates, Reward, RewardContext, register_reward


@register_reward("matcher")
class MatcherCosine(Reward):
    """The matcher reads text through its own vocabulary, whatever the translator's is."""

    def __init__(self, context: RewardContext) -> None:
        store, path = getattr(context.task, "video_features", None), context.cfg.matcher_path
        if store is None or not path:
            raise InputError(
                "the visual reward needs --matcher-path, and --video-features under a task that "
                "has them (video_translation, or one with VideoTaskMixin). "
                "To train without it, pass --visual-weight 0."
            )
        self._embedder = load_matcher(path, store)
        vocabulary = self._embedder.vocabulary
        if context.lang is None and len(vocabulary.langs) > 1:
            raise InputError(f"the task names no target language, and {path} reads several.")
        self._lang = context.lang or vocabulary.langs[0]
        vocabulary.check_lang(self._lang)
        if context.tokenized and not vocabulary.tokenized:
            raise InputError(
                f"{path} was trained on raw text, but the translator writes it lower-cased and "
                "tokenised. Train the matcher on data prepared with --tokenized."
            )
        self._needs_tokenizing = vocabulary.tokenized and not context.tokenized

    def __call__(self, candidates: Candidates) -> list[float | None]:
        batch, device = candidates.sample["video"], candidates.sample["target"].device
        videos = [batch.of_sentence[sentence] for sentence in candidates.sentences]
        judged = [index for index, video in enumerate(videos) if video is not None]
        if not judged:
            return [None] * len(videos)
        texts = [candidates.hypotheses[index] for index in judged]
        if self._needs_tokenizing:
            texts = to_form(texts, self._lang, tokenized=True)
        if self._embedder.device != device:
            self._embedder.model.to(device)
        with torch.autocast(device.type, enabled=False):
            sentences = self._embedder.sentences(texts, self._lang)
            seen = self._embedder.videos(batch)[[videos[index] for index in judged]]
        cosines = dict(zip(judged, (sentences * seen).sum(dim=1).tolist(), strict=True))
        return [cosines.get(index) for index in range(len(videos))]
