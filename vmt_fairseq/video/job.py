"""What `vmt features extract` does, from the paths that a user gives."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import refuse_replacing_input
from vmt_fairseq.video.clips import Clip, find_clips, find_prepared_clips, shard_of
from vmt_fairseq.video.extra import require_video_extra
from vmt_fairseq.video.settings import ExtractionSettings, is_projected

if TYPE_CHECKING:
    from vmt_fairseq.video.extraction import ExtractionOutcome

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClipChoice:
    #: Videos and photos, and folders of them.
    sources: Sequence[Path]
    #: VATEX's annotations, or a folder from `vmt prepare subtitles`: the clips to cut.
    vatex: Sequence[Path] = ()
    prepared: Path | None = None
    #: The index of this machine's shard, and the number of shards.
    shard: tuple[int, int] | None = None

    def find(self) -> list[Clip]:
        if self.prepared:
            return find_prepared_clips(self.sources, self.prepared)
        return find_clips(self.sources, self.vatex)


def extract_files(
    choice: ClipChoice,
    settings: ExtractionSettings,
    out: Path,
    *,
    batch_size: int | None = None,
    workers: int | None = None,
    cpu: bool = False,
    overwrite: bool = False,
) -> "ExtractionOutcome":
    """Write the features of the chosen clips to `out`, or add those that it lacks."""
    clips = choice.find()
    videos = {clip.path for clip in clips}
    refuse_replacing_input(out, [*videos, *choice.vatex])
    if overwrite:
        _refuse_replacing_other_files(out, [choice.prepared, *choice.sources, *settings.backbones])
    else:
        settings = _matching_existing_file(settings, out)
    if choice.shard:
        clips = shard_of(clips, *choice.shard)
    require_video_extra()

    # torch is imported this late so that a mistyped path is reported without waiting for it.
    import torch

    from vmt_fairseq.video.extraction import extract_features
    from vmt_fairseq.video.extractor import Extractor

    on_gpu = torch.cuda.is_available() and not cpu
    extractor = Extractor(settings, torch.device("cuda" if on_gpu else "cpu"))
    logger.info(f"{len(clips):,} clips, {' + '.join(extractor.names)}, on {extractor.device}")
    try:
        return extract_features(
            clips,
            extractor,
            out,
            batch_size=batch_size or extractor.default_batch_size,
            workers=workers or extractor.default_workers,
            overwrite=overwrite,
        )
    except torch.OutOfMemoryError as error:
        raise InputError(
            "the GPU ran out of memory. Carry on with a lower --batch-size."
        ) from error


def _refuse_replacing_other_files(out: Path, inputs: Sequence[Path | str | None]) -> None:
    """A feature file may lie in a folder of inputs, but nothing else there may be replaced."""
    try:
        FeatureStore(out).close()
    except InputError:
        refuse_replacing_input(out, inputs)


def _matching_existing_file(settings: ExtractionSettings, out: Path) -> ExtractionSettings:
    """Turn CLIP's projection off if `out` was extracted without it, so that new clips match."""
    # Whatever is wrong with `out` is reported when the extraction opens it.
    with suppress(InputError), FeatureStore(out) as store:
        if store.extraction and not is_projected(store.extraction):
            return replace(settings, project=False)
    return settings
