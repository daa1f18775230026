"""A folder as fairseq's releases come: dictionaries and subword models, but no manifest."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from vmt_fairseq.data.prepared import Manifest, PreparedData
from vmt_fairseq.data.text.detokenizer import detect_scheme
from vmt_fairseq.data.text.dictionary_form import form_of_dictionary
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.languages import bleu_tokenizer_for_dictionary
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary, stored_subwords
from vmt_fairseq.data.text.word_subwords import BpeCodes
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import file_digest

logger = logging.getLogger(__name__)

#: These fit the releases' own names, such as `model_dict.128k.txt`, `sentence.bpe.model`,
#: `bpecodes` and `en24k.fastbpe.code`.
_DICTIONARIES = "*dict*.txt"
_SUBWORD_FILES: dict[str, tuple[type[Subwords | BpeCodes], str]] = {
    Subwords.scheme: (Subwords, "*.model"),
    BpeCodes.scheme: (BpeCodes, "*code*"),
}


def dictionaries_in(folder: Path) -> list[Path]:
    return _files(folder, _DICTIONARIES)


class Download(PreparedData):
    """A downloaded model's folder, presented as prepared data without splits."""

    def __init__(self, folder: Path, langs: tuple[str, str]) -> None:
        self.folder = folder
        self._dictionaries = {lang: _dictionary_of(folder, lang) for lang in langs}
        self._subword_files: list[Path] = []
        self._vocabularies = {lang: self._load_vocabulary(lang) for lang in langs}
        forms = {
            lang: form_of_dictionary(vocabulary).for_language(lang)
            for lang, vocabulary in self._vocabularies.items()
        }
        for lang, form in forms.items():
            logger.info(f"{self._dictionaries[lang]} shows that the {lang} text is {form}")
        standard = TextForm.standard(tokenized=True)
        tokenized = all(form == standard.for_language(lang) for lang, form in forms.items())
        target = langs[1]
        bleu_tokenizer = bleu_tokenizer_for_dictionary(
            self._vocabularies[target].symbols, target, tokenized=forms[target].moses
        )
        self.manifest = Manifest(
            *langs, tokenized, bleu_tokenizer, splits={}, forms={} if tokenized else forms
        )

    @property
    def files(self) -> list[Path]:
        return [*super().files, *self._dictionaries.values(), *self._subword_files]

    def dictionary(self, lang: str) -> Path:
        return self._dictionaries[self._known(lang)]

    def vocabulary(self, lang: str) -> Vocabulary:
        return self._vocabularies[self._known(lang)]

    def _load_vocabulary(self, lang: str) -> Vocabulary:
        vocabulary = Vocabulary.read(self._dictionaries[lang])
        subwords, scheme = stored_subwords(self.folder, lang), detect_scheme(vocabulary.symbols)
        if subwords is None and scheme in _SUBWORD_FILES:
            kind, pattern = _SUBWORD_FILES[scheme]
            # GPT-2's `encoder.json` has "code" in its name too.
            found = [path for path in _files(self.folder, pattern) if path.suffix != ".json"]
            path = _the_one(found, lang, self.folder / kind.file_name(lang), "subword model")
            logger.info(f"the {lang} subwords are those of {path}")
            self._subword_files.append(path)
            subwords = kind.load(path)
        return vocabulary.with_subwords(self.folder, lang, subwords)


def _files(folder: Path, pattern: str) -> list[Path]:
    """An archive that was made on a Mac has a hidden `._` file beside each real one."""
    return sorted(path for path in folder.glob(pattern) if path.is_file() and path.name[0] != ".")


def _dictionary_of(folder: Path, lang: str) -> Path:
    own = folder / f"dict.{lang}.txt"
    # The dictionary of another language is no candidate, even where it is the only one.
    shared = [path for path in dictionaries_in(folder) if not path.match("dict.*.txt")]
    return own if own.is_file() else _the_one(shared, lang, own, "dictionary")


def _the_one(paths: Sequence[Path], lang: str, wanted: Path, what: str) -> Path:
    """The file that is named for `lang`, or else the only one. Identical files count as one."""
    named = [path for path in paths if lang in re.split(r"[.\d]", path.name)]
    if len({file_digest(path) for path in named or paths}) == 1:
        return (named or paths)[0]
    if paths:
        names = name_some([path.name for path in paths])
        problem = f"it is unclear which of {names} is the {lang} {what}"
    else:
        problem = f"{wanted.parent} has no {lang} {what}"
    raise InputError(f"{problem}. Save the model's own as {wanted}.")
