"""`vmt features extract`: from videos and photos to a feature file."""

import argparse
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

from vmt_fairseq.errors import InputError

logger = logging.getLogger(__name__)

DEFAULT_BACKBONE = "facebook/dinov2-small"
CPU_BATCH, GPU_BATCH = 4, 32
MAX_DEFAULT_WORKERS = 8
MAX_FPS = 1000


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
    add("sources", nargs="+", type=Path, metavar="VIDEO_OR_FOLDER", help="videos and photos")
    add("--out", type=Path, required=True, metavar="F.h5", help="the file to write, or to add to")
    add(
        "--backbone",
        action="append",
        metavar="NAME",
        help="a hub name, a model's folder or a .pt2 file; repeat it to concatenate features "
        f"(default: {DEFAULT_BACKBONE})",
    )
    add("--fps", type=_frame_rate, default=Fraction(25), help="frames a second (default: 25)")
    add(
        "--segment-length",
        type=_up_to(256),
        default=16,
        metavar="N",
        help="frames in a segment (default: 16)",
    )
    add("--grid", type=_up_to(64), metavar="G", help="keep G by G regions, not one pooled vector")
    add(
        "--vatex",
        type=Path,
        action="append",
        default=[],
        metavar="F.json",
        help="cut the clips of these annotations out of whole videos; may be repeated",
    )
    add("--shard", type=_shard, metavar="I/N", help="do only one of N shares of the clips")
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
    add("--overwrite", action="store_true", help="replace --out instead of adding to it")
    parser.set_defaults(run=_extract)


def _extract(args: argparse.Namespace) -> None:
    from vmt_fairseq.video.clips import find_clips, shard_of

    clips = find_clips(args.sources, args.vatex)
    if args.shard:
        clips = shard_of(clips, *args.shard)
    if not all(map(find_spec, ("av", "PIL", "transformers"))):
        raise InputError('extraction needs the extra "video": pip install ".[video]" in the clone.')

    import torch

    from vmt_fairseq.video.extraction import extract_features
    from vmt_fairseq.video.extractor import Extractor, Settings

    on_gpu = torch.cuda.is_available() and not args.cpu
    settings = Settings(
        args.backbone or [DEFAULT_BACKBONE], args.fps, args.segment_length, args.grid
    )
    extractor = Extractor(settings, torch.device("cuda" if on_gpu else "cpu"))
    logger.info(f"{len(clips):,} clips, {' + '.join(extractor.names)}, on {extractor.device}")
    try:
        outcome = extract_features(
            clips,
            extractor,
            args.out,
            batch_size=args.batch_size or (GPU_BATCH if on_gpu else CPU_BATCH),
            workers=args.workers or min(MAX_DEFAULT_WORKERS, torch.get_num_threads()),
            overwrite=args.overwrite,
        )
    except torch.OutOfMemoryError as error:
        raise InputError(
            "the GPU ran out of memory. Carry on with a lower --batch-size."
        ) from error
    if outcome.extracted or outcome.reused or not clips:
        print(
            f"Clips in {args.out}: {outcome.extracted:,} extracted, {outcome.reused:,} done before"
        )
    if outcome.failed:
        command = "The same command without --overwrite" if args.overwrite else "The same command"
        heading = f"{len(outcome.failed):,} clip(s) failed. {command} tries only them again."
        reasons = sorted(f"{clip}: {reason}" for clip, reason in outcome.failed.items())
        raise InputError("\n  ".join([heading, *reasons]))
