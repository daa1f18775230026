"""Scoring one system's translations, and testing them against a baseline's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vmt_fairseq.data.arguments import as_ids, as_sentence_lists, as_sentences, by_position
from vmt_fairseq.data.corpora.text_files import read_ids_for
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.data.text.languages import bleu_tokenizer_for
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.advice import advise
from vmt_fairseq.evaluation.metrics import (
    DEFAULT_METRICS,
    METRICS,
    TOKENIZERS,
    Bleu,
    MetricSettings,
    metric_names,
)
from vmt_fairseq.evaluation.significance import Bootstrap
from vmt_fairseq.files import check_line_counts, read_lines


@dataclass(frozen=True)
class MetricScore:
    """One metric's score. With a baseline, also its score and the test of the difference."""

    score: float
    signature: str
    baseline: float | None = None
    gain_interval: list[float] | None = None
    p_value: float | None = None


@dataclass(frozen=True)
class Score:
    """The keys of `vmt score --json`. What was not asked for is None.

    `signature` and the fields on the baseline are BLEU's. `metrics` has them for every metric.
    """

    bleu: float
    length_ratio: float
    sentences: int
    signature: str
    metrics: dict[str, MetricScore]
    chrf: float | None = None
    chrf_signature: str | None = None
    ter: float | None = None
    meteor: float | None = None
    cider: float | None = None
    baseline_bleu: float | None = None
    bleu_gain_interval: list[float] | None = None
    p_value: float | None = None
    test_signature: str | None = None

    def as_json(self) -> dict[str, Any]:
        """Without the fields that are None."""
        return asdict(self, dict_factory=lambda items: {k: v for k, v in items if v is not None})


def score(
    hypotheses: Iterable[str],
    references: Iterable[Iterable[str]],
    *,
    lang: str | None = None,
    tokenize: str | None = None,
    baseline: Iterable[str] | None = None,
    ids: Iterable[str | int | None] | None = None,
    metrics: str | Sequence[str] = DEFAULT_METRICS,
    meteor_jar: str | os.PathLike[str] | None = None,
) -> Score:
    """Score translations, and test them against a baseline's.

    :param hypotheses: The system's translation of each line.
    :param references: A list of whole reference translations, each with a sentence for each line.
        A line that has fewer references than others has blanks.
    :param lang: The translations' language, which METEOR needs.
    :param tokenize: BLEU's tokenizer: 13a, char, intl, none or zh. The default is the one that
        suits the references' script.
    :param baseline: Another system's translations, to test the difference against.
    :param ids: Each line's video, or None, so that the test resamples whole videos.
    :param metrics: Some of bleu, chrf, ter, meteor and cider, as a list or with commas between
        them. BLEU is always computed.
    :param meteor_jar: The path of METEOR's jar file. The default is the variable METEOR_JAR.
    """
    hypotheses = as_sentences(hypotheses, "hypotheses")
    references = list(by_position(references, "references", of="lists of sentences"))
    if not references or isinstance(references[0], str):
        raise InputError(
            "give a list of lines for the system, and a list of such lists for the references: "
            "score(hypotheses, [references])."
        )
    references = as_sentence_lists(references, "references")
    outputs = {"the system's output": hypotheses}
    if baseline is not None:
        outputs["the baseline"] = as_sentences(baseline, "baseline")
    texts = outputs | {f"reference {number}": lines for number, lines in enumerate(references, 1)}
    _check_texts(texts)
    video_ids = None if ids is None else as_ids(ids, "ids")
    if video_ids is not None:
        check_line_counts({**outputs, "the list of ids": video_ids})
    if not any(line.strip() for lines in references for line in lines):
        raise InputError("the references hold no text.")
    jar = Path(meteor_jar) if meteor_jar else None
    settings = MetricSettings(_tokenizer(tokenize, references[0]), lang, jar)
    scorers = {name: METRICS[name](settings) for name in metric_names(metrics)}
    statistics = {
        name: [metric.statistics(lines, references) for lines in outputs.values()]
        for name, metric in scorers.items()
    }

    signatures = {name: metric.signature(len(references)) for name, metric in scorers.items()}
    found, test_signature = {}, None
    if baseline is None:
        for name, metric in scorers.items():
            totals = statistics[name][0].sum(axis=0).tolist()
            found[name] = MetricScore(metric.corpus_score(totals), signatures[name])
    else:
        bootstrap = Bootstrap(len(hypotheses), video_ids)
        test_signature = bootstrap.signature
        pairs = [(scorers[name], rows) for name, both in statistics.items() for rows in both]
        resampled = bootstrap.resample(pairs)
        for name, ours, theirs in zip(scorers, resampled[::2], resampled[1::2], strict=True):
            test = bootstrap.test(ours, theirs)
            found[name] = MetricScore(
                ours.score, signatures[name], theirs.score, test.interval, test.p_value
            )
    values = {name: each.score for name, each in found.items()}
    return Score(
        bleu=values["bleu"],
        chrf=values.get("chrf"),
        ter=values.get("ter"),
        meteor=values.get("meteor"),
        cider=values.get("cider"),
        length_ratio=Bleu.length_ratio(statistics["bleu"][0]),
        sentences=len(hypotheses),
        signature=signatures["bleu"],
        chrf_signature=signatures.get("chrf"),
        metrics=found,
        baseline_bleu=found["bleu"].baseline,
        bleu_gain_interval=found["bleu"].gain_interval,
        p_value=found["bleu"].p_value,
        test_signature=test_signature,
    )


def score_files(
    hypotheses: Path,
    references: Sequence[Path],
    *,
    lang: str | None = None,
    tokenize: str | None = None,
    baseline: Path | None = None,
    ids: Path | None = None,
    metrics: str | Sequence[str] = DEFAULT_METRICS,
    meteor_jar: Path | None = None,
) -> Score:
    """`score` for text files, with advice where the tokenizer does not suit them."""
    paths = [hypotheses, *references, *([baseline] if baseline else [])]
    texts = {path: read_lines(path) for path in dict.fromkeys(paths)}
    _check_texts(texts)
    tokenize = _tokenizer(tokenize, texts[references[0]])
    advise(texts, references[0], tokenize)
    return score(
        texts[hypotheses],
        [texts[path] for path in references],
        lang=lang,
        tokenize=tokenize,
        baseline=texts[baseline] if baseline else None,
        ids=read_ids_for(ids, len(texts[hypotheses])) if ids else None,
        metrics=metrics,
        meteor_jar=meteor_jar,
    )


def _check_texts(texts: Mapping[Any, Sequence[str]]) -> None:
    check_line_counts(texts)
    for name, lines in texts.items():
        refuse_subword_marks(lines, name)


def _tokenizer(tokenize: str | None, reference: Sequence[str]) -> str:
    if tokenize is not None and tokenize not in TOKENIZERS:
        raise InputError(f"unknown BLEU tokenizer {tokenize!r}. Use {', '.join(TOKENIZERS)}.")
    return tokenize or bleu_tokenizer_for(reference)
