"""Reading users' text files, and writing outputs that appear whole or not at all."""

import gzip
import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vmt_fairseq.errors import InputError

MAX_TEXT_BYTES = 2**31


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, gzipped if named `.gz`, without its byte-order mark."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds over {MAX_TEXT_BYTES >> 30} GiB of text. Split it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8 text.")
    return text


def read_lines(path: Path) -> list[str]:
    """The lines of a text file. A stray CR or U+2028 inside a line does not end it."""
    text = read_text(path)
    lines = text.split("\n" if "\n" in text else "\r")
    if not lines[-1]:
        lines.pop()
    return [line.rstrip("\r") for line in lines]


def read_trimmed_lines(path: Path) -> list[str]:
    """A file's lines without the space round them, and without the empty ones at its end."""
    lines = [line.strip() for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def read_filled_lines(path: Path) -> list[str]:
    """The lines of a file in which each must hold something. Empty ones at the end do no harm."""
    lines = read_trimmed_lines(path)
    if not lines or not all(lines):
        raise InputError(f"{path}, line {[*lines, ''].index('') + 1} is empty. Fill or remove it.")
    return lines


def read_aligned(path: Path, count: int, counted: str) -> list[str]:
    """The `count` lines of a file. Empty ones may follow them."""
    lines = read_lines(path)
    if len(lines) < count or any(map(str.strip, lines[count:])):
        raise InputError(
            f"{path} has {len(lines):,} lines, but {counted} has {count:,}. "
            "They must match line by line, empty lines included."
        )
    return lines[:count]


def read_ids(path: Path, count: int) -> list[str]:
    """The video of each of `count` lines of text; empty for a line that has none."""
    return [line.strip() for line in read_aligned(path, count, "the text")]


def file_digest(path: Path) -> str:
    """The SHA-256 of a file of any size."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write UTF-8 with LF line ends. Wrap it in `new_output` for a user-visible file."""
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def refuse_existing(path: Path, *, folder: bool = False) -> None:
    """Refuse a path that is taken. An output that is a `folder` may replace an empty one."""
    if not path.exists():
        return
    if path.is_file() or (folder and path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} exists already. Remove it, or choose another name.")
    if not (folder and path.is_dir()):
        raise InputError(f"{path} exists already, as a folder or a device. Name a new file.")
    if os.path.ismount(path.resolve()) or path.samefile("."):
        raise InputError(f"{path} cannot be replaced by the output. Name a new folder inside it.")


@contextmanager
def new_output(path: Path, *, overwrite: bool = False, folder: bool = False) -> Iterator[Path]:
    """Yield an unused path for a file or a `folder`, and rename it to `path` on success.

    `overwrite` replaces a regular file, and nothing else.
    """
    if not overwrite or not path.is_file():
        refuse_existing(path, folder=folder)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent))
    try:
        yield scratch / path.name
        if not overwrite:
            refuse_existing(path, folder=folder)
        os.replace(scratch / path.name, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
