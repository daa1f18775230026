"""Subword schemes that split at spaces first: subword-nmt's or fastBPE's codes, and whole words."""

import io
from collections.abc import Iterable
from pathlib import Path

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines

_VERSION = "#version: 0.2"


class WholeWords:
    scheme = "none"

    def encode(self, lines: Iterable[str]) -> list[list[str]]:
        return [line.split() for line in lines]

    def files(self, lang: str) -> dict[str, bytes]:
        return {}


class BpeCodes:
    """Merges in subword-nmt's format. A piece that is not in `allowed` is split further."""

    scheme = "subword_nmt"

    def __init__(self, codes: str, allowed: Iterable[str] = ()) -> None:
        try:
            from subword_nmt.apply_bpe import BPE
        except ImportError as error:
            raise InputError(
                'BPE codes need the extra "bpe": pip install ".[bpe]" in the clone.'
            ) from error
        self.codes, self.allowed = codes, sorted(allowed)
        self._bpe = BPE(io.StringIO(codes), vocab=set(self.allowed))

    @staticmethod
    def file_name(lang: str) -> str:
        return f"bpe.{lang}.codes"

    @classmethod
    def load(cls, path: Path) -> "BpeCodes":
        """Read either tool's codes, and the allowed pieces if `files` wrote some beside them."""
        lines = [line.strip(" ") for line in read_lines(path)]
        while lines and not lines[-1]:
            lines.pop()
        header = lines[:1] if lines and lines[0] in (_VERSION, "#version: 0.1") else []
        merges = [line.split(" ") for line in lines[len(header) :]]
        if not merges:
            raise InputError(f"{path} holds no BPE codes.")
        # fastBPE adds each merge's count, and marks a word's end as subword-nmt 0.2 does.
        fast = len(merges[0]) == 3
        for number, merge in enumerate(merges, 1 + len(header)):
            if len(merge) != 2 + fast or (fast and not merge[2].isdecimal()):
                raise InputError(
                    f"{path}, line {number}: expected two pieces to merge. Give the codes that "
                    "`subword-nmt learn-bpe` or `fast learnbpe` wrote."
                )
        rows = [*([_VERSION] if fast else header), *(" ".join(merge[:2]) for merge in merges)]
        allowed = path.with_suffix(".allowed")
        return cls("\n".join(rows) + "\n", read_lines(allowed) if allowed.is_file() else ())

    def encode(self, lines: Iterable[str]) -> list[list[str]]:
        return [self._bpe.segment_tokens(line.split()) for line in lines]

    @property
    def broken_pieces(self) -> set[str]:
        """The tokens that fairseq makes of pieces with white space, such as a no-break space.

        subword-nmt ends a word only at an ordinary space, but fairseq ends a token at any.
        """
        merged = (row.replace(" ", "") for row in self.codes.split("\n") if row[:9] != "#version:")
        pieces = (each[:-4] if each.endswith("</w>") else f"{each}@@" for each in merged)
        return {"@@"}.union(*(each.split() for each in pieces if each.split() != [each]))

    def files(self, lang: str) -> dict[str, bytes]:
        """What a prepared folder stores, by file name."""
        files = {self.file_name(lang): self.codes.encode()}
        if self.allowed:
            files[f"bpe.{lang}.allowed"] = "".join(f"{piece}\n" for piece in self.allowed).encode()
        return files
