"""A stage: one command, with the files that it reads kept apart from its other words."""

import dataclasses
import itertools
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

TRAIN = "fairseq-train"
#: The maker of a stage's own outputs, whose folder is known only once the command is complete.
HERE = "."
_MODULES = {"vmt": "vmt_fairseq", TRAIN: "fairseq_cli.train"}


@dataclass(frozen=True)
class File:
    #: Absolute for an input; otherwise what follows the folder of `maker`.
    path: str
    #: The stage that writes it, or None for an input.
    maker: str | None = None
    #: The input's name in the recipe.
    setting: str = dataclasses.field(default="", compare=False)

    def locate(self, out: Path, here: str = "") -> Path:
        if self.maker is None:
            return Path(self.path)
        return Path(f"{out / (here if self.maker == HERE else self.maker)}{self.path}")


@dataclass(frozen=True)
class Word:
    """One argument. A tuple among its parts is a file, or the files of an ensemble."""

    parts: tuple[str | tuple[File, ...], ...]

    @classmethod
    def of(cls, value: "str | File") -> "Word":
        return cls((value if isinstance(value, str) else (value,),))

    @property
    def files(self) -> list[File]:
        return [file for part in self.parts if isinstance(part, tuple) for file in part]

    def spell(self, name: Callable[[File], object] = lambda file: file.path) -> str:
        return "".join(
            part if isinstance(part, str) else ":".join(str(name(file)) for file in part)
            for part in self.parts
        )


@dataclass(frozen=True)
class Stage:
    #: Its folder, relative to the run's: `matcher`, `transformer.seed1`.
    name: str
    words: tuple[Word, ...]

    @property
    def trains(self) -> bool:
        return self.words[0].spell() == TRAIN

    @property
    def prints_json(self) -> bool:
        return Word.of("--json") in self.words

    @property
    def reads(self) -> list[File]:
        return [file for word in self.words for file in word.files if file.maker != HERE]

    @property
    def needs(self) -> set[str]:
        return {file.maker for file in self.reads if file.maker}

    def files_of(self, option: str) -> list[File]:
        """The files in `OPTION FILE` or `OPTION=FILE`."""
        return [
            file
            for before, word in itertools.pairwise(self.words)
            if before.spell() == option or word.spell().startswith(f"{option}=")
            for file in word.files
        ]

    def arguments(self, out: Path) -> list[str]:
        """The command as a user would type it."""
        return [word.spell(lambda file: file.locate(out, self.name)) for word in self.words]

    def command(self, out: Path, launcher: Sequence[str]) -> list[str]:
        """The command as it is started."""
        program, *arguments = self.arguments(out)
        start = [*find_program(launcher[0]), *launcher[1:]] if launcher and self.trains else []
        return [*start, *find_program(program), *arguments]


def find_program(name: str) -> list[str]:
    """The words that start `name`, from this Python environment if it is there."""
    if name == "python":
        return [sys.executable]
    own = shutil.which(name, path=sysconfig.get_path("scripts"))
    if own is None and name in _MODULES:
        return [sys.executable, "-m", _MODULES[name]]
    return [os.path.abspath(own) if own else name]
