"""Giving every sentence another video than its own, for a wrong-picture control."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.features.writing import Entry, write_features
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.awareness import derangement


def shuffled(ids: Sequence[str], rng: np.random.Generator) -> list[str]:
    """A wrong video for each line. Videos are shuffled, not lines, so no line keeps its own."""
    distinct = list(dict.fromkeys(ids))
    if len(distinct) < 2:
        raise InputError("shuffling needs two videos or more that have features.")
    place = dict(zip(distinct, derangement(len(distinct), rng), strict=True))
    return [distinct[place[video]] for video in ids]


def write_shuffled(store: FeatureStore, out: Path, *, seed: int) -> int:
    """Copy a feature file, with each id on another video's features, and count the videos."""
    ids = sorted(store)
    others = tqdm(shuffled(ids, np.random.default_rng(seed)), unit="video", delay=1)
    entries = (
        Entry(video, store[other], f"{store.path}: video {other!r}")
        for video, other in zip(ids, others, strict=True)
    )
    return write_features(out, entries, extraction=store.extraction, names=store.backbone_names)
