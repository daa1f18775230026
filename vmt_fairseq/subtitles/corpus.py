"""A corpus from a folder of videos that have subtitles in two languages."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.ids import IdIndex, clean_id, clip_id, video_key
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import walk_files
from vmt_fairseq.subtitles import SUBTITLE_SUFFIXES
from vmt_fairseq.subtitles.alignment import Pair
from vmt_fairseq.subtitles.cues import Subtitles
from vmt_fairseq.subtitles.pairing import MIN_SHARE_PAIRED, Pairing, pair_cues

logger = logging.getLogger(__name__)

#: The share of the videos that each of `valid` and `test` gets, unless they are named.
HELD_OUT_SHARE = 0.1
_NAME = re.compile(r"(.+)\.([A-Za-z][\w-]*)|(.+)[_ -]([A-Za-z]+)")


def read_subtitle_corpus(
    folder: Path,
    langs: tuple[str, str],
    held_out: Mapping[str, Sequence[str]],
    encoding: str | None = None,
) -> dict[str, Split]:
    """Raw text. `held_out` names the videos of some splits, or is empty for a choice by hash."""
    pairs: dict[str, list[Pair]] = {}
    for video, paths in tqdm(_files(folder, langs).items(), unit="video", delay=1, disable=None):
        source, target = (Subtitles.read(path, encoding).cues for path in paths)
        pairing = pair_cues(source, target, langs)
        if pairing.share < MIN_SHARE_PAIRED:
            logger.warning(
                f"{paths[0]} and {paths[1]} are left out: only {pairing.share:.0%} of the text "
                "pairs up. They are out of step, or one repeats the other's text, or they lack "
                "both punctuation and shared pauses"
            )
            continue
        _log_pairing(video, paths, pairing)
        pairs[video] = pairing.pairs
    splits = {}
    for name, videos in _split_videos(list(pairs), held_out, folder).items():
        rows = [(video, *pair) for video in videos for pair in pairs[video]]
        splits[name] = Split(
            [source.text for _, source, _ in rows],
            [target.text for _, _, target in rows],
            [clip_id(video, source.start_ms, source.end_ms) for video, source, _ in rows],
        )
    return splits


def _log_pairing(video: str, paths: Sequence[Path], pairing: Pairing) -> None:
    logger.info(f"{video}: {len(pairing.pairs):,} pairs, with {pairing.share:.0%} of the text")
    for side in pairing.bilingual_sides:
        logger.info(f"{paths[side]} repeats the lines of {paths[1 - side]}, which are left out")
    speed, offsets = pairing.stretches[0].speed, [each.offset_ms for each in pairing.stretches]
    if any(each.is_correction for each in pairing.stretches):
        rate = "" if speed == 1 else f"a frame rate that multiplies its times by {speed:.4f} and "
        shifts = name_some([f"{offset / 1000:+.1f} s" for offset in offsets])
        logger.warning(
            f"{paths[1]} is corrected for {rate}an offset of {shifts}. The clips' ids have the "
            f"times of {paths[0]}, so that file must fit the video"
        )


def _files(folder: Path, langs: tuple[str, str]) -> dict[str, list[Path]]:
    """The source's and the target's file, by the name of the video."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}.")
    # `pt-BR` and `pt-PT` are told apart only where they are the two sides.
    code = language_code if len(set(map(language_code, langs))) == 2 else str.lower
    sides = [code(lang) for lang in langs]
    found: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in walk_files(folder):
        name = _NAME.fullmatch(path.stem) if path.suffix.lower() in SUBTITLE_SUFFIXES else None
        if name and (lang := code(name[2] or name[4])) in sides:
            video = video_key(clean_id(name[1] or name[3], str(path)))
            if (other := found[video].setdefault(sides.index(lang), path)) != path:
                raise InputError(f"{other} and {path} are both for {video!r}. Rename or move one.")
    whole = {video: [paths[0], paths[1]] for video, paths in found.items() if len(paths) == 2}
    if not whole:
        raise InputError(
            f"{folder} has no video with both subtitles. For film.mp4, name them "
            f"film.{langs[0]}.srt and film.{langs[1]}.srt, or .vtt."
        )
    if halves := [video for video in found if video not in whole]:
        logger.warning(f"left out, with subtitles in one language only: {name_some(halves)}")
    return whole


def _split_videos(
    videos: list[str], held_out: Mapping[str, Sequence[str]], folder: Path
) -> dict[str, list[str]]:
    index = IdIndex(videos, str(folder))
    chosen: dict[str, list[str]] = {"valid": []}
    for name, given in held_out.items():
        found = {each: index.find(each) for each in given}
        if unknown := [each for each, video in found.items() if video is None]:
            raise InputError(f"{folder} gives no pairs for {name_some(unknown)}. Check the name.")
        chosen[name] = [video for video in videos if video in found.values()]
    taken = {video for each in chosen.values() for video in each}
    rest = [video for video in videos if video not in taken]
    rest.sort(key=lambda video: hashlib.sha256(video.encode()).digest())
    count = max(1, round(HELD_OUT_SHARE * len(videos)))
    if not chosen["valid"]:
        chosen["valid"], rest = sorted(rest[:count]), rest[count:]
    if not held_out and len(rest) > count:
        chosen["test"], rest = sorted(rest[:count]), rest[count:]
    if not rest:
        raise InputError(
            f"{folder} gives pairs for {len(videos)} video(s), which leaves none for training. "
            "Whole videos are held out, so add more."
        )
    return {"train": sorted(rest), **chosen}
