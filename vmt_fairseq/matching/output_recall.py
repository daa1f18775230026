"""How often a system's own sentences find their videos."""

from itertools import compress
from pathlib import Path

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.video_dataset import find_videos
from vmt_fairseq.files import check_line_counts, read_lines
from vmt_fairseq.matching.captions import Captions
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.matching.retrieval import CaptionRecall, caption_recall


def output_recall(
    matcher: Matcher,
    hypotheses: Path,
    data: PreparedData,
    split: str,
    store: FeatureStore,
    *,
    lang: str | None,
    policy: str,
) -> CaptionRecall:
    """`hypotheses` has a line for each of the split's. A blank line counts like any other."""
    lang = lang or data.manifest.target_lang
    form, ids, lines = data.manifest.form(lang), data.ids(split), read_lines(hypotheses)
    check_line_counts({hypotheses: lines, f"split {split}": ids})
    matcher.check_features(store)
    matcher.check_text(lang, tokenized=form)
    found = find_videos(ids, store, split=split, policy=policy)
    videos = [store.stored_id(video) or video for video in compress(ids, found)]
    captions = Captions(lang, form, videos, [*compress(lines, found)], len(ids) - len(videos))
    return caption_recall(matcher, captions, store)
