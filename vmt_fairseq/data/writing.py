"""Writing a prepared folder."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from vmt_fairseq.data.corpus import DescribedVideo, Split
from vmt_fairseq.data.overlap import count_in_training
from vmt_fairseq.data.prepared import (
    FORMAT_VERSION,
    MANIFEST,
    Manifest,
    PreparedData,
    SplitCounts,
    image_ids_name,
    reference_name,
)
from vmt_fairseq.data.text.binary import write_binary
from vmt_fairseq.data.text.detokenizer import SYNTHETIC_TAG
from vmt_fairseq.data.text.form import TextForm, one_line
from vmt_fairseq.data.text.languages import bleu_tokenizer_for
from vmt_fairseq.data.text.vocabulary import Vocabulary, untagged
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, write_lines

logger = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 8000


def write_data(
    out: Path,
    splits: dict[str, Split],
    *,
    source_lang: str,
    target_lang: str,
    tokenized: bool,
    like: Path | Mapping[str, Vocabulary] | None = None,
    vocab_size: int | tuple[int, int] = DEFAULT_VOCAB_SIZE,
    joint: bool = False,
    forms: Mapping[str, TextForm] | None = None,
) -> Manifest:
    """Write `splits`, whose text has the data's form already, to the new folder `out`.

    The vocabularies are those of `like`. Or else they are learnt from `train`: one for each
    language, or a `joint` one.
    """
    langs = source_lang, target_lang
    splits = {name: _on_single_lines(split) for name, split in splits.items()}
    manifest = _manifest(splits, langs, tokenized, dict(forms or {}))
    with new_output(Path(out), folder=True) as folder:
        folder.mkdir()
        if like is None:
            sizes = (vocab_size, vocab_size) if isinstance(vocab_size, int) else vocab_size
            like = _learn(splits["train"], langs, sizes, joint)
        elif not isinstance(like, Mapping):
            like = {lang: Vocabulary.load(Path(like), lang) for lang in langs}
        for lang in langs:
            like[lang].save(folder, lang)
        for name, split in splits.items():
            for lang, lines in zip(langs, split.sides, strict=False):
                write_lines(folder / f"{name}.{lang}", lines)
                prefix = folder / f"{name}.{source_lang}-{target_lang}.{lang}"
                _binarize(lines, split.tokens.get(lang), like[lang], prefix)
            for number, lines in enumerate(split.more_references, 2):
                write_lines(folder / reference_name(name, target_lang, number), lines)
            if split.ids is not None:
                write_lines(folder / f"{name}.ids", split.ids)
            for lang in split.counts.captions:
                rows = (f"{video}\t{text}" for video, text in split.captions[lang])
                write_lines(folder / f"{name}.captions.{lang}.tsv", rows)
        write_lines(folder / MANIFEST, [manifest.to_json()])
    return manifest


def write_captions(
    out: Path,
    splits: Mapping[str, Sequence[DescribedVideo]],
    *,
    lang: str,
    form: TextForm,
    bleu_tokenizer: str,
    vocabulary: Vocabulary,
) -> Manifest:
    """Write a folder that has no source, from captions that have the `form` already."""
    counts = {}
    with new_output(out, folder=True) as folder:
        folder.mkdir()
        vocabulary.save(folder, lang)
        for name, videos in splits.items():
            write_lines(folder / f"{name}.ids", (video.id for video in videos))
            if numbers := {each.id: each.image_id for each in videos if each.image_id is not None}:
                write_lines(folder / image_ids_name(name), [json.dumps(numbers, indent=0)])
            others = [f"{video.id}\t{text}" for video in videos for text in video.captions[1:]]
            if others:
                write_lines(folder / f"{name}.captions.{lang}.tsv", others)
            # A held-out split has them again as references, which is how `vmt score` reads them.
            rows = (video.captions[:1] if name == "train" else video.captions for video in videos)
            references = list(zip_longest(*rows, fillvalue=""))
            for number, lines in enumerate(references, 1):
                write_lines(folder / reference_name(name, lang, number), lines)
            counts[name] = SplitCounts(
                pairs=len(videos),
                has_target=bool(references),
                has_ids=True,
                captions={lang: len(others)} if others else {},
                more_references=len(references[1:]),
                in_training=None if name == "train" else 0,
            )
        tokenized = form == TextForm.standard(tokenized=True)
        forms = {} if tokenized or form == TextForm() else {lang: form}
        manifest = Manifest("", lang, tokenized, bleu_tokenizer, counts, FORMAT_VERSION, forms)
        write_lines(folder / MANIFEST, [manifest.to_json()])
    return manifest


def write_like(original: PreparedData, out: Path, splits: dict[str, Split]) -> None:
    """Write `splits` with the languages, text form and vocabularies of `original`."""
    source_lang, target_lang = original.langs
    write_data(
        out,
        splits,
        source_lang=source_lang,
        target_lang=target_lang,
        tokenized=original.manifest.tokenized,
        like=original.folder,
        forms=original.manifest.forms,
    )


def _on_single_lines(split: Split) -> Split:
    return split.map_text(lambda lines, _: [one_line(line) for line in lines], ("", ""))


def _manifest(
    splits: dict[str, Split], langs: tuple[str, str], tokenized: bool, forms: dict[str, TextForm]
) -> Manifest:
    counts = {name: split.counts for name, split in splits.items()}
    train = splits["train"].sides if "train" in splits else []
    for name in counts.keys() - {"train"}:
        counts[name] = replace(
            counts[name], in_training=count_in_training(splits[name].sides, train)
        )
    references = [line for split in splits.values() for line in split.target or ()]
    in_tokens = forms[langs[1]].moses if forms else tokenized
    tokenizer = bleu_tokenizer_for(references, tokenized=in_tokens)
    return Manifest(*langs, tokenized, tokenizer, counts, forms=forms)


def _learn(
    train: Split, langs: tuple[str, str], sizes: tuple[int, int], joint: bool
) -> dict[str, Vocabulary]:
    sentences = train.source, train.target or []
    captions = [[text for _, text in train.captions.get(lang, ())] for lang in langs]
    if joint:
        both = [*sentences[0], *sentences[1]], [*captions[0], *captions[1]]
        return dict.fromkeys(langs, Vocabulary.learn(" and ".join(langs), *both, sizes[0]))
    return {
        lang: Vocabulary.learn(lang, sentences[side], captions[side], sizes[side])
        for side, lang in enumerate(langs)
    }


def _binarize(
    lines: Sequence[str], tokens: list[list[int]] | None, vocabulary: Vocabulary, prefix: Path
) -> None:
    if SYNTHETIC_TAG not in vocabulary and any(line != untagged(line) for line in lines):
        raise InputError(
            f"{prefix.name} has lines tagged {SYNTHETIC_TAG}, which its dictionary lacks. "
            "Leave the tag out, or use a dictionary that `vmt prepare` built."
        )
    tokens = tokens or vocabulary.encode_all(lines)
    write_binary(prefix, tokens, len(vocabulary.symbols))
    unknown, total = vocabulary.count_unknown(lines, tokens)
    logger.info(f"{prefix.name}: {len(lines):,} lines, {total:,} pieces, {unknown:,} unknown")
