"""Reading a folder that `fairseq-preprocess` made."""

import logging
import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path

from vmt_fairseq.data.corpora.text_files import read_ids_for
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.ids import row_id
from vmt_fairseq.data.prepared import is_test_set
from vmt_fairseq.data.text.vocabulary import MASK, Vocabulary
from vmt_fairseq.data.text.word_subwords import BpeCodes
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import check_line_counts, read_lines

logger = logging.getLogger(__name__)

#: Stands in the text for an `<unk>` of the binary data, and is encoded as one again.
LOST_WORD = "\u25af"
#: With the right subwords next to no sentence splits otherwise, and with wrong ones most do.
_MAX_SHARE_SPLIT_OTHERWISE = 0.05
_SAMPLE_LINES = 2000


def read_data_bin(
    folder: Path, vocabularies: Mapping[str, Vocabulary], id_files: Mapping[str, Path]
) -> dict[str, Split]:
    """Each split's tokens and their text. `vocabularies` has the source's, then the target's."""
    source_lang, target_lang = vocabularies
    prefixes = _prefixes(folder, source_lang, target_lang)
    if unknown := [name for name in id_files if name not in prefixes]:
        raise InputError(f"--ids {unknown[0]}=: {folder} has only {name_some(list(prefixes))}.")
    splits = {}
    for name, shards in prefixes.items():
        blind = is_test_set(name) and not _exists(f"{shards[0]}.{target_lang}")
        tokens = {
            lang: [row for shard in shards for row in _tokens(f"{shard}.{lang}", vocabulary)]
            for lang, vocabulary in vocabularies.items()
            if lang == source_lang or not blind
        }
        texts = {lang: _text(rows, vocabularies[lang]) for lang, rows in tokens.items()}
        check_line_counts({f"{shards[0]}.{lang}": lines for lang, lines in texts.items()})
        count = len(texts[source_lang])
        if name in id_files:
            ids = read_ids_for(id_files[name], count, f"{name} in {folder}")
        else:
            ids = [row_id(name, row, count) for row in range(1, count + 1)]
        splits[name] = Split(texts[source_lang], texts.get(target_lang), ids, tokens=tokens)
    return splits


def _prefixes(folder: Path, source_lang: str, target_lang: str) -> dict[str, list[Path]]:
    """The files of each split, up to the language. fairseq reads `train1` as part of `train`."""
    found: dict[str, Path] = {}
    for pair in (f"{target_lang}-{source_lang}", f"{source_lang}-{target_lang}"):
        end = f".{pair}.{source_lang}"
        # Beside binary data, a text file of such a name is no split.
        for path in sorted(folder.glob(f"*{end}.idx")) or sorted(folder.glob(f"*{end}")):
            name = path.name.rpartition(end)[0]
            found[name] = folder / f"{name}.{pair}"
    for name in ("train", "valid"):
        if name not in found:
            raise InputError(
                f"{folder} has no {name}.{source_lang}-{target_lang}.{source_lang}.idx. "
                "Give the --destdir of `fairseq-preprocess`, and check -s and -t."
            )
    train = [found.pop("train")]
    while shard := found.pop(f"train{len(train)}", None):
        train.append(shard)
    held_out = {"valid": found.pop("valid"), **found}
    return {"train": train} | {name: [path] for name, path in held_out.items() if name[0] != "."}


def _exists(prefix: str) -> bool:
    """`--dataset-impl raw` writes text under the bare name, and the other kinds an index."""
    return Path(prefix).is_file() or Path(f"{prefix}.idx").is_file()


def _tokens(prefix: str, vocabulary: Vocabulary) -> list[list[int]]:
    from fairseq.data import indexed_dataset

    # fairseq too prefers the text, where both are there.
    if Path(prefix).is_file():
        return [vocabulary.tokens(line.split()) for line in read_lines(Path(prefix))]
    try:
        kind = indexed_dataset.infer_dataset_impl(prefix)
        # Without the `cached` kind's cache, its files read as `lazy` ones.
        dataset = indexed_dataset.make_dataset(prefix, "mmap" if kind == "mmap" else "lazy", True)
        rows = [dataset[row].tolist() for row in range(len(dataset))]
    except Exception as error:  # fairseq checks these files with assertions, or not at all.
        raise InputError(
            f"{prefix}.bin or .idx is missing or damaged. Run `fairseq-preprocess` again."
        ) from error
    if not all(0 <= min(row) <= max(row) < len(vocabulary.symbols) for row in rows if row):
        raise InputError(
            f"{prefix}.bin has tokens beyond the {len(vocabulary.symbols):,} of its dictionary. "
            "Restore the dictionary that it was made with."
        )
    return rows


def _text(rows: list[list[int]], vocabulary: Vocabulary) -> list[str]:
    decode = vocabulary.detokenizer(unknown=LOST_WORD)
    # SentencePiece makes one token of a run of unknown characters, but not of masks.
    return [re.sub(f"(?<={LOST_WORD}){LOST_WORD}", MASK, decode(row)) for row in rows]


def is_text_of(lines: list[str], rows: list[list[int]] | None, vocabulary: Vocabulary) -> bool:
    """Whether binary data was made from these lines, which then have the words that it lost."""
    return rows is not None and _is_few(_differing(lines, rows, vocabulary), lines)


def _differing(lines: list[str], rows: list[list[int]], vocabulary: Vocabulary) -> list[int]:
    """The lines that give other tokens, except where the data has lost a no-break space."""
    subwords, symbols = vocabulary.subwords, vocabulary.symbols
    broken = subwords.broken_pieces if isinstance(subwords, BpeCodes) else set()
    return [
        row
        for row, tokens in enumerate(vocabulary.encode_all(lines))
        if tokens != rows[row] and broken.isdisjoint(symbols[token] for token in rows[row])
    ]


def _is_few(wrong: list[int], lines: list[str]) -> bool:
    return len(wrong) <= _MAX_SHARE_SPLIT_OTHERWISE * len(lines)


def fitted(vocabulary: Vocabulary, lang: str, splits: Mapping[str, Split], side: int) -> Vocabulary:
    """A vocabulary that splits the data's text as the data does. Wrong subwords are refused."""
    lines, rows = [], []
    for split in splits.values():
        if lang in split.tokens:
            step = 1 + len(split.source) // _SAMPLE_LINES
            lines += split.sides[side][::step]
            rows += split.tokens[lang][::step]

    # This text comes from the tokens, so it is normalised already if it ever was to be.
    vocabulary = copy(vocabulary)
    vocabulary.normalizes_punctuation = False
    wrong = _differing(lines, rows, vocabulary)
    if wrong and isinstance(vocabulary.subwords, BpeCodes):
        # Codes are often applied with a vocabulary, which splits rare pieces further.
        used = {vocabulary.symbols[token] for token in set().union(*splits["train"].tokens[lang])}
        limited = Vocabulary(BpeCodes(vocabulary.subwords.codes, used), vocabulary.rows)
        if len(fewer := _differing(lines, rows, limited)) < len(wrong):
            vocabulary, wrong = limited, fewer
    if wrong:
        theirs, ours = (
            " ".join(vocabulary.symbols[token] for token in tokens)
            for tokens in (rows[wrong[0]], vocabulary.encode(lines[wrong[0]]))
        )
        message = (
            f"the given subwords split {len(wrong):,} of {len(lines):,} {lang} sentences "
            f"otherwise than the binary data does:\n  data:  {theirs}\n  given: {ours}"
        )
        if not _is_few(wrong, lines):
            raise InputError(f"{message}\nGive the codes or the model that the data was made with.")
        logger.warning(message)
    return vocabulary
