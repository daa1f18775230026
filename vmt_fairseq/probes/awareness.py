"""Scoring a translator with each sentence's own video, and with shuffled ones."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.languages import bleu_tokenizer_for
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.awareness import AwarenessResult, awareness
from vmt_fairseq.evaluation.metrics import METRICS, MetricSettings
from vmt_fairseq.inference.translator import PreprocessedLines, Translator
from vmt_fairseq.inference.videos import Videos
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.probes.wrong_videos import shuffled

logger = logging.getLogger(__name__)

MAX_SHUFFLES = 100


def probe_awareness(
    translator: Translator,
    data: PreparedData,
    split: str,
    videos: Videos,
    search: Search,
    *,
    measures: Sequence[str],
    shuffles: int,
    seed: int,
    matcher: Matcher | None,
) -> AwarenessResult:
    """Awareness on the sentences of `split` that have a video.

    Each of `measures` is `logprob`, or the name of a metric.
    """
    if not 1 <= shuffles <= MAX_SHUFFLES or seed < 0:
        raise InputError(f"--shuffles runs from 1 to {MAX_SHUFFLES}, and --seed from 0.")
    lang = translator.target_lang
    form = data.manifest.form(lang)
    store, kept = videos.store, videos.seen
    if matcher:
        matcher.check_features(store)
        matcher.check_text(lang, tokenized=form)
    sources, references = (
        PreprocessedLines(lines[index] for index in kept)
        for lines in (data.text(split, translator.source_lang), data.text(split, lang))
    )
    # Ids are taken as the feature file spells them, so that all sentences of one video have the
    # same id.
    ids = [store.stored_id(video) or video for video in videos.ids if video is not None]
    rng = np.random.default_rng(seed)
    orders = [ids, *(shuffled(ids, rng) for _ in range(shuffles))]
    conditions = [Videos(store, [*order]) for order in orders]

    def translate(condition: Videos) -> list[str]:
        seen = condition if translator.reads_video else None
        return translator.translate(sources, videos=seen, **asdict(search))

    scores: dict[str, list[Sequence[float]]] = {
        name: [] for name in measures if translator.reads_video
    }
    settings = MetricSettings(bleu_tokenizer_for(references, tokenized=form.moses))
    metrics = {name: METRICS[name](settings) for name in scores if name != "logprob"}
    translations = []
    for number, condition in enumerate(conditions if scores else []):
        logger.info(f"shuffle {number} of {shuffles}" if number else "with their own videos")
        if "logprob" in scores:
            found = translator.score(
                sources,
                references,
                videos=condition,
                batch_size=search.batch_size,
                max_tokens=search.max_tokens,
            )
            scores["logprob"].append([each.mean for each in found])
        if metrics:
            translations.append(translate(condition))
        for name, metric in metrics.items():
            statistics = metric.statistics(translations[-1], [references])
            scores[name].append(metric.sentence_scores(statistics).tolist())
    if matcher:
        texts = translations[0] if translations else translate(conditions[0])
        scores["similarity"] = [
            matcher.similarity(texts, condition, lang=lang, tokenized=form).tolist()
            for condition in conditions
        ]
    return AwarenessResult(
        measures={name: awareness(own, others, ids) for name, (own, *others) in scores.items()},
        sentences=len(kept),
        shuffles=shuffles,
        reads_video=translator.reads_video,
        split=split,
        sentences_left_out=len(videos.ids) - len(kept),
    )
