"""CoMMuTE (Futeral et al. 2023): does the picture select the right one of two translations?"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from unicodedata import normalize

import numpy as np

from vmt_fairseq.data.corpora.text_files import read_ids_for
from vmt_fairseq.data.text.form import one_line
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.score_files import read_score_files
from vmt_fairseq.files import check_line_counts, read_filled_lines

if TYPE_CHECKING:
    from vmt_fairseq.inference.translator import Translator
    from vmt_fairseq.inference.videos import Videos
    from vmt_fairseq.matching.matcher import Matcher

IMAGES = "img.order"
Judge = Literal["perplexity", "matcher", "combined"]


@dataclass(frozen=True)
class ContrastiveSet:
    """One language pair's folder, as raw text."""

    folder: Path
    source_lang: str
    target_lang: str
    sources: list[str]
    correct: list[str]
    incorrect: list[str]

    @classmethod
    def read(cls, folder: Path) -> "ContrastiveSet":
        paths = [_only_file(folder, stem) for stem in ("src", "correct", "incorrect")]
        columns = {
            path: [one_line(normalize("NFC", line)) for line in read_filled_lines(path)]
            for path in paths
        }
        check_line_counts(columns)
        return cls(folder, paths[0].suffix[1:], paths[1].suffix[1:], *columns.values())

    def images(self) -> list[str]:
        return read_ids_for(self.folder / IMAGES, len(self.sources))

    def whole_pairs(self, lines: Iterable[int]) -> list[int]:
        """Those of `lines` whose twin, with the two translations swapped, is among them too.

        Only on whole pairs does a model that ignores the picture score 50.
        """
        waiting: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        kept = []
        for line in lines:
            source, right, wrong = self.sources[line], self.correct[line], self.incorrect[line]
            if twins := waiting[source, wrong, right]:
                kept += [twins.pop(), line]
            else:
                waiting[source, right, wrong].append(line)
        if not kept:
            raise InputError(
                f"no whole pair of {self.folder} is left. A pair is two lines with one source and "
                "swapped translations, and with --video-features both need their pictures."
            )
        return sorted(kept)


def _only_file(folder: Path, stem: str) -> Path:
    paths = sorted(folder.glob(f"{stem}.*"))
    # A backup such as `src.en~` or `src.en.bak` is not in another language.
    paths = [path for path in paths if path.stem == stem and not path.name.endswith("~")]
    if len(paths) != 1:
        raise InputError(
            f"{folder} must have one file {stem}.LANG, but has {len(paths)}. Give one language "
            f"pair's folder, such as en-de with src.en, correct.de, incorrect.de and {IMAGES}."
        )
    return paths[0]


@dataclass(frozen=True)
class Accuracy:
    #: In percent.
    accuracy: float
    hits: int
    ties: int
    lines: int

    @classmethod
    def of(cls, scores: np.ndarray) -> "Accuracy":
        """From each line's score of its correct and its incorrect translation. A tie is a miss."""
        correct, incorrect = scores.T
        hits = int((correct > incorrect).sum())
        return cls(100 * hits / len(scores), hits, int((correct == incorrect).sum()), len(scores))


@dataclass(frozen=True)
class CommuteResult:
    #: The last entry uses the most evidence, and is reported as the main result.
    scores: dict[Judge, Accuracy]
    #: None if no translator was run.
    reads_video: bool | None = None
    lines_left_out: int = 0

    def as_json(self) -> dict[str, Any]:
        *_, headline = self.scores.values()
        return asdict(headline) | asdict(self)


def accuracy_of_files(correct: Path, incorrect: Path) -> CommuteResult:
    """Accuracy from the perplexities that another system gave the two translations."""
    perplexities = np.array(read_score_files([correct, incorrect])).T
    if perplexities.min() < 0:
        raise InputError(
            f"{correct} or {incorrect} holds negative numbers, as log-probabilities do. "
            "Give perplexities, of which the lower is the better."
        )
    return CommuteResult({"perplexity": Accuracy.of(-perplexities)})


def probe_commute(
    examples: ContrastiveSet,
    videos: "Videos | None",
    *,
    translator: "Translator | None" = None,
    matcher: "Matcher | None" = None,
    weight: float | None = None,
) -> CommuteResult:
    """Accuracy by a translator's perplexity, by a matcher's cosine, and by both if both are given.

    The combined score is the mean log-probability plus `weight` times the cosine. By default
    `weight` is the matcher's own.
    """
    kept = examples.whole_pairs(videos.seen if videos else range(len(examples.sources)))
    choices = [(examples.correct[line], examples.incorrect[line]) for line in kept]
    videos = videos.select(kept) if videos else None
    scores: dict[Judge, np.ndarray] = {}
    if translator:
        _check_languages(translator, examples)
        sources = [examples.sources[line] for line in kept]
        scores["perplexity"] = _log_probs(translator, sources, choices, videos)
    if matcher and videos:
        matcher.check_features(videos.store)
        cosines = matcher.group_similarity(choices, videos, lang=examples.target_lang)
        scores["matcher"] = np.array(cosines, dtype=float)
        if translator:
            weight = matcher.rerank_weight if weight is None else weight
            scores["combined"] = scores["perplexity"] + weight * scores["matcher"]
    return CommuteResult(
        {judge: Accuracy.of(values) for judge, values in scores.items()},
        reads_video=translator.reads_video if translator else None,
        lines_left_out=len(examples.sources) - len(kept),
    )


def _check_languages(translator: "Translator", examples: ContrastiveSet) -> None:
    ours = translator.source_lang, translator.target_lang
    theirs = examples.source_lang, examples.target_lang
    if [*map(language_code, ours)] != [*map(language_code, theirs)]:
        absent = f"correct.{ours[1]}" if ours[0] == theirs[0] else f"src.{ours[0]}"
        raise InputError(
            f"{examples.folder} has no {absent}. The model translates {ours[0]} to {ours[1]}: "
            "give that pair's folder."
        )


def _log_probs(
    translator: "Translator",
    sources: Sequence[str],
    choices: Sequence[tuple[str, str]],
    videos: "Videos | None",
) -> np.ndarray:
    """The mean log-probability of each line's two translations."""
    seen = videos.ids if videos and translator.reads_video else [None] * len(sources)
    inputs = [
        (line, (sources[line], target, seen[line]))
        for line, targets in enumerate(choices)
        for target in targets
    ]
    # Equal inputs are scored once. In different batches they could round differently, and a model
    # that ignores the picture would then not score exactly 50.
    distinct = {key: line for line, key in inputs}
    found = translator.score(
        [source for source, _, _ in distinct],
        [target for _, target, _ in distinct],
        videos=videos.select(distinct.values()) if videos and translator.reads_video else None,
    )
    score_of = dict(zip(distinct, found, strict=True))
    return np.array([score_of[key].mean for _, key in inputs]).reshape(-1, 2)
