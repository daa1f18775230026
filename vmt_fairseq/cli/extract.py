"""`vmt features extract`: from videos and photos to a feature file."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from vmt_fairseq.errors import InputError
from vmt_fairseq.video.settings import (
    CPU_BATCH,
    DEFAULT_BACKBONE,
    GPU_BATCH,
    MAX_DEFAULT_WORKERS,
    MAX_FPS,
    MAX_GRID,
    MAX_SEGMENT_LENGTH,
    ExtractionSettings,
)


def _up_to(limit: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not 1 <= int(text) <= limit:
            raise argparse.ArgumentTypeError(f"must be from 1 to {limit}")
        return int(text)

    return number


def _frame_rate(text: str) -> Fraction:
    with suppress(ValueError, ZeroDivisionError):
        if "e" not in text.lower() and 0 < Fraction(text) <= MAX_FPS:
            return Fraction(text)
    raise argparse.ArgumentTypeError(f"must be above 0 and up to {MAX_FPS}, as 25 or 30000/1001")


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(0*[1-9]\d*)", text)
    if found is None or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError("must be I/N with I up to N, as in 2/8")
    return int(found[1]), int(found[2])


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        type=Path,
        metavar="VIDEO_OR_FOLDER",
        help="videos and photos, and folders to search for .mp4, .m4v, .mkv, .webm, .mov, .avi, "
        ".jpg, .jpeg and .png files; a file's name without the suffix is its id",
    )
    add("--out", type=Path, required=True, metavar="F.h5", help="the file to write, or to add to")
    add(
        "--backbone",
        action="append",
        metavar="NAME",
        help="a hub name, a model's folder or a .pt2 file; repeat it to concatenate features "
        f"(default: {DEFAULT_BACKBONE})",
    )
    add(
        "--fps",
        type=_frame_rate,
        default=ExtractionSettings.fps,
        help="frames taken from each second, as 12.5 or 30000/1001 (default: %(default)s)",
    )
    add(
        "--segment-length",
        type=_up_to(MAX_SEGMENT_LENGTH),
        default=ExtractionSettings.segment_length,
        metavar="N",
        help="frames in a segment (default: %(default)s)",
    )
    add(
        "--grid",
        type=_up_to(MAX_GRID),
        metavar="G",
        help="keep G by G regions of each segment, row by row, not one pooled vector",
    )
    add(
        "--no-projection",
        action="store_true",
        help="keep CLIP's vector from before its projection into the space of sentences. "
        "Clips that are added to such a file later do not get the projection either",
    )
    cuts = parser.add_mutually_exclusive_group()
    cuts.add_argument(
        "--clips",
        type=Path,
        metavar="DATA",
        help="cut the clips of this folder from `vmt prepare subtitles` out of whole videos",
    )
    cuts.add_argument(
        "--vatex",
        type=Path,
        action="append",
        default=[],
        metavar="F.json",
        help="cut the clips of these annotations out of whole videos; may be repeated",
    )
    add(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="do only one of N shares of the clips; count from 0 or from 1",
    )
    add(
        "--batch-size",
        type=_up_to(4096),
        metavar="N",
        help=f"segments in a batch (default: {CPU_BATCH} on a CPU, {GPU_BATCH} on a GPU)",
    )
    add(
        "--workers",
        type=_up_to(256),
        metavar="N",
        help=f"clips to decode at once (default: torch's threads, up to {MAX_DEFAULT_WORKERS})",
    )
    add("--cpu", action="store_true", help="use no GPU")
    add(
        "--overwrite",
        action="store_true",
        help="replace --out instead of adding to it, and discard unfinished work of other settings",
    )
    parser.set_defaults(run=_extract)


def _extract(args: argparse.Namespace) -> None:
    from vmt_fairseq.video.job import ClipChoice, extract_files

    settings = ExtractionSettings(
        args.backbone or [DEFAULT_BACKBONE],
        args.fps,
        args.segment_length,
        args.grid,
        project=not args.no_projection,
    )
    outcome = extract_files(
        ClipChoice(args.sources, args.vatex, args.clips, args.shard),
        settings,
        args.out,
        batch_size=args.batch_size,
        workers=args.workers,
        cpu=args.cpu,
        overwrite=args.overwrite,
    )
    if outcome.extracted or outcome.reused or not outcome.failed:
        print(
            f"Clips in {args.out}: {outcome.extracted:,} extracted, {outcome.reused:,} done before"
        )
    if outcome.failed:
        command = "The same command without --overwrite" if args.overwrite else "The same command"
        heading = f"{len(outcome.failed):,} clip(s) failed. {command} tries only them again."
        reasons = sorted(f"{clip}: {reason}" for clip, reason in outcome.failed.items())
        raise InputError("\n  ".join([heading, *reasons]))
