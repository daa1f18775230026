"""Verb-sense accuracy on MultiSense (Gella et al. 2019), English to German."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.data.text.form import to_form
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.scoring import Score, score
from vmt_fairseq.files import new_output, read_aligned, read_lines, read_trimmed_lines, write_lines
from vmt_fairseq.probes.german_verbs import verbs
from vmt_fairseq.probes.tagging import plain, tagger

if TYPE_CHECKING:
    from vmt_fairseq.inference.translator import Translator
    from vmt_fairseq.inference.videos import Videos

SOURCES, REFERENCES = "multisense.en.txt", "multisense.de.txt"
IMAGES, VERBS = "images.txt", "gold_german_query_classes.csv"
#: Entries of the verb table that are no infinitive in today's spelling, and the verb meant.
_CORRECTIONS = {
    "bläsen": "blasen",
    "breiten": "ausbreiten",
    "coupieren": "kupieren",
    "einkremen": "eincremen",
    "gezogene": "ziehen",
    "heraustrecken": "herausstrecken",
    "pietschen": "peitschen",
    "plazieren": "platzieren",
    "schlägen": "schlagen",
}


@dataclass(frozen=True)
class SystemResult:
    system: str
    translations: Sequence[str]
    #: Whether each translation has the expected verb.
    hits: list[bool]
    score: Score

    @property
    def accuracy(self) -> float:
        return 100 * sum(self.hits) / len(self.hits)

    def as_json(self) -> dict[str, Any]:
        counts = {"system": self.system, "accuracy": self.accuracy, "correct": sum(self.hits)}
        return counts | self.score.as_json()


@dataclass(frozen=True)
class MultiSense:
    sources: list[str]
    references: list[str]
    images: list[str]
    #: The verb that each sentence's translation should have, as the table spells it.
    expected: list[str]

    @classmethod
    def read(cls, folder: Path) -> "MultiSense":
        tagger("de")  # If it is missing, say so before anything is translated.
        images = read_trimmed_lines(folder / IMAGES)
        if not images:
            raise InputError(f"{folder / IMAGES} names no images.")
        table = _read_verbs(folder / VERBS)
        expected = []
        for number, image in enumerate(images, 1):
            query = _query(image.split("__")[0].replace("_", " "))
            if query not in table:
                raise InputError(
                    f"{folder / IMAGES}, line {number}: {folder / VERBS} has no query {query!r}."
                )
            expected.append(table[query])
        sources, references = (
            read_aligned(folder / name, len(images), IMAGES) for name in (SOURCES, REFERENCES)
        )
        return cls(sources, references, images, expected)

    def read_output(self, path: Path) -> list[str]:
        return read_aligned(path, len(self.images), IMAGES)

    def hits(self, translations: Sequence[str]) -> list[bool]:
        return [
            not verbs(line).isdisjoint({verb.casefold(), _CORRECTIONS.get(verb, verb).casefold()})
            for line, verb in zip(translations, self.expected, strict=True)
        ]

    def translate(
        self, translator: "Translator", search: Search, videos: "Videos | None"
    ) -> list[str]:
        source, target = translator.source_lang, translator.target_lang
        if (language_code(source), language_code(target)) != ("en", "de"):
            raise InputError(
                f"MultiSense is English to German, but the model translates {source} to {target}."
            )
        seen = videos if translator.reads_video else None
        lines = translator.translate(self.sources, videos=seen, keep_lines=True, **asdict(search))
        # Data from a fairseq data-bin may be tokenised in its own way. That is undone, so that the
        # output compares with other systems'.
        form = translator.data.manifest.forms.get(target)
        return form.undo(lines, target) if form else lines

    def evaluate(self, systems: Iterable[tuple[str, Sequence[str]]]) -> list[SystemResult]:
        """Score each named system. The reference comes last, as the best possible result."""
        references, results = _comparable(self.references), []
        for name, translations in [*systems, ("reference", self.references)]:
            lines = _comparable(translations)
            found = score(lines, [references], tokenize="none")
            results.append(SystemResult(name, translations, self.hits(lines), found))
        return results

    def write_details(self, results: Iterable[SystemResult], out: Path) -> None:
        """A JSON line for each system and sentence."""
        rows = (
            {"system": each.system, "line": line, "verb": verb, "correct": hit, "translation": text}
            for each in results
            for line, (verb, hit, text) in enumerate(
                zip(self.expected, each.hits, each.translations, strict=True), 1
            )
        )
        with new_output(out) as path:
            write_lines(path, (json.dumps(row, ensure_ascii=False) for row in rows))


def _comparable(lines: Sequence[str]) -> list[str]:
    """Lower-case and tokenise, so that systems compare whichever form of text they write."""
    return to_form(map(str.lower, lines), "de", tokenized=True)


def _query(text: str) -> str:
    return " ".join(text.lower().split())


def _read_verbs(path: Path) -> dict[str, str]:
    """The German verb for each search query, from which the images take their names."""
    columns = "query", "verb_translation"
    lines = read_lines(path)
    start = next((at for at, line in enumerate(lines) if columns[1] in line.lower()), 0)
    separator = max(",;\t", key="".join(lines[start : start + 1]).count)
    try:
        parsed = csv.reader(lines[start:], delimiter=separator)
        header, *rows = [[_query(cell) for cell in row] for row in parsed] or [[]]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error
    if not set(columns) <= set(header):
        raise InputError(
            f"{path} has no header with the columns {' and '.join(columns)}. "
            "Use the table as MultiSense publishes it."
        )
    table: dict[str, str] = {}
    for number, row in enumerate(rows, start + 2):
        query, verb = (dict(zip(header, row, strict=False)).get(name) for name in columns)
        if query and verb and table.setdefault(query, plain(verb)) != plain(verb):
            raise InputError(
                f"{path}, line {number}: {query!r} has {table[query]!r} and {verb!r}. Keep one."
            )
    return table
