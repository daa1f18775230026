"""Extracting clips into a feature file, resuming where an earlier run stopped."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.features.writing import Entry, read_entries, write_features
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.video.clips import Clip
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.journal import Journal, open_journal
from vmt_fairseq.video.pipeline import extract_clips


@dataclass
class ExtractionOutcome:
    extracted: int = 0
    reused: int = 0  # Finished by an earlier run.
    failed: dict[Clip, str] = field(default_factory=dict)


def extract_features(
    clips: Sequence[Clip],
    extractor: Extractor,
    out: Path,
    *,
    batch_size: int,
    workers: int,
    overwrite: bool = False,
) -> ExtractionOutcome:
    """Write the clips to `out`. If that holds features of the same kind, add those it lacks."""
    out = out.resolve()
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    # The file's size is stored with each clip, to notice when an id comes to mean another video.
    sizes = {clip: clip.path.stat().st_size if clip.path.exists() else 0 for clip in clips}
    with open_journal(out, extractor.record, overwrite=overwrite) as journal:
        extend = out.exists() and not overwrite
        new = _clips_not_in_file(out, extractor, sizes) if extend else clips
        todo = [clip for clip in new if journal.load(clip, sizes[clip]) is None]
        outcome = ExtractionOutcome(reused=len(clips) - len(todo))
        results = extract_clips(todo, extractor, batch_size=batch_size, workers=workers)
        progress = tqdm(total=len(clips), initial=outcome.reused, unit="clip", smoothing=0.05)
        with closing(results), progress, logging_redirect_tqdm():
            for clip, result in results:
                if isinstance(result, Exception):
                    outcome.failed[clip] = getattr(result, "strerror", None) or str(result)
                    progress.set_postfix(failed=len(outcome.failed), refresh=False)
                else:
                    journal.save(clip, sizes[clip], result)
                    outcome.extracted += 1
                progress.update()
        finished = {clip: sizes[clip] for clip in new if clip not in outcome.failed}
        # A shard that got no clips still writes its file, for the merge to find.
        if finished or not (clips or extend):
            merged = journal.scratch / out.name
            entries = _entries(out if extend else None, journal, finished)
            write_features(merged, entries, extraction=extractor.record, names=extractor.names)
            os.replace(merged, out)
        journal.discard(sizes.items())
    return outcome


def _clips_not_in_file(out: Path, extractor: Extractor, sizes: dict[Clip, int]) -> list[Clip]:
    advice = "Choose another --out, or replace it with --overwrite."
    try:
        store = FeatureStore(out)
    except InputError as error:
        raise InputError(f"{out} exists already, and is no feature file. {advice}") from error
    with store:
        if store.extraction != extractor.record:
            raise InputError(f"{out} exists already, with another kind of feature. {advice}")
        held = {video_id: store.source_size(video_id) for video_id in store}
    changed = [clip for clip, size in sizes.items() if held.get(clip.video_id) not in (None, size)]
    if changed:
        raise InputError(
            f"{out} exists already, and holds other videos under the ids of "
            f"{name_some(changed)}. {advice}"
        )
    return [clip for clip in sizes if clip.video_id not in held]


def _entries(earlier: Path | None, journal: Journal, sizes: dict[Clip, int]) -> Iterator[Entry]:
    if earlier is not None:
        yield from read_entries(earlier)
    for clip, size in tqdm(sizes.items(), desc="writing", unit="clip", delay=1):
        features = journal.load(clip, size)
        if features is None:
            raise InputError(f"{clip} has gone from {journal.folder}. Run the command again.")
        yield Entry(clip.video_id, features, str(clip), size)
