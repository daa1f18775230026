"""The stretch of a film that each sentence of its subtitles covers, as features."""

from collections.abc import Sequence
from pathlib import Path

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.inference.translator import Translator
from vmt_fairseq.inference.videos import LineVideos
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.subtitles.transcript import Sentence
from vmt_fairseq.video.spans import features_of_spans


def cue_videos(
    film: Path,
    sentences: Sequence[Sentence],
    translator: Translator,
    matcher: Matcher | None,
    backbones: Sequence[str],
) -> tuple[LineVideos | None, LineVideos | None]:
    """Each sentence's features as the translator takes them, and as the matcher does.

    `backbones` stand in for those that a checkpoint names.
    """
    spans = [(each.start_ms / 1000, each.end_ms / 1000) for each in sentences]

    def extract(kind: FeatureKind) -> LineVideos:
        # A pretrained matcher has no record of an extraction, and is its own backbone.
        names = () if kind.backbones and not kind.extraction else backbones
        return features_of_spans(film, spans, kind, backbones=names, device=translator.device)

    if matcher:
        matcher.check_text(translator.target_lang, tokenized=translator.target_form)
    kind = translator.ensemble.feature_kind() if translator.reads_video else None
    seen = extract(kind) if kind else None
    if matcher is None:
        return seen, None
    if kind and kind.extraction and kind == matcher.feature_kind:
        return seen, seen
    return seen, extract(matcher.feature_kind)
