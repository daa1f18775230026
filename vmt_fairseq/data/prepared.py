"""Reading a folder that `vmt prepare` wrote."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from vmt_fairseq.data.overlap import count_in_training
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.gpt2_bpe import ENCODER, MERGES, Gpt2Bpe
from vmt_fairseq.data.text.languages import bleu_tokenizer_for
from vmt_fairseq.data.text.punctuation import record_name
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary, untagged
from vmt_fairseq.data.text.word_subwords import BpeCodes, WholeWords
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines, read_text

#: Format 3 adds folders that have no source. Others keep format 2, which more releases can read.
FORMAT_VERSION, _FORMAT_WITH_SOURCE = 3, 2
MANIFEST = "manifest.json"
#: A multilingual model's subwords are too many to learn embeddings for on captions.
_MAX_REUSED_PIECES = 50_000
_LEARNT_PIECES = 8000


def is_test_set(split: str) -> bool:
    return split not in ("train", "valid")


def reference_name(split: str, lang: str, number: int) -> str:
    """The file of a split's references, counted from 1."""
    return f"{split}.{lang}" if number == 1 else f"{split}.ref{number}.{lang}"


def image_ids_name(split: str) -> str:
    return f"{split}.image_ids.json"


@dataclass(frozen=True)
class SplitCounts:
    pairs: int
    has_target: bool
    has_ids: bool
    captions: dict[str, int] = field(default_factory=dict)
    #: How many of the pairs, all at the end of the split, are back-translations.
    synthetic: int = 0
    #: How many translations each source has besides its target.
    more_references: int = 0
    #: How many of a held-out split's pairs stand in `train` too. Format 1 does not say.
    in_training: int | None = None


@dataclass(frozen=True)
class Manifest:
    #: Empty in a folder of captions. Its pairs are the videos, each with its first caption.
    source_lang: str
    target_lang: str
    #: Whether the text is lower-cased and Moses-tokenised.
    tokenized: bool
    bleu_tokenizer: str
    splits: dict[str, SplitCounts]
    format_version: int = _FORMAT_WITH_SOURCE
    #: Each language's form, where the data came with one that `tokenized` does not describe.
    forms: dict[str, TextForm] = field(default_factory=dict)

    def form(self, lang: str) -> TextForm:
        return self.forms.get(lang) or TextForm.standard(tokenized=self.tokenized)

    def to_form(self, lines: Iterable[str], lang: str) -> list[str]:
        """Raw text in the form that the data has."""
        return self.form(lang).apply(lines, lang)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            fields = json.loads(read_text(path))
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has data format {fields['format_version']}. Upgrade vmt-fairseq."
                )
            splits = {name: SplitCounts(**counts) for name, counts in fields["splits"].items()}
            forms = {lang: TextForm(**form) for lang, form in fields.get("forms", {}).items()}
            return cls(**{**fields, "splits": splits, "forms": forms})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Run `vmt prepare` again.") from error


class PreparedData:
    """The files of a prepared folder, each checked against its manifest when read."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{folder} has no {MANIFEST}. Give a folder made by `vmt prepare`.")
        self.manifest = Manifest.read(self.folder / MANIFEST)
        if self.manifest.format_version == 1:
            self._correct_bleu_tokenizer()

    def _correct_bleu_tokenizer(self) -> None:
        """Format 1 chose it by the language's name, which is wrong for Thai or for `tgt`."""
        references = self.folder / f"valid.{self.manifest.target_lang}"
        if references.is_file():
            right = bleu_tokenizer_for(read_lines(references), tokenized=self.manifest.tokenized)
            self.manifest = dataclasses.replace(self.manifest, bleu_tokenizer=right)

    @classmethod
    def find(cls, folder: str | Path) -> "PreparedData | None":
        """None for a folder that something else, such as `fairseq-preprocess`, made."""
        path = Path(folder) / MANIFEST
        if not path.is_file():
            return None
        # Speech corpora often have a manifest.json of their own.
        with open(path, "rb") as file:
            ours = b'"bleu_tokenizer"' in file.read(4096) or any(Path(folder).glob("spm.*.model"))
        return cls(folder) if ours else None

    @property
    def langs(self) -> tuple[str, str]:
        """The source and the target. Whatever asks for both cannot use a folder of captions."""
        if not self.manifest.source_lang:
            raise InputError(
                f"{self.folder} holds captions, and no text to translate. It serves "
                "--task video_captioning, `vmt caption` and matchers."
            )
        return self.manifest.source_lang, self.manifest.target_lang

    @property
    def languages(self) -> list[str]:
        """The source, if there is one, and the target."""
        return [*filter(None, (self.manifest.source_lang, self.manifest.target_lang))]

    def languages_of(self, split: str) -> list[str]:
        """Those in which a split has text."""
        return self.languages if self.counts(split).has_target else self.languages[:-1]

    @property
    def test_sets(self) -> list[str]:
        return [name for name in self.manifest.splits if is_test_set(name)]

    @property
    def files(self) -> list[Path]:
        """The files that `vmt prepare` wrote, without any that a user has put beside them."""
        names = [MANIFEST, ENCODER, MERGES]
        for lang in self.languages:
            names += f"dict.{lang}.txt", Subwords.file_name(lang), BpeCodes.file_name(lang)
            names += f"bpe.{lang}.allowed", record_name(lang)
        for split, counts in self.manifest.splits.items():
            names += f"{split}.ids", image_ids_name(split)
            numbers = range(2, 2 + counts.more_references)
            names += (reference_name(split, self.languages[-1], number) for number in numbers)
            for lang in self.languages:
                binary = f"{split}.{'-'.join(self.languages)}.{lang}"
                names += f"{split}.{lang}", f"{split}.captions.{lang}.tsv"
                names += f"{binary}.bin", f"{binary}.idx"
        return [path for name in names if (path := self.folder / name).is_file()]

    def counts(self, split: str) -> SplitCounts:
        if split not in self.manifest.splits:
            known = ", ".join(self.manifest.splits) or "none"
            raise InputError(f"{self.folder} has no split {split!r}. It has: {known}.")
        return self.manifest.splits[split]

    def subword_model(self, lang: str) -> Path:
        return self.folder / Subwords.file_name(self._known(lang))

    def scheme(self, lang: str) -> str:
        """How a language's words are split: one of the detokenizer's `SCHEMES`."""
        for kind in (Subwords, BpeCodes):
            if (self.folder / kind.file_name(self._known(lang))).is_file():
                return kind.scheme
        if Gpt2Bpe.is_in(self.folder):
            return self.vocabulary(lang).scheme
        return WholeWords.scheme

    def needs_full_width(self, lang: str) -> bool:
        """Whether decoded text must get back the full-width punctuation that the corpus has."""
        if self.scheme(lang) != Subwords.scheme:
            return False
        return self.vocabulary(lang).full_width

    def sentencepiece_model(self, lang: str) -> bytes:
        """The language's SentencePiece model, or else one learnt from its training text."""
        if self.scheme(lang) == Subwords.scheme:
            own = Subwords.load(self.subword_model(lang))
            if len(own.pieces) <= _MAX_REUSED_PIECES:
                return own.model_bytes
        lines = [*map(untagged, self.text("train", lang))]
        lines += (text for _, text in self.captions("train", lang))
        size = max(_LEARNT_PIECES, 2 * len(set().union(*lines)))
        return Subwords.train(lines, size, name=f"the {lang} training text").model_bytes

    def dictionary(self, lang: str) -> Path:
        return self.folder / f"dict.{self._known(lang)}.txt"

    def vocabulary(self, lang: str) -> Vocabulary:
        return Vocabulary.load(self.folder, self._known(lang))

    def text(self, split: str, lang: str) -> list[str]:
        """One side of a split's pairs, as plain text."""
        counts = self.counts(split)
        if self._known(lang) == self.manifest.target_lang:
            self._check_target(split)
        return self._lines(f"{split}.{lang}", counts.pairs)

    def reference_files(self, split: str) -> list[Path]:
        """The target side of a split, and then its other translations."""
        self._check_target(split)
        numbers = range(1, 2 + self.counts(split).more_references)
        lang = self.manifest.target_lang
        return [self.folder / reference_name(split, lang, number) for number in numbers]

    def references(self, split: str) -> list[list[str]]:
        """The lines of each of `reference_files`."""
        pairs = self.counts(split).pairs
        return [self._lines(path.name, pairs) for path in self.reference_files(split)]

    def pairs_in_training(self, split: str) -> int:
        """How many of a held-out split's pairs stand in `train` too."""
        counts = self.counts(split)
        if counts.in_training is not None or "train" not in self.manifest.splits:
            return counts.in_training or 0
        langs = self.langs if counts.has_target else self.langs[:1]
        held_out, train = ([self.text(name, lang) for lang in langs] for name in (split, "train"))
        return count_in_training(held_out, train)

    def ids(self, split: str) -> list[str]:
        """The video of each pair; empty for a pair that has none."""
        counts = self.counts(split)
        if not counts.has_ids:
            raise InputError(
                f"split {split!r} of {self.folder} has no video ids. "
                "Prepare it again with an .ids file beside the text."
            )
        return self._lines(f"{split}.ids", counts.pairs)

    def image_ids(self, split: str) -> dict[str, int | str]:
        """What COCO's evaluation calls each video, if the captions came from a file that says."""
        path = self.folder / image_ids_name(split)
        try:
            return dict(json.loads(read_text(path))) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged. Run `vmt prepare` again.") from error

    def captions(self, split: str, lang: str) -> list[tuple[str, str]]:
        """The (video id, caption) rows that are not translations."""
        count = self.counts(split).captions.get(lang, 0)
        rows = self._lines(f"{split}.captions.{lang}.tsv", count) if count else []
        return [(video, text) for video, _, text in (row.partition("\t") for row in rows)]

    def _check_target(self, split: str) -> None:
        if not self.counts(split).has_target:
            raise InputError(f"split {split!r} of {self.folder} has no {self.languages[-1]} text.")

    def _known(self, lang: str) -> str:
        # An empty name is the source of a folder of captions, which `langs` refuses.
        known = self.languages if lang else self.langs
        if lang not in known:
            raise InputError(f"{self.folder} holds {' and '.join(known)}, not {lang!r}.")
        return lang

    def _lines(self, name: str, expected: int) -> list[str]:
        lines = read_lines(self.folder / name)
        if len(lines) != expected:
            raise InputError(
                f"{self.folder / name} has {len(lines):,} lines, but {MANIFEST} counts "
                f"{expected:,}. Run `vmt prepare` again."
            )
        return lines
