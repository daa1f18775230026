"""Writing and reading sentences of tokens in the format of `fairseq-preprocess`.

fairseq's own writer takes a tensor a sentence, and seconds to import. A test compares the bytes.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vmt_fairseq.errors import InputError

_HEADER = struct.Struct("<9sQBQ")
_MAGIC, _VERSION = b"MMIDIDX", 1
_MAX_SYMBOLS_IN_16_BITS = 65_499
#: By fairseq's code for each.
_DTYPES = {8: "<u2", 9: "<u4"}


def write_binary(prefix: Path, sentences: Sequence[Sequence[int]], symbols: int) -> None:
    """Write `prefix`.bin and `prefix`.idx, for a dictionary of so many `symbols`."""
    code = 8 if symbols <= _MAX_SYMBOLS_IN_16_BITS else 9
    tokens = np.fromiter(chain.from_iterable(sentences), _DTYPES[code])
    sizes = np.fromiter(map(len, sentences), "<i4")
    offsets = (np.cumsum(sizes, dtype="<i8") - sizes) * tokens.itemsize
    header = _HEADER.pack(_MAGIC, _VERSION, code, len(sizes))
    Path(f"{prefix}.bin").write_bytes(tokens.data)
    Path(f"{prefix}.idx").write_bytes(header + sizes.tobytes() + offsets.tobytes())


class BinarySentences:
    """The `count` sentences in `prefix`.bin of a prepared folder."""

    def __init__(self, prefix: Path, count: int) -> None:
        self._path = Path(f"{prefix}.bin")
        damaged = InputError(f"{self._path} is missing or damaged. Run `vmt prepare` again.")
        try:
            index = Path(f"{prefix}.idx").read_bytes()
            magic, _, code, stored = _HEADER.unpack_from(index)
            self._dtype = np.dtype(_DTYPES[code])
            #: How many tokens each has.
            self.sizes = np.frombuffer(index, "<i4", stored, _HEADER.size)
            size = self._path.stat().st_size
        except (OSError, struct.error, KeyError, ValueError) as error:
            raise damaged from error
        expected = self.sizes.sum(dtype=np.int64) * self._dtype.itemsize
        if not magic.startswith(_MAGIC) or stored != count or size != expected:
            raise damaged

    def __iter__(self) -> Iterator[list[int]]:
        tokens = iter(np.fromfile(self._path, self._dtype).tolist())
        return (list(islice(tokens, size)) for size in self.sizes.tolist())
