"""Reading a corpus from files of one sentence, or one video id, a line."""

import re
from pathlib import Path

from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.ids import clean_id
from vmt_fairseq.data.prepared import is_test_set
from vmt_fairseq.data.text.form import one_line, refuse_subword_marks
from vmt_fairseq.data.text.subwords import MAX_SENTENCE_CHARACTERS
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import check_line_counts, read_aligned, read_lines

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def clean_sentence(text: str, place: str) -> str:
    if len(text) > MAX_SENTENCE_CHARACTERS:
        raise InputError(
            f"{place} has {len(text):,} characters, and the limit is "
            f"{MAX_SENTENCE_CHARACTERS:,}. Give one sentence at a time."
        )
    if found := _NOT_TEXT.search(text):
        raise InputError(f"{place} holds {found[0]!a}, which is no character. Remove it.")
    # Joining files that each start with a byte-order mark leaves marks in the middle.
    return one_line(text.removeprefix("\ufeff"))


def read_sentences(path: Path, encoding: str | None = None) -> list[str]:
    lines = enumerate(read_lines(path, encoding), 1)
    sentences = [clean_sentence(line, f"{path}, line {number}") for number, line in lines]
    refuse_subword_marks(sentences, path)
    return sentences


def read_id_list(path: Path, encoding: str | None = None) -> list[str]:
    return _clean_ids(read_lines(path, encoding), path)


def read_ids_for(
    path: Path, count: int, counted: str = "the text", encoding: str | None = None
) -> list[str]:
    """The video of each of the `count` lines of `counted`; empty for a line that has none."""
    return _clean_ids(read_aligned(path, count, counted, encoding), path)


def _clean_ids(lines: list[str], path: Path) -> list[str]:
    return [clean_id(line, f"{path}, line {number}") for number, line in enumerate(lines, 1)]


def find_file(name: str | Path) -> Path | None:
    """The file `name`, or else its gzipped form."""
    return next((path for path in (Path(name), Path(f"{name}.gz")) if path.is_file()), None)


def read_split(
    source: Path, target: Path | None, ids: Path | None, encoding: str | None = None
) -> Split:
    files = {path: read_sentences(path, encoding) for path in (source, target) if path}
    if ids:
        files[ids] = read_id_list(ids, encoding)
    check_line_counts(files)
    if not files[source]:
        raise InputError(f"{source} is empty.")
    return Split(files[source], files[target] if target else None, files[ids] if ids else None)


def read_prefix(
    prefix: str, name: str, langs: tuple[str, str], encoding: str | None = None
) -> Split:
    """PREFIX.<source>, PREFIX.<target> (optional for a test set) and PREFIX.ids (optional)."""
    source, target, ids = (find_file(f"{prefix}.{suffix}") for suffix in (*langs, "ids"))
    if source is None or (target is None and not is_test_set(name)):
        raise InputError(
            f"there is no file {prefix}.{langs[source is not None]}. "
            f"Give {name} as the files' path without the language at its end."
        )
    return read_split(source, target, ids, encoding)
