"""Recall of videos by their captions and of captions by their videos, and search by a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.video_dataset import find_videos
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.captions import Captions, CaptionSet, read_captions
from vmt_fairseq.matching.matcher import BATCH, Matcher

# Equal vectors can score a rounding error apart, and must still count as tied.
_TIE = 1e-6


@dataclass(frozen=True)
class Recall:
    """The percentage of queries that have a right item among their best 1, 5 and 10."""

    r1: float
    r5: float
    r10: float


@dataclass(frozen=True)
class CaptionRecall:
    text_to_video: Recall
    video_to_text: Recall
    #: The sum of those six figures.
    rsum: float
    lang: str
    captions: int
    videos: int
    captions_left_out: int


@dataclass(frozen=True)
class FoundVideo:
    id: str
    cosine: float


@dataclass(frozen=True)
class FoundVideos:
    query: str
    #: None for a pretrained matcher that was not told.
    lang: str | None
    searched: int
    videos: list[FoundVideo]


def _one_way(queries: Tensor, query_videos: Tensor, items: Tensor, item_videos: Tensor) -> Recall:
    # A query's rank is the number of wrong items that score at least as high as its best right one.
    parts = []
    for vectors, videos in zip(queries.split(BATCH), query_videos.split(BATCH), strict=True):
        scores = vectors @ items.T
        right = videos[:, None] == item_videos
        best = scores.masked_fill(~right, -torch.inf).amax(dim=1, keepdim=True)
        # Written as "not below", so that NaN counts against the model too.
        parts.append((~(scores < best - _TIE) & ~right).sum(dim=1))
    ranks = torch.cat(parts).cpu()
    return Recall(*(100 * int((ranks < cutoff).sum()) / len(ranks) for cutoff in (1, 5, 10)))


def recall(sentences: Tensor, videos: Tensor, video_of_sentence: Tensor) -> tuple[Recall, Recall]:
    """Recall of the videos by the sentences, and the other way round. Ties count as misses.

    `sentences` is (captions, dim) and `videos` is (videos, dim), both of unit vectors.
    """
    each_video = torch.arange(len(videos), device=videos.device)
    return (
        _one_way(sentences, video_of_sentence, videos, each_video),
        _one_way(videos, each_video, sentences, video_of_sentence),
    )


def caption_recall(matcher: Matcher, captions: Captions, store: FeatureStore) -> CaptionRecall:
    rows = {video: row for row, video in enumerate(dict.fromkeys(captions.videos))}
    directions = recall(
        matcher.embed_texts(captions.texts, lang=captions.lang, tokenized=captions.form),
        matcher.embed_videos(store[video] for video in rows),
        torch.tensor([rows[video] for video in captions.videos], device=matcher.device),
    )
    return CaptionRecall(
        *directions,
        rsum=sum(each.r1 + each.r5 + each.r10 for each in directions),
        lang=captions.lang,
        captions=len(captions.texts),
        videos=len(rows),
        captions_left_out=captions.left_out,
    )


def readable_captions(
    matcher: Matcher,
    data: PreparedData,
    split: str,
    store: FeatureStore,
    *,
    lang: str | None,
    which: CaptionSet,
    policy: str,
) -> list[Captions]:
    """A split's captions in `lang`, or else in each language of the matcher, the target's first."""
    matcher.check_features(store)
    present = data.languages_of(split)[::-1] or data.languages
    readable = [each for each in present if matcher.langs is None or each in matcher.langs]
    langs = [lang] if lang else readable or (matcher.langs or [])[:1]
    for each in langs:
        matcher.check_text(each, tokenized=data.manifest.form(each))
    return [read_captions(data, split, each, store, which=which, policy=policy) for each in langs]


def videos_of_split(data: PreparedData, split: str, store: FeatureStore, policy: str) -> list[str]:
    """The distinct videos of a split that have features."""
    ids = data.ids(split)
    found = find_videos(ids, store, split=split, policy=policy)
    return list(
        {store.stored_id(id_): id_ for id_, has in zip(ids, found, strict=True) if has}.values()
    )


def search(
    matcher: Matcher,
    query: str,
    store: FeatureStore,
    ids: Sequence[str],
    *,
    lang: str | None,
    top: int,
) -> FoundVideos:
    """The `top` videos among `ids` for a raw sentence, best first."""
    if not query.strip() or top < 1:
        raise InputError("--query needs a sentence, and --top must be 1 or more.")
    matcher.check_features(store)
    lang = lang or matcher.guess_lang(query)
    [sentence] = matcher.embed_texts([query], lang=lang)
    cosines = (matcher.embed_videos(store[video] for video in ids) @ sentence).tolist()
    best = sorted(map(FoundVideo, ids, cosines), key=lambda video: -video.cosine)[:top]
    return FoundVideos(query, lang, len(ids), best)
