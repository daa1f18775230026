"""The table of metrics. A new metric is one class here, and one entry in `METRICS`."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import sacrebleu
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from tqdm import tqdm

from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.cider import TfIdf, cider_d
from vmt_fairseq.evaluation.meteor_jar import FULLY_SUPPORTED, STEMMED, MeteorJar
from vmt_fairseq.evaluation.ngrams import Sentences, clipped_matches

#: sacreBLEU's other tokenizers download a model or need further packages.
TOKENIZERS = ("13a", "char", "intl", "none", "zh")
#: Sentences that are counted at a time, which bounds the memory.
_BLOCK = 1024
#: One list of lines for each reference translation. A sentence that has fewer has blank lines.
References = Sequence[Sequence[str]]
_Item = TypeVar("_Item")
#: 13a's rules never look past a space, so it is given one word at a time, and words are remembered.
_tokenize_13a = lru_cache(maxsize=2**16)(Tokenizer13a())


@dataclass(frozen=True)
class MetricSettings:
    """What metrics need to know of the text. `tokenize` names one of sacreBLEU's tokenizers."""

    tokenize: str
    lang: str | None = None
    meteor_jar: Path | None = None


class Metric(ABC):
    """A score from statistics that each sentence has, and that add up over sentences."""

    label: ClassVar[str]
    higher_is_better: ClassVar[bool] = True
    #: How many statistics a sentence has.
    width: ClassVar[int]

    def __init__(self, settings: MetricSettings) -> None:
        self.settings = settings

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        """Shape (sentences, width)."""
        rows, references = np.empty((len(hypotheses), self.width)), self._filled(references)
        starts = range(0, len(hypotheses), _BLOCK)
        for start in tqdm(starts, self.label, unit_scale=_BLOCK, delay=5, leave=False):
            block = slice(start, start + _BLOCK)
            rows[block] = self._count(hypotheses[block], [lines[block] for lines in references])
        return rows

    def _filled(self, references: References) -> References:
        """A blank would count as the shortest reference, so one of the others takes its place."""
        firsts = [next(filter(str.strip, row), row[0]) for row in zip(*references, strict=True)]
        return [
            [line if line.strip() else first for line, first in zip(lines, firsts, strict=True)]
            for lines in references
        ]

    @abstractmethod
    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        """`statistics` of one block of sentences."""

    @abstractmethod
    def corpus_score(self, totals: Sequence[float]) -> float:
        """The score, in percent, of sentences whose statistics add up to `totals`."""

    def sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        """Each sentence's own score, in percent."""
        return np.array([self.corpus_score(row) for row in statistics.tolist()])

    @abstractmethod
    def signature(self, references: int) -> str:
        """The settings under which another score compares with this one."""


def as_references(rows: Iterable[Sequence[str]]) -> References:
    """From each sentence's own references, however many it has."""
    return list(zip_longest(*rows, fillvalue=""))


def _signature(scorer: sacrebleu.metrics.base.Metric, references: int) -> str:
    scorer.num_refs = references
    return str(scorer.get_signature())


def _distinct(references: Sequence[_Item]) -> tuple[list[_Item], np.ndarray]:
    """Each reference once, since a reward's hypotheses share theirs, and each one's index there."""
    indices: dict[_Item, int] = {}
    index_of = np.array([indices.setdefault(each, len(indices)) for each in references])
    return list(indices), index_of


def _mean_over_orders(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Both have shape (sentences, orders). A sentence with no order that counts gets zero."""
    return (values * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)


class Bleu(Metric):
    """The statistics are the output's and the reference's length, then matches, then n-grams."""

    label, width = "BLEU", 10

    def __init__(self, settings: MetricSettings) -> None:
        super().__init__(settings)
        self._scorer = sacrebleu.BLEU(tokenize=settings.tokenize)

    def words(self, line: str) -> list[str]:
        if self.settings.tokenize == "13a":
            return " ".join(map(_tokenize_13a, line.rstrip().split(" "))).split()
        return self._scorer.tokenizer(line.rstrip()).split()

    def _tokenized(self, lines: Sequence[str]) -> Sentences:
        if self.settings.tokenize == "char":
            return Sentences.of_characters(lines)
        return Sentences.of_words([self.words(line) for line in lines])

    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        groups, group_of = _distinct(list(zip(*references, strict=True)))
        lines = [*hypotheses, *chain.from_iterable(groups)]
        output, wanted = self._tokenized(lines).split(len(hypotheses))
        # The reference that is closest in length counts, and of two the shorter.
        lengths = np.sort(wanted.lengths.reshape(len(groups), -1))[group_of].T
        closest = lengths[abs(lengths - output.lengths).argmin(axis=0), np.arange(len(hypotheses))]
        matches = clipped_matches(output, wanted, group_of, orders=4, group_size=len(references))
        return np.column_stack([output.lengths, closest, matches, output.ngram_counts(4)])

    def corpus_score(self, totals: Sequence[float]) -> float:
        length, reference_length, *counts = map(round, totals)
        return sacrebleu.BLEU.compute_bleu(
            counts[:4], counts[4:], length, reference_length, "exp"
        ).score

    def sentence_scores(self, statistics: np.ndarray, *, smoothing: str = "exp") -> np.ndarray:
        """sacreBLEU's sentence BLEU, which leaves out the orders that a sentence is too short for.

        Its `exp` smoothing raises the precisions but not the brevity penalty, which favours short
        output. `length-neutral` adds one to the counts from bigrams on, as sacreBLEU's `add-k`
        does, and to the reference's length as well (Nakov et al. 2012).
        """
        if smoothing == "length-neutral":
            statistics = statistics + np.array([0, 1, 0, 1, 1, 1, 0, 1, 1, 1])
        length, reference_length = statistics[:, :2].T
        matches, ngrams = statistics[:, 2:6], statistics[:, 6:]
        # The first order without a match gets half a match, the next a quarter, and so on.
        smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
        log_precision = _mean_over_orders(np.log(smoothed / np.maximum(ngrams, 1)), ngrams > 0)
        log_penalty = np.minimum(1 - reference_length / np.maximum(length, 1), 0)
        return np.where(matches[:, 0] > 0, 100 * np.exp(log_penalty + log_precision), 0)

    @staticmethod
    def length_ratio(statistics: np.ndarray) -> float:
        length, reference_length = statistics[:, :2].sum(axis=0).tolist()
        return length / reference_length if reference_length else 0.0

    def signature(self, references: int) -> str:
        return _signature(self._scorer, references)


class Chrf(Metric):
    """For each order: the output's n-grams, the reference's, and their matches."""

    label, width = "chrF", 18
    _scorer = sacrebleu.CHRF()

    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        output, candidates = Sentences.of_characters(hypotheses), []
        for lines, line_of in map(_distinct, references):
            reference = Sentences.of_characters(lines)
            wanted = reference.ngram_counts(6)[line_of]
            # sacreBLEU leaves out the orders for which the reference is too short.
            given = output.ngram_counts(6) * (wanted > 0)
            matches = clipped_matches(output, reference, line_of, orders=6)
            candidates.append(np.stack([given, wanted, matches], axis=2).reshape(-1, self.width))
        if len(candidates) == 1:
            return candidates[0]
        best = np.argmax([self.sentence_scores(each) for each in candidates], axis=0)
        return np.array(candidates)[best, np.arange(len(hypotheses))]

    def corpus_score(self, totals: Sequence[float]) -> float:
        return self._scorer._compute_score_from_stats([round(total) for total in totals]).score

    def sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        """In sacreBLEU's order of operations, so that both choose the same reference in a tie."""
        given, wanted, matches = (statistics[:, column::3] for column in range(3))
        counted, weight = (given > 0) & (wanted > 0), self._scorer.beta**2
        precision = _mean_over_orders(matches / np.maximum(given, 1), counted)
        recall = _mean_over_orders(matches / np.maximum(wanted, 1), counted)
        divisor = np.where(recall > 0, weight * precision + recall, 1)
        return 100 * ((1 + weight) * precision * recall / divisor)

    def signature(self, references: int) -> str:
        return _signature(self._scorer, references)


class Ter(Metric):
    """The statistics are the edits, and the references' mean length."""

    label, width, higher_is_better = "TER", 2, False

    def __init__(self, settings: MetricSettings) -> None:
        super().__init__(settings)
        self._scorer = sacrebleu.TER()
        # TER splits at spaces, so a whole sentence of Chinese or Thai would be one word.
        self._unspaced = Bleu(settings) if settings.tokenize in ("char", "zh") else None

    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        texts = [hypotheses, *references]
        if self._unspaced:
            texts = [[" ".join(self._unspaced.words(line)) for line in lines] for lines in texts]
        scores = [self._scorer.sentence_score(one, rest) for one, *rest in zip(*texts, strict=True)]
        return np.array([(each.num_edits, each.ref_length) for each in scores])

    def corpus_score(self, totals: Sequence[float]) -> float:
        return self._scorer._compute_score_from_stats(list(totals)).score

    def signature(self, references: int) -> str:
        split = f"split:{self.settings.tokenize}|" if self._unspaced else ""
        return split + _signature(self._scorer, references)


class Meteor(Metric):
    """The official program's own statistics, and its score for them."""

    label, width = "METEOR", 23

    def __init__(self, settings: MetricSettings) -> None:
        super().__init__(settings)
        if not settings.lang:
            raise InputError("METEOR's settings depend on the language. Give it with --lang.")
        code = language_code(settings.lang)
        self._language = {**FULLY_SUPPORTED, **STEMMED}.get(code, "other")
        # METEOR tokenises raw text in the languages that it knows. Any other gets BLEU's words.
        self._normalize = code in FULLY_SUPPORTED and settings.tokenize != "none"
        self._words = str.split if self._normalize else Bleu(settings).words
        self._jar = MeteorJar(settings.meteor_jar, self._language, normalize=self._normalize)

    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        texts = (
            [" ".join(self._words(line)) for line in lines] for lines in (hypotheses, *references)
        )
        rows = np.array(
            [self._jar.statistics(one, rest) for one, *rest in zip(*texts, strict=True)]
        )
        # When METEOR adds sentences up, one that matches whole and in order has no chunk.
        lengths, chunks, matched = rows[:, :2], rows[:, 20], rows[:, 21:]
        chunks[(matched == lengths).all(axis=1) & (chunks == 1)] = 0
        return rows

    def corpus_score(self, totals: Sequence[float]) -> float:
        return 100 * self._jar.score(totals)

    def signature(self, references: int) -> str:
        form = "norm" if self._normalize else f"lower|tok:{self.settings.tokenize}"
        return f"nrefs:{references}|lang:{self._language}|{form}|version:1.5"


class Cider(Metric):
    """The statistics are a sentence's CIDEr-D, and 1 to count it.

    An n-gram weighs more the fewer sentences have it in their references. Those are the references
    that `statistics` is given, unless a `corpus` is, as a batch needs. With `mark_ends`, the end of
    a sentence is a word too.
    """

    label, width = "CIDEr-D", 2

    def __init__(
        self, settings: MetricSettings, corpus: References | None = None, *, mark_ends: bool = False
    ) -> None:
        super().__init__(settings)
        self._bleu, self._end = Bleu(settings), ["</s>"] if mark_ends else []
        self._tf_idf = None
        if corpus is not None:
            self._tf_idf = TfIdf(map(self._tokenized, zip(*corpus, strict=True)))

    def words(self, line: str) -> list[str]:
        """BLEU's words, in lower case and without punctuation, as in COCO's evaluation."""
        words = self._bleu.words(html.unescape(line).lower())
        return [word for word in words if any(map(str.isalnum, word))] + self._end

    def _tokenized(self, references: Sequence[str]) -> list[list[str]]:
        return [self.words(line) for line in references if line.strip()]

    def statistics(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        if self._tf_idf is None:
            return Cider(self.settings, references).statistics(hypotheses, references)
        return super().statistics(hypotheses, references)

    def _filled(self, references: References) -> References:
        """The score is a mean over the references, in which none may count twice."""
        return references

    def _count(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        assert self._tf_idf
        vector = self._tf_idf.vector
        groups, group_of = _distinct(list(zip(*references, strict=True)))
        wanted = [[*map(vector, self._tokenized(group))] for group in groups]
        rows = zip(hypotheses, group_of, strict=True)
        return np.array([(cider_d(vector(self.words(x)), wanted[group]), 1) for x, group in rows])

    def corpus_score(self, totals: Sequence[float]) -> float:
        total, sentences = totals
        return 100 * total / max(sentences, 1)

    def signature(self, references: int) -> str:
        return f"nrefs:{references}|case:lc|punct:no|tok:{self.settings.tokenize}"


METRICS: dict[str, type[Metric]] = {
    "bleu": Bleu,
    "chrf": Chrf,
    "ter": Ter,
    "meteor": Meteor,
    "cider": Cider,
}
DEFAULT_METRICS = ("bleu", "chrf")


def metric_names(wanted: str | Sequence[str]) -> list[str]:
    """The table's names for a list or for `chrF,TER`. BLEU is always there, and comes first."""
    given = wanted.replace(",", " ").split() if isinstance(wanted, str) else wanted
    names = list(dict.fromkeys(["bleu", *(name.lower() for name in given)]))
    for name in names:
        if name not in METRICS:
            raise InputError(f"unknown metric {name!r}. Use {', '.join(METRICS)}.")
    return names
