"""`vmt caption`."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import add_checkpoint_options, add_rerank_options, add_video_options
from vmt_fairseq.decoding.search import CAPTION_SEARCH

_SEARCH_HELP = {
    "beam": "beam width",
    "lenpen": "length penalty; higher favours longer captions",
    "max_len_b": "most pieces in a caption",
    "batch_size": "most videos in a batch",
}


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "caption",
        help="describe photos, videos or a split's videos, with a captioner",
        description="Write a line for each video of a split, in order, or for each file its name, "
        "a tab and its caption.",
    )
    add_checkpoint_options(parser, data="the prepared folder that the captioner was trained on")
    files = parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="a photo, a video, or a folder of them"
    )
    # With nargs="*", argparse would not take files that follow an option.
    files.required = False
    parser.add_argument(
        "--backbone",
        action="append",
        default=[],
        metavar="NAME",
        help="the network for the files' features, unless the model names one on the hub",
    )
    parser.add_argument("--split", metavar="NAME", help="a split of DATA, in place of files")
    add_video_options(parser)

    output = parser.add_argument_group("output")
    destination = output.add_mutually_exclusive_group()
    destination.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    destination.add_argument("--json", action="store_true", help="print lang, ids and captions")
    output.add_argument("--coco", type=Path, metavar="FILE", help="write COCO's result format")
    output.add_argument(
        "--submission", type=Path, metavar="FILE", help="write the VATEX challenge's JSON file"
    )
    output.add_argument("--overwrite", action="store_true", help="replace existing output files")

    decoding = parser.add_argument_group("decoding")
    for name, purpose in _SEARCH_HELP.items():
        default = getattr(CAPTION_SEARCH, name) or "what suits the device"
        decoding.add_argument(
            f"--{name.replace('_', '-')}",
            type=CAPTION_SEARCH.types()[name],
            metavar="N",
            help=f"{purpose} (default: {default})",
        )
    add_rerank_options(decoding)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.inference.caption_job import CaptionJob, run_caption_job

    given = {name: getattr(args, name) for name in (*_SEARCH_HELP, "rerank", "rerank_weight")}
    decoding = {name: value for name, value in given.items() if value is not None}
    decoding["check_matcher"] = not args.skip_matcher_check
    options: dict[str, Any] = vars(args) | {"decoding": decoding}
    job = CaptionJob(
        **{field.name: options[field.name] for field in dataclasses.fields(CaptionJob)}
    )
    outcome = run_caption_job(job)
    if args.json:
        print(json.dumps({"lang": outcome.lang, "ids": outcome.ids, "captions": outcome.captions}))
    elif not (args.output or args.coco or args.submission):
        sys.stdout.buffer.writelines(f"{row}\n".encode() for row in outcome.rows)
