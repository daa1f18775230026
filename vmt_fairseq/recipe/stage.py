"""A stage: one command, with the files that it reads kept apart from its other words."""

import dataclasses
import functools
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

TRAIN = "fairseq-train"
PLUGIN = "vmt_fairseq"
#: The `maker` of a stage's own outputs. The stage's name is not known while its command is being
#: resolved, because it depends on whether the command uses the seed.
HERE = "."
#: In a sweep, this stands between the name of a stage or system and each of its settings.
VARIANT = "@"
#: Our programs, whose options are known, and the modules that start them.
MODULES = {"vmt": PLUGIN, TRAIN: "fairseq_cli.train"}
#: The commands of `vmt` whose name has a second word.
_COMMAND_GROUPS = ("prepare", "features", "probe")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*")


@dataclass(frozen=True)
class File:
    #: An input's absolute path, or else the rest of the path after the folder of `maker`.
    path: str
    #: The stage that writes it, or None for an input.
    maker: str | None = None
    #: The input's name in the recipe.
    setting: str = dataclasses.field(default="", compare=False)
    #: An input as the user gave it.
    given: str = dataclasses.field(default="", compare=False)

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
    def program(self) -> str:
        return self.words[0].spell()

    @property
    def trains(self) -> bool:
        return self.program == TRAIN

    @functools.cached_property
    def _paired(self) -> list[tuple[str, Word]]:
        pairs: list[tuple[str, Word]] = []
        lacks_value = False
        for word in self.words[1:]:
            first, *rest = word.parts or ("",)
            option, equals, value = first.partition("=") if isinstance(first, str) else ("", "", "")
            if _OPTION.fullmatch(option):
                pairs.append((option, Word((value, *rest))))
                lacks_value = not equals and not rest
            else:
                pairs.append((pairs.pop()[0] if lacks_value else "", word))
                lacks_value = False
        return pairs

    @property
    def vmt_command(self) -> str:
        """Such as `translate` or `prepare text`; empty for another program."""
        if self.program != "vmt":
            return ""
        words = [word.spell() for option, word in self._paired if not option]
        return " ".join(words[: 2 if words and words[0] in _COMMAND_GROUPS else 1])

    @property
    def values(self) -> list[tuple[str, Word]]:
        """The arguments after `vmt_command`. Each is paired with its option, or with "" if none."""
        positional = [place for place, (option, _) in enumerate(self._paired) if not option]
        command = positional[: len(self.vmt_command.split())]
        return [pair for place, pair in enumerate(self._paired) if place not in command]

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
        return [file for given, word in self.values if given == option for file in word.files]

    def arguments(self, out: Path) -> list[str]:
        """The command as a user would type it."""
        return [word.spell(lambda file: file.locate(out, self.name)) for word in self.words]

    def command(self, out: Path, launcher: Sequence[str]) -> list[str]:
        """The command as it is started."""
        program, *arguments = self.arguments(out)
        return [*launcher, *find_program(program), *arguments]


def find_program(name: str) -> list[str]:
    """The words that start `name`, from this Python environment if it is there."""
    if name == "python":
        return [sys.executable]
    own = shutil.which(name, path=sysconfig.get_path("scripts"))
    if own is None and name in MODULES:
        return [sys.executable, "-m", MODULES[name]]
    return [os.path.abspath(own) if own else name]
