"""Reading users' text files, and writing outputs that appear whole or not at all."""

import codecs
import errno
import fcntl
import glob
import gzip
import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError

MAX_TEXT_BYTES = 2**31
_BLOCK_BYTES = 2**20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# UTF-32's mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "UTF-8"),
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text of a file, gzipped if named `.gz`, without its byte-order mark.

    That mark names the encoding. Without one it is `encoding`, which is the value of --encoding,
    or UTF-8 for a file that the option does not apply to.
    """
    content = bytearray()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            # One read up to the limit would reserve that much memory, whatever the file's size.
            while len(content) <= MAX_TEXT_BYTES and (block := file.read(_BLOCK_BYTES)):
                content += block
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds over {MAX_TEXT_BYTES >> 30} GiB of text. Split it.")
    marked = (name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark))
    name = next(marked, encoding or "UTF-8")
    advice = "Save the file as UTF-8" + (", or give its --encoding." if encoding else ".")
    try:
        text = content.decode(name).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {name} is unknown. Give one such as cp1252.") from error
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(name, "replace").count("\n") + 1
        raise InputError(f"{path}, line {line}: not {name}. {advice}") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 does. {advice}")
    return text


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The lines of a text file. A stray CR or U+2028 inside a line does not end it."""
    text = read_text(path, encoding)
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


def check_line_counts(texts: Mapping[Any, Sized]) -> None:
    """Refuse texts that must match line by line, and do not. The keys name them in the message."""
    (first, expected), *others = texts.items()
    for name, lines in others:
        if len(lines) != len(expected):
            raise InputError(
                f"{first} has {len(expected):,} lines, but {name} has {len(lines):,}. "
                "They must match line by line, empty lines included."
            )


def read_aligned(path: Path, count: int, counted: str, encoding: str | None = None) -> list[str]:
    """The lines of a file that matches the `count` lines of `counted`. Empty ones may follow."""
    lines = read_lines(path, encoding)
    if not any(map(str.strip, lines[count:])):
        del lines[count:]
    check_line_counts({path: lines, counted: range(count)})
    return lines


def walk_files(folder: Path) -> Iterator[Path]:
    """The files below `folder` in order, but for hidden ones such as macOS's `._clip.mp4`.

    Links are followed, and each folder is entered once.
    """

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def file_digest(path: Path) -> str:
    """The SHA-256 of a file of any size."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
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


def refuse_replacing_input(path: Path, inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that exists and is one of `inputs`, holds one, or lies in one."""
    if not path.exists():
        return
    real = path.resolve()
    for given in (Path(given) for given in inputs if given is not None and os.path.exists(given)):
        other = given.resolve()
        if path.samefile(given) or real in other.parents or other in real.parents:
            raise InputError(
                f"writing {path} would destroy the input {given}, or part of it. "
                "Choose another name for the output."
            )


@contextmanager
def new_output(
    path: Path,
    *,
    overwrite: bool = False,
    folder: bool = False,
    inputs: Iterable[Path | str | None] = (),
) -> Iterator[Path]:
    """Yield an unused path for a file or a `folder`, and rename it to `path` on success.

    `overwrite` replaces a regular file that is none of the command's `inputs`, and nothing else.
    """
    refuse_replacing_input(path, inputs)
    if not overwrite or not path.is_file():
        refuse_existing(path, folder=folder)
    path = path.resolve()
    with _scratch_folder(path) as scratch:
        try:
            yield scratch / path.name
        except Exception as error:
            if isinstance(error, InputError) or not _is_disk_full(error, scratch):
                raise
            raise InputError(
                f"cannot write {path}: the disk is full, or a quota is used up. "
                "Make room, or write to another disk."
            ) from error
        if not overwrite:
            refuse_existing(path, folder=folder)
        os.replace(scratch / path.name, path)


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`. It is locked while in use, so a killed command's is known."""
    prefix, suffix, lock_name = f".{path.name}.", ".partial", f"{path.name}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only this output's are removed, since locks may not reach the other machines of a cluster.
    for old in path.parent.glob(f"{glob.escape(prefix)}{'[!.]' * 8}{suffix}"):
        with suppress(OSError), open(old / lock_name, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(old)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, suffix=suffix, dir=path.parent))
    try:
        with open(scratch / lock_name, "a") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_disk_full(error: BaseException | None, folder: Path) -> bool:
    """torch and HDF5 hide the system's error behind their own, or drop it."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return True
        error = error.__context__
    return folder.is_dir() and shutil.disk_usage(folder).free < _BLOCK_BYTES
