"""The matchers that a translator has loaded for `rerank=`. Importing this loads no torch."""

import os
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.startup import import_fairseq

if TYPE_CHECKING:
    from vmt_fairseq.matching.matcher import Matcher

_FileVersion = tuple[Path, int, int]


class Matchers:
    """Loads each name once, and again only if its files change, as they do during a training."""

    def __init__(self, *, cpu: bool, backbones: Sequence[str]) -> None:
        self._cpu, self._backbones = cpu, backbones
        self._loaded: dict[str, tuple[list[_FileVersion], Matcher]] = {}

    def get(self, rerank: Any) -> "Matcher":
        import_fairseq()
        from vmt_fairseq.matching.matcher import Matcher

        if isinstance(rerank, Matcher):
            return rerank
        if not isinstance(rerank, str | os.PathLike):
            raise InputError(
                f"rerank= takes a Matcher, or the name or path of one, not {reprlib.repr(rerank)}."
            )
        name = os.fspath(rerank)
        versions = _file_versions(Path(name))
        if name not in self._loaded or self._loaded[name][0] != versions:
            matcher = Matcher.load(name, cpu=self._cpu, backbone=self._backbones)
            self._loaded[name] = versions, matcher
        return self._loaded[name][1]


def _file_versions(path: Path) -> list[_FileVersion]:
    """Where a model's files are, when they were written, and their sizes. A hub name has none."""
    files = filter(os.path.isfile, [path, *sorted(path.glob("*"))])
    return [(file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
