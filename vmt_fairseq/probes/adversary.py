"""How much worse a model translates a source that contradicts the picture.

The test is that of Chowdhury and Elliott (2019).
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import one_line
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.data.text.vocabulary import untagged
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.scoring import Score, score
from vmt_fairseq.files import new_output, read_aligned, write_lines
from vmt_fairseq.inference.translator import PreprocessedLines, Translator
from vmt_fairseq.inference.videos import Videos
from vmt_fairseq.probes.adversary_rules import RULES, change_sources

ORIGINAL = "original"
#: A text with a line for each pair of the split, under `ORIGINAL` and under each rule's name.
Versions = dict[str, list[str]]


@dataclass(frozen=True)
class RuleResult:
    touched: int
    #: The score on the sentences that the rule changed, with the translations of their unchanged
    #: sources as the baseline.
    score: Score | None = None

    def change(self, metric: str) -> tuple[float, float]:
        """A metric's score before the rule's change, and after it."""
        assert self.score
        found = self.score.metrics[metric]
        assert found.baseline is not None
        return found.baseline, found.score

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"touched": self.touched}
        if self.score:
            fields |= self.score.as_json()
            for metric in self.score.metrics:
                before, after = self.change(metric)
                fields |= {f"baseline_{metric}": before, f"{metric}_change": after - before}
        return fields


@dataclass(frozen=True)
class AdversaryResult:
    sentences: int
    sentences_left_out: int
    rules: dict[str, RuleResult]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"rules": {name: each.as_json() for name, each in self.rules.items()}}


@dataclass(frozen=True)
class Adversary:
    data: PreparedData
    split: str
    sources: Versions
    #: If given, only the sentences that have a video count.
    videos: Videos | None = None

    @classmethod
    def make(
        cls, data: PreparedData, split: str, seed: int, videos: Videos | None = None
    ) -> "Adversary":
        lang = data.manifest.source_lang
        if language_code(lang) != "en":
            raise InputError(f"the rules change English, but {data.folder}'s source is {lang}.")
        lines = _source(data, split)
        return cls(data, split, {ORIGINAL: lines, **change_sources(lines, seed)}, videos)

    @classmethod
    def read(
        cls, data: PreparedData, split: str, folder: Path, videos: Videos | None = None
    ) -> "Adversary":
        """The sources that `write` put in `folder`."""
        lang = data.manifest.source_lang
        sources = _read_versions(data, split, folder, lang)
        if sources[ORIGINAL] != _source(data, split):
            raise InputError(
                f"{folder / f'{ORIGINAL}.{lang}'} is not the text of {split!r} in {data.folder}. "
                "Give the DATA and --split that --write-sources had."
            )
        return cls(data, split, sources, videos)

    def write(self, out: Path) -> AdversaryResult:
        """Write the sources for another system to translate. The result has only counts."""
        with new_output(out, folder=True) as folder:
            folder.mkdir()
            for name, lines in self.sources.items():
                write_lines(folder / f"{name}.{self.data.manifest.source_lang}", lines)
        return self._result({rule: RuleResult(len(self.touched(rule))) for rule in RULES})

    @property
    def _rows(self) -> Sequence[int]:
        return self.videos.seen if self.videos else range(len(self.sources[ORIGINAL]))

    def touched(self, rule: str) -> list[int]:
        before, after = self.sources[ORIGINAL], self.sources[rule]
        return [row for row in self._rows if before[row] != after[row]]

    def score_outputs(self, folder: Path) -> AdversaryResult:
        """Score the translations that stand beside the sources in `folder`."""
        manifest = self.data.manifest
        lang = manifest.target_lang
        outputs = _read_versions(self.data, self.split, folder, lang)
        preprocessed = {name: manifest.to_form(text, lang) for name, text in outputs.items()}
        return self._score(preprocessed, self.data.references(self.split))

    def score_translator(self, translator: Translator, search: Search) -> AdversaryResult:
        lang, references = self.data.manifest.source_lang, self.data.references(self.split)
        if translator.source_lang != lang:
            raise InputError(
                f"the rules change the {lang} text, "
                f"but the model translates from {translator.source_lang}."
            )

        def system(lines: list[str], rows: list[int]) -> list[str]:
            videos = self.videos.select(rows) if self.videos and translator.reads_video else None
            return translator.translate(PreprocessedLines(lines), videos=videos, **asdict(search))

        return self._score(self.translate(system), references)

    def translate(self, system: Callable[[list[str], list[int]], list[str]]) -> Versions:
        """Translate the changed sentences and their originals in one call of `system`.

        `system` is given the lines, and their rows in the split. Other rows are left empty.
        """
        touched = {rule: self.touched(rule) for rule in RULES}
        wanted = {ORIGINAL: sorted(set().union(*touched.values())), **touched}
        jobs = [(name, row) for name, rows in wanted.items() for row in rows]
        lines = system([self.sources[name][row] for name, row in jobs], [row for _, row in jobs])
        outputs = {name: [""] * len(source) for name, source in self.sources.items()}
        for (name, row), line in zip(jobs, lines, strict=True):
            outputs[name][row] = line
        return outputs

    def _score(self, outputs: Versions, references: list[list[str]]) -> AdversaryResult:
        """Score each rule against the unchanged source, on only the sentences that it changed."""
        ids = self.data.ids(self.split) if self.data.counts(self.split).has_ids else None

        def result(rule: str) -> RuleResult:
            if not (rows := self.touched(rule)):
                return RuleResult(0)
            before, after, *wanted = (
                [text[row] for row in rows]
                for text in (outputs[ORIGINAL], outputs[rule], *references)
            )
            videos = ids and [ids[row] for row in rows]
            tokenize = self.data.manifest.bleu_tokenizer
            found = score(after, wanted, tokenize=tokenize, baseline=before, ids=videos)
            return RuleResult(len(rows), found)

        return self._result({rule: result(rule) for rule in RULES})

    def _result(self, rules: dict[str, RuleResult]) -> AdversaryResult:
        count = len(self._rows)
        return AdversaryResult(count, len(self.sources[ORIGINAL]) - count, rules)


def _source(data: PreparedData, split: str) -> list[str]:
    return [untagged(line) for line in data.text(split, data.manifest.source_lang)]


def _read_versions(data: PreparedData, split: str, folder: Path, lang: str) -> Versions:
    paths = {name: folder / f"{name}.{lang}" for name in (ORIGINAL, *RULES)}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)}. It must hold the files of --write-sources, "
            f"and beside each its translation, ending in .{data.manifest.target_lang}."
        )
    pairs, counted = data.counts(split).pairs, f"split {split!r}"
    return {
        name: [one_line(line) for line in read_aligned(path, pairs, counted)]
        for name, path in paths.items()
    }
