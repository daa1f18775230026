"""The settings of beam search. Importing this loads neither torch nor fairseq."""

import math
from dataclasses import dataclass, fields
from typing import Any

from vmt_fairseq.errors import InputError

MAX_BEAM = 1000


@dataclass(frozen=True)
class Search:
    beam: int = 5
    lenpen: float = 0.7
    #: A translation has at most a * n + b pieces, where n counts the source's pieces and its
    #: end-of-sentence token.
    max_len_a: float = 3
    max_len_b: int = 20
    #: The most sentences and source pieces in a batch. By default the device decides.
    batch_size: int | None = None
    max_tokens: int | None = None

    @classmethod
    def types(cls) -> dict[str, Any]:
        """The kind of number that each setting takes."""
        return {each.name: float if each.type is float else int for each in fields(cls)}

    def __post_init__(self) -> None:
        for name in ("beam", "max_len_b", "batch_size", "max_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"--{name.replace('_', '-')} must be 1 or more.")
        if self.beam > MAX_BEAM:
            raise InputError(f"--beam must be {MAX_BEAM} or less.")
        if not abs(self.lenpen) <= 10:
            raise InputError("--lenpen must be between -10 and 10.")
        if not 0 <= self.max_len_a < math.inf:
            raise InputError("--max-len-a must be 0 or more.")


#: A captioner has no source whose length could set the limit.
CAPTION_SEARCH = Search(max_len_a=0, max_len_b=60)
