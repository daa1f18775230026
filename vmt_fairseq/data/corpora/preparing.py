"""From a corpus as it was read to a prepared folder."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vmt_fairseq.data.corpora.caption_table import read_caption_table
from vmt_fairseq.data.corpora.data_bin import LOST_WORD, fitted, is_text_of, read_data_bin
from vmt_fairseq.data.corpora.tables import TableOptions
from vmt_fairseq.data.corpora.text_files import read_sentences
from vmt_fairseq.data.corpus import (
    CaptionRows,
    Split,
    check_shared_videos,
    map_captions,
    place_captions,
)
from vmt_fairseq.data.prepared import Manifest, PreparedData
from vmt_fairseq.data.text.fit import LINES_TO_JUDGE_BY, check_fit, sample_of
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.languages import has_unspaced_script
from vmt_fairseq.data.text.vocabulary import Segmenter, Vocabulary
from vmt_fairseq.data.writing import DEFAULT_VOCAB_SIZE, write_data
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import check_line_counts, refuse_existing

logger = logging.getLogger(__name__)

_MAX_SHARE_UNWRITABLE = 0.01


@dataclass(frozen=True)
class Settings:
    out: Path
    langs: tuple[str, str]
    tokenized: bool = False
    #: Languages, each with a table of other captions.
    caption_files: Sequence[tuple[str, Path]] = ()
    #: Splits, each with a file of further references.
    reference_files: Sequence[tuple[str, Path]] = ()
    #: The folder whose dictionaries are reused, and by language any subwords that it lacks.
    like: Path | None = None
    subwords: Mapping[str, Segmenter] = field(default_factory=dict)
    vocab_size: tuple[int, int] | None = None
    joint_vocab: bool = False
    #: Whether text that does not fit the dictionaries of `like` is refused.
    check_fit: bool = True
    #: That of the files of references.
    encoding: str | None = None
    table_options: TableOptions = field(default_factory=TableOptions)


def prepare(
    read_corpus: Callable[[], tuple[dict[str, Split], CaptionRows]],
    settings: Settings,
    *,
    raw: bool = True,
) -> Manifest:
    """Check the settings, which is quick, and only then read the corpus and write the folder.

    `read_corpus` gives `raw` text, or else text that has the standard form of the settings.
    """
    _check(settings)
    vocabularies = _vocabularies(settings.like, settings) if settings.like else None
    prepared = PreparedData.find(settings.like) if settings.like else None
    if prepared and prepared.manifest.tokenized != settings.tokenized:
        made, fix = ("without", "Leave it out") if settings.tokenized else ("with", "Add it")
        raise InputError(f"{settings.like} was prepared {made} --tokenized. {fix} here too.")

    splits, captions = read_corpus()
    tables = _caption_tables(settings, splits)
    forms = prepared.manifest.forms if prepared else _forms_by_script(splits["train"], settings)
    if raw or forms:
        to_form = _former(settings, forms)
        splits = {name: split.map_text(to_form, settings.langs) for name, split in splits.items()}
        captions = map_captions(captions, to_form)
    if vocabularies:
        if prepared is None:
            for lang, lines in zip(settings.langs, splits["train"].sides, strict=True):
                _check_form(vocabularies[lang], lang, sample_of(lines), settings)
        if settings.check_fit:
            _check_fit(splits, vocabularies, settings)
    return _write(splits, captions, tables, settings, vocabularies, forms)


def adopt(data_bin: Path, id_files: Mapping[str, Path], settings: Settings) -> Manifest:
    """Make prepared data of a folder from `fairseq-preprocess`, with the same tokens."""
    _check(replace(settings, like=data_bin))
    vocabularies = _vocabularies(data_bin, settings)
    splits = read_data_bin(data_bin, vocabularies, id_files)
    tables = _caption_tables(settings, splits)
    if tables and (by_row := [name for name in splits if name not in id_files]):
        raise InputError(
            f"there are no video ids for {name_some(by_row)}, so captions of held-out videos "
            "could reach training. Add --ids, or leave the captions out."
        )
    forms = {}
    for side, lang in enumerate(settings.langs):
        vocabularies[lang] = fitted(vocabularies[lang], lang, splits, side)
        forms[lang] = TextForm.detect(sample_of(splits["train"].sides[side]))
        logger.info(f"the {lang} text is {forms[lang]}")
    for tokenized in (False, True):
        standard = TextForm.standard(tokenized=tokenized)
        if all(form == standard.for_language(lang) for lang, form in forms.items()):
            return _write(splits, {}, tables, replace(settings, tokenized=tokenized), vocabularies)
    return _write(splits, {}, tables, settings, vocabularies, forms)


def _check(settings: Settings) -> None:
    refuse_existing(settings.out, folder=True)
    langs, sizes = settings.langs, settings.vocab_size
    if langs[0].lower() == langs[1].lower():
        raise InputError(f"-s and -t are both {langs[0]}. Give each side a name of its own.")
    for lang, path in settings.caption_files:
        if lang not in langs:
            raise InputError(f"--captions {lang}={path}: use {' or '.join(langs)} as the language.")
    if settings.subwords and not settings.like:
        raise InputError("--bpe-codes and --spm-model go with --like, which has the dictionaries.")
    if settings.joint_vocab and (settings.like or (sizes and sizes[0] != sizes[1])):
        raise InputError("--joint-vocab learns one vocabulary. Give one size, and no --like.")


def _vocabularies(folder: Path, settings: Settings) -> dict[str, Vocabulary]:
    return {
        lang: Vocabulary.load(folder, lang, settings.subwords.get(lang)) for lang in settings.langs
    }


def _caption_tables(settings: Settings, splits: dict[str, Split]) -> CaptionRows:
    held_out = [video for name in splits if name != "train" for video in splits[name].ids or ()]
    tables: CaptionRows = {}
    for lang, path in settings.caption_files:
        rows = read_caption_table(path, lang, settings.table_options, held_out)
        tables.setdefault(lang, []).extend(rows)
    settings.table_options.refuse_unseen_headings()
    return tables


def _forms_by_script(train: Split, settings: Settings) -> dict[str, TextForm]:
    """Nothing if the standard form will do. Moses would cut Thai's marks off their letters."""
    standard = TextForm.standard(tokenized=settings.tokenized)
    by_name = {lang: standard.for_language(lang) for lang in settings.langs}
    sides = zip(settings.langs, train.sides, strict=False)
    forms = by_name | {lang: TextForm() for lang, lines in sides if has_unspaced_script(lines)}
    return {} if forms == by_name else forms


def _former(
    settings: Settings, forms: Mapping[str, TextForm]
) -> Callable[[list[str], str], list[str]]:
    standard = TextForm.standard(tokenized=settings.tokenized)
    return lambda lines, lang: forms.get(lang, standard).apply(lines, lang)


def _write(
    splits: dict[str, Split],
    captions: CaptionRows,
    raw_captions: CaptionRows,
    settings: Settings,
    vocabularies: Mapping[str, Vocabulary] | None,
    forms: Mapping[str, TextForm] | None = None,
) -> Manifest:
    to_form = _former(settings, forms or {})
    for lang, rows in map_captions(raw_captions, to_form).items():
        captions.setdefault(lang, []).extend(rows)
    check_shared_videos(splits)
    place_captions(splits, captions)
    for name, path in settings.reference_files:
        split, lines = _read_references(splits, name, path, settings.encoding)
        lang = settings.langs[1]
        if vocabularies and is_text_of(lines, split.tokens.get(lang), vocabularies[lang]):
            split.target = lines
        elif split.target is None:
            split.target = to_form(lines, lang)
        else:
            split.more_references.append(to_form(lines, lang))
    for name, split in splits.items():
        _fill_references(split)
        if name != "train" and (lost := sum(LOST_WORD in line for line in split.target or ())):
            logger.warning(
                f"{lost:,} references in {name} have lost words to <unk>, which lowers scores a "
                f"little. Restore them with --references {name}=FILE, the text before subwords."
            )
        for lang, lines in zip(settings.langs, split.sides, strict=False):
            if empty := lines.count(""):
                logger.warning(f"{name} has {empty:,} empty {lang} sentences, kept in place")
    manifest = write_data(
        settings.out,
        splits,
        source_lang=settings.langs[0],
        target_lang=settings.langs[1],
        tokenized=settings.tokenized,
        like=vocabularies,
        vocab_size=settings.vocab_size or DEFAULT_VOCAB_SIZE,
        joint=settings.joint_vocab,
        forms=forms,
    )
    if vocabularies:
        _warn_of_unwritable_references(settings.out)
    return manifest


def _read_references(
    splits: dict[str, Split], name: str, path: Path, encoding: str | None
) -> tuple[Split, list[str]]:
    held_out = [each for each in splits if each != "train"]
    if name not in held_out:
        raise InputError(f"--references {name}={path}: name one of {name_some(held_out)}.")
    lines = read_sentences(path, encoding)
    check_line_counts({path: lines, name: splits[name].source})
    return splits[name], lines


def _fill_references(split: Split) -> None:
    """Repeat a reference where a sentence has fewer: an empty one would count as the shortest."""
    for lines in split.more_references:
        lines[:] = [line or first for line, first in zip(lines, split.target or (), strict=True)]


def _check_form(
    vocabulary: Vocabulary, lang: str, lines: Sequence[str], settings: Settings
) -> None:
    """Without a manifest, the dictionary's capitals and escapes are what shows its form."""
    known = "".join(symbol for symbol in vocabulary.symbols if not symbol.startswith("<"))
    if known.islower() and 2 * sum(line != line.lower() for line in lines) > len(lines):
        raise InputError(
            f"the {lang} subwords in {settings.like} are all lower-case, so every capital in this "
            "text would be unknown. Add --tokenized, or lower-case the text."
        )
    escapes = any(symbol.startswith(("&apos;", "&quot;")) for symbol in vocabulary.symbols)
    if escapes and not (has_unspaced_script(lines) or TextForm.detect(lines).moses):
        raise InputError(
            f"dict.{lang}.txt in {settings.like} is for tokenised text, and this text is raw. "
            "Tokenise it, or give --like a folder from `vmt prepare fairseq`, which knows how."
        )


def _check_fit(
    splits: dict[str, Split], vocabularies: Mapping[str, Vocabulary], settings: Settings
) -> None:
    for name, split in splits.items():
        for lang, lines in zip(settings.langs, split.sides, strict=False):
            if name == "train" or len(lines) >= LINES_TO_JUDGE_BY:
                text = f"the {lang} training text" if name == "train" else f"{name}'s {lang} text"
                dictionary = f"dict.{lang}.txt in {settings.like}"
                check_fit(vocabularies[lang], lines, text=text, dictionary=dictionary)


def _warn_of_unwritable_references(folder: Path) -> None:
    """A model cannot write a character that its subwords read as another, such as a curly quote."""
    data = PreparedData(folder)
    lang = data.manifest.target_lang
    vocabulary = Vocabulary.load(folder, lang)
    for name, counts in data.manifest.splits.items():
        if name == "train" or not counts.has_target:
            continue
        lines = data.text(name, lang)
        changed = [
            (line, written)
            for line, tokens in zip(lines, vocabulary.encode_all(lines), strict=True)
            if vocabulary.unk not in tokens and (written := vocabulary.decode(tokens)) != line
        ]
        if len(changed) > _MAX_SHARE_UNWRITABLE * len(lines):
            logger.warning(
                f"the model cannot write {len(changed):,} of the {len(lines):,} references in "
                f"{name} exactly, which lowers scores a little. They are kept as they are:\n"
                f"  reference: {changed[0][0]}\n  at best:   {changed[0][1]}"
            )
