"""Telling a video file that was cut off, as by a broken download, from a short one.

FFmpeg ends such a file without an error, and durations in headers cannot be trusted. But
MP4, Matroska and AVI also declare their size in bytes.
"""

import os
from pathlib import Path
from typing import BinaryIO

_EBML_HEADER = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def missing_bytes(path: Path) -> int:
    size = path.stat().st_size
    with open(path, "rb") as file:
        start = file.read(4)
        if start == _EBML_HEADER:
            declared = _matroska_end(file)
        elif start == b"RIFF":
            declared = int.from_bytes(file.read(4), "little", signed=True) + 8  # -1 is unknown.
        else:
            declared = _mp4_end(file, size)
    return max(0, declared - size)


def _ebml_length(file: BinaryIO) -> int:
    """Read an EBML length, whose leading zero bits give its width. An unknown length gives 0."""
    first = file.read(1)
    width = 9 - int.from_bytes(first, "big").bit_length()
    mask = (1 << 7 * width) - 1
    length = int.from_bytes(first + file.read(width - 1), "big") & mask
    return 0 if length == mask or width > 8 else length


def _matroska_end(file: BinaryIO) -> int:
    file.seek(_ebml_length(file), os.SEEK_CUR)
    if file.read(4) != _MATROSKA_SEGMENT:
        return 0
    return _ebml_length(file) + file.tell()


def _mp4_end(file: BinaryIO, size: int) -> int:
    """Where the last box of media data ends. Cameras append other things after the boxes."""
    position = end = 0
    while position + 8 <= size:
        file.seek(position)
        length, kind = int.from_bytes(file.read(4), "big"), file.read(4)
        if length == 1:
            length = int.from_bytes(file.read(8), "big")
        if length < 8:
            break
        position += length
        if kind == b"mdat":
            end = position
    return end
