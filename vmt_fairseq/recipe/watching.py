"""The files that a stage reads, their digests, and noticing when they change."""

import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import file_digest, walk_files
from vmt_fairseq.recipe.records import DIGESTS, read_fields
from vmt_fairseq.recipe.stage import HERE, MODULES, PLUGIN, File, Stage

#: The digest of a newer file is not cached, since it could change again and keep its timestamps.
_SETTLED_NANOSECONDS = 2 * 10**9
_PREFIX_OPTIONS = ("--train", "--valid", "--test")
#: After these options of our programs, even a plain word such as `model` can name a folder.
#: After the others it cannot, so that `--bleu-smoothing exp` does not read a folder `exp`.
_FOLDER_OPTIONS = (
    *("", *_PREFIX_OPTIONS, "--like", "--path", "--rerank", "--user-dir"),
    *("--backbone", "--commute"),
)
_FOLDER_ENDINGS = ("-path", "-file", "-model", "-features", "-ids", "-codes", "-text")
#: Where fairseq-train writes its logs. Trainings often share such a place, and never read it.
_TRAINING_LOGS = ("--log-file", "--tensorboard-logdir", "--aim-repo")
_SEPARATORS = re.compile(r"""[\s=:,;|&<>()'"]""")
_SLASH_OR_SUFFIX = re.compile(r"/|\w\.[A-Za-z]")
#: This stands in place of the digest of a path at which there is nothing.
_ABSENT = "absent"


def files_of_prefix(path: Path) -> list[Path]:
    """`train.en` and `train.de` for `train`."""
    found = path.parent.glob(f"{glob.escape(path.name)}.*")
    return sorted(file for file in found if file.is_file())


def files_at(path: Path, *, python_caches: bool = False) -> list[Path]:
    """A file, the files under a folder, or else those of a prefix."""
    if not path.exists():
        return files_of_prefix(path)
    if not path.is_dir():
        return [path]
    files = (file for file in walk_files(path) if file.is_file())
    return [file for file in files if python_caches or file.parent.name != "__pycache__"]


@dataclass(frozen=True)
class Place:
    """A path that a stage reads."""

    path: Path
    #: If set, the place stands for the files `PATH.*`, and not for the file or folder `PATH`.
    beside: bool = False

    @property
    def files(self) -> list[Path]:
        return files_of_prefix(self.path) if self.beside else files_at(self.path)


def may_be_prefix(stage: Stage, option: str) -> bool:
    """Whether `train` may mean `train.en` here. For a program that is not ours, it always may."""
    if stage.program not in MODULES:
        return True
    return stage.vmt_command == "prepare text" and option in _PREFIX_OPTIONS


def watched_places(stage: Stage, out: Path) -> dict[str, Place]:
    """The paths that a stage may read, other than the recipe's inputs and other stages' files.

    They are named as the command spells them, so that a name still holds after the run is moved.
    """
    places = {}
    for number, (option, word) in enumerate(stage.values):
        for count, file in enumerate(word.files):
            is_read = file.maker != HERE and file.path and file.locate(out).exists()
            if is_read and may_be_prefix(stage, option):
                places[f"beside input {number}.{count}"] = Place(file.locate(out), beside=True)
        for text in () if word.files else _spelt_paths(stage, option, word.spell()):
            if (path := _outside_stage(text, stage, out)) is None:
                continue
            if os.path.isfile(path) or os.path.isdir(path):
                places[text] = Place(path)
            if may_be_prefix(stage, option) and (text in places or files_of_prefix(path)):
                places[f"{text}.*"] = Place(path, beside=True)
    for text, path in _embedded_paths(stage, out).items():
        if os.path.isfile(path):
            places[text] = Place(path)
    return places


def absent_paths(stage: Stage, out: Path) -> dict[str, str]:
    """The paths in a command at which there is nothing. A file that appears there is a change."""
    paths = _embedded_paths(stage, out).items()
    return {
        text: _ABSENT for text, path in paths if not (os.path.exists(path) or files_of_prefix(path))
    }


def _outside_stage(text: str, stage: Stage, out: Path) -> Path | None:
    """The path `text`, unless it holds the stage's folder or lies in it, and so has its outputs."""
    path = Path(os.path.abspath(text))
    has_outputs = out.resolve().is_relative_to(path.resolve())
    return None if has_outputs or path.is_relative_to(out / stage.name) else path


def _embedded_paths(stage: Stage, out: Path) -> dict[str, Path]:
    """What looks like a path anywhere in a command, as in `./clean.sh` or `sh -c 'cat a.txt'`."""
    words = [stage.words[0], *(word for each, word in stage.values if not _is_log(stage, each))]
    # The null character marks the recipe's own files, since no path can hold it.
    spelt = (
        word.spell(lambda file: "\0" + (file.path if file.maker == HERE else "")) for word in words
    )
    texts = (text for word in spelt for text in _SEPARATORS.split(word) if _can_be_path(text))
    return {
        text: path
        for text in texts
        if _SLASH_OR_SUFFIX.search(text) and (path := _outside_stage(text, stage, out))
    }


def _is_log(stage: Stage, option: str) -> bool:
    return stage.trains and option in _TRAINING_LOGS


def _can_be_path(text: str) -> bool:
    return 0 < len(text) < 4096 and "\0" not in text and max(map(len, text.split("/"))) <= 250


def _spelt_paths(stage: Stage, option: str, value: str) -> Iterator[str]:
    """The parts of an argument that may be paths, although the recipe does not say so."""
    if _is_log(stage, option) or (option, value) == ("--user-dir", PLUGIN):
        return
    takes_folder = option in _FOLDER_OPTIONS or option.endswith(_FOLDER_ENDINGS)
    for text in filter(_can_be_path, dict.fromkeys([value, *re.split("[=:,]", value)])):
        is_path = takes_folder or re.search("[./]", text) or os.path.isfile(text)
        if is_path or stage.program not in MODULES:
            yield text


@dataclass(frozen=True)
class Identity:
    """What a stage's work depends on. See `StageRecord` for the two parts."""

    fingerprint: str
    watched: dict[str, str]
    absent: dict[str, str]


class Watcher:
    """Takes digests for one run, and refuses a file that changes while the run goes on."""

    def __init__(self, out: Path, save: Callable[[dict[str, Any]], None]) -> None:
        self._out, self._save = out, save
        self._known = read_fields(out / DIGESTS).get("files", {})
        self._first_seen: dict[Place, dict[Path, str]] = {}
        self._read_by: dict[str, list[Place]] = {}

    def identify(self, stage: Stage) -> Identity:
        watched = watched_places(stage, self._out)
        read = [Place(file.locate(self._out)) for file in stage.reads]
        self._read_by[stage.name] = [*read, *watched.values()]
        digests = {
            place: _combined(place.path, self._contents(place))
            for place in self._read_by[stage.name]
        }
        fingerprint = self._fingerprint(stage, lambda path: digests[Place(path)])
        present = {name: digests[place] for name, place in watched.items()}
        return Identity(fingerprint, present, absent_paths(stage, self._out))

    def fingerprint_with_python_caches(self, stage: Stage) -> str:
        """The fingerprint as release 0.1 computed it, which included `__pycache__` folders."""
        return self._fingerprint(
            stage, lambda path: _combined(path, self._digests(files_at(path, python_caches=True)))
        )

    def check_unchanged(self, stage: Stage | None = None) -> None:
        """Check what `stage` has read, or what any stage has."""
        for place in self._read_by[stage.name] if stage else list(self._first_seen):
            self._contents(place)

    def _fingerprint(self, stage: Stage, digest: Callable[[Path], str]) -> str:
        def content(file: File) -> str:
            return file.path if file.maker == HERE else digest(file.locate(self._out))

        command = json.dumps([word.spell(content) for word in stage.words])
        return hashlib.sha256(command.encode()).hexdigest()

    def _contents(self, place: Place) -> dict[Path, str]:
        contents = self._digests(place.files)
        first = self._first_seen.setdefault(place, contents)
        if changed := sorted(first.items() ^ contents.items()):
            raise InputError(
                f"{changed[0][0]} changed during the run, so the results would mix two versions. "
                "The same command redoes what depends on it. If a stage writes that file, "
                "let it write under ${here}."
            )
        return contents

    def _digests(self, files: list[Path]) -> dict[Path, str]:
        digests, learnt = {}, False
        for file in tqdm(files, "reading inputs", unit="file", delay=5, leave=False):
            status = file.stat()
            known_stamp, digest = self._known.get(str(file), (None, None))
            if known_stamp != stamp(status):
                settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
                digest = file_digest(file)
                if settled:
                    self._known[str(file)], learnt = (stamp(status), digest), True
            digests[file] = digest
        if learnt:
            self._save({"files": self._known})
        return digests


def _combined(path: Path, digests: dict[Path, str]) -> str:
    whole = hashlib.sha256()
    for file, digest in digests.items():
        whole.update(os.fsencode(f"{str(file).removeprefix(str(path))}\0{digest}"))
    return whole.hexdigest()


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def changed_files(run: Path, path: Path) -> list[Path]:
    """The files at `path` that no longer hold what the run last read in them."""
    known = read_fields(run / DIGESTS).get("files", {})
    read = [(file, *known[str(file)]) for file in files_at(path) if str(file) in known]
    return [
        file
        for file, known_stamp, digest in read
        if known_stamp != stamp(file.stat()) and digest != file_digest(file)
    ]
