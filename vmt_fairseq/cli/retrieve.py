"""`vmt retrieve`."""

import argparse
import json
from pathlib import Path
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser("retrieve", help="measure a matcher's recall on a split")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by vmt prepare")
    parser.add_argument("--path", type=Path, required=True, help="the matcher's checkpoint")
    parser.add_argument("--video-features", type=Path, required=True, metavar="F.h5")
    parser.add_argument("--split", required=True, help="such as valid or test")
    parser.add_argument("--lang", help="language of the queries (default: the target language)")
    parser.add_argument(
        "--captions",
        choices=("parallel", "all"),
        default="parallel",
        help="query with the translations only (default), or with every caption",
    )
    parser.add_argument(
        "--missing-videos",
        choices=("error", "drop", "keep"),
        default="error",
        help="drop and keep both leave out the captions of videos that have no features",
    )
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from vmt_fairseq.evaluation.retrieval import retrieve

    result = retrieve(
        args.data,
        args.path,
        args.video_features,
        split=args.split,
        lang=args.lang,
        which=args.captions,
        policy=args.missing_videos,
        cpu=args.cpu,
    )
    if args.json:
        print(json.dumps(result))
        return
    print(
        f"{result['captions']:,} {result['lang']} captions of {result['videos']:,} videos "
        f"({result['captions_left_out']:,} captions left out)"
    )
    for direction in ("text_to_video", "video_to_text"):
        figures = "  ".join(f"R@{key[1:]} {value:5.1f}" for key, value in result[direction].items())
        print(f"{direction.replace('_', ' ')}  {figures}")
    print(f"rsum {result['rsum']:.1f}")
