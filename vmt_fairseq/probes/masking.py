"""A copy of prepared data with source words masked (Caglayan et al. 2019)."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tqdm import tqdm

from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import one_line
from vmt_fairseq.data.text.languages import is_unspaced
from vmt_fairseq.data.text.vocabulary import MASK, untagged
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import refuse_existing
from vmt_fairseq.probes.mask_rules import MaskRule, MaskSpan, word_spans

logger = logging.getLogger(__name__)


@dataclass
class MaskCounts:
    """The counts of one split, over the pairs that were kept."""

    sentences: int = 0
    masked_sentences: int = 0
    words: int = 0
    masked_words: int = 0
    #: Pairs left out because they have no features.
    dropped: int = 0


def mask_data(
    data: PreparedData, out: Path, rule: MaskRule, features: FeatureStore | None = None
) -> dict[str, MaskCounts]:
    """Write `data` to `out` with the words that `rule` finds masked, in every split."""
    refuse_existing(out, folder=True)
    source_lang = data.manifest.source_lang
    spaced = data.manifest.form(source_lang).moses and not is_unspaced(source_lang)
    splits, report = {}, {}
    for name in data.manifest.splits:
        split = Split.read(data, name)
        if split.captions.pop(source_lang, None):
            logger.info(f"{name}: the {source_lang} captions are left out, as they are unmasked")
        rows: Sequence[int] = range(len(split.source))
        if features is not None:
            split, rows = _with_features(split, features)
        counts = report[name] = MaskCounts(len(rows), dropped=data.counts(name).pairs - len(rows))
        if not rows and name == "train":
            raise InputError(
                f"no training pair of {data.folder} has features. The split needs video ids, "
                "and the feature file must name its videos as train.ids does."
            )
        if not rows:
            logger.warning(f"{name} is left out, because none of its pairs has features")
            continue
        source = []
        for row, line in zip(
            tqdm(rows, name, leave=False, disable=None), split.source, strict=True
        ):
            text = untagged(line)
            spans = rule(name, row, text)
            starts = [word.start for word in word_spans(text, source_lang)]
            touched = (
                range(bisect_right(starts, span.start) - 1, bisect_left(starts, span.end))
                for span in spans
            )
            counts.words += len(starts)
            counts.masked_words += len(set().union(*touched))
            counts.masked_sentences += bool(spans)
            tag = line.removesuffix(text)
            source.append(tag + mask_spans(text, spans, spaced=spaced))
        splits[name] = replace(split, source=source)
    if not any(counts.masked_words for counts in report.values()):
        raise InputError(f"no word of the {source_lang} text would be masked. Check the rule.")
    write_like(data, out, splits)
    return report


def mask_spans(text: str, spans: Sequence[MaskSpan], *, spaced: bool) -> str:
    """`text` with each span replaced by its `stand_in`, or else by a mask for each of its words.

    If `spaced`, as for tokenised text, spaces separate a mask from what is next to it.
    """
    parts, done, gap = [], 0, " " if spaced else ""
    for start, end, stand_in in spans:
        masks = " ".join(MASK for _ in text[start:end].split())
        parts += [text[done:start], stand_in or f"{gap}{masks}{gap}"]
        done = end
    return one_line("".join([*parts, text[done:]]))


def _with_features(split: Split, features: FeatureStore) -> tuple[Split, list[int]]:
    """The part of a split whose videos have features, and the rows that it came from."""
    present = cache(features.__contains__)
    rows = [row for row, video in enumerate(split.ids or ()) if present(video)]
    captions = {
        lang: [(video, text) for video, text in found if present(video)]
        for lang, found in split.captions.items()
    }
    return replace(split.select(rows), captions=captions), rows
