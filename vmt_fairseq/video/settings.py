"""The settings of an extraction, and their defaults. Importing this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from vmt_fairseq.data.features.store import ExtractionRecord
from vmt_fairseq.errors import InputError

DEFAULT_BACKBONE = "facebook/dinov2-small"
CPU_BATCH, GPU_BATCH = 4, 32
MAX_DEFAULT_WORKERS = 8
MAX_FPS = 1000
MAX_SEGMENT_LENGTH = 256
MAX_GRID = 64
#: The key, in a backbone's record, of the checksum of CLIP's projection. SigLIP has none.
PROJECTION = "projection"


@dataclass(frozen=True)
class ExtractionSettings:
    backbones: Sequence[str] = (DEFAULT_BACKBONE,)
    fps: Fraction = Fraction(25)
    segment_length: int = 16
    grid: int | None = None
    #: Whether CLIP's pooled vector is projected into the space that it shares with sentences.
    project: bool = True

    def as_recorded(self, record: ExtractionRecord) -> "ExtractionSettings":
        """These backbones, with the other settings as they were when `record` was made."""
        try:
            # The record holds a float, which for 30000/1001 is not exact.
            fps = Fraction(record["fps"]).limit_denominator(10**6)
            length, grid = record["segment_length"], record["grid"]
            if not (0 < fps <= MAX_FPS and length in range(1, MAX_SEGMENT_LENGTH + 1)):
                raise ValueError("a setting is out of range")
            return replace(
                self, fps=fps, segment_length=length, grid=grid, project=is_projected(record)
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the record of the extraction is damaged ({error!r}).") from error


def is_projected(record: ExtractionRecord) -> bool:
    return any(PROJECTION in backbone for backbone in record.get("backbones", []))
