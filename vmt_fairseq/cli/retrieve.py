"""`vmt retrieve`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.cli.decoding import add_video_options
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.startup import import_fairseq

if TYPE_CHECKING:
    from vmt_fairseq.matching.retrieval import CaptionRecall, FoundVideos


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "retrieve", help="measure a matcher's recall on a split, or find videos for a sentence"
    )
    parser.add_argument(
        "data", type=Path, nargs="?", metavar="DATA", help="a folder made by vmt prepare"
    )
    parser.add_argument(
        "--path",
        required=True,
        metavar="MATCHER",
        help="a matcher's checkpoint, or a SigLIP or CLIP model's folder or hub name",
    )
    add_video_options(parser, required=True)
    parser.add_argument("--split", help="such as valid or test")
    parser.add_argument(
        "--lang",
        help="only this language (default: each that the matcher reads; "
        "for a query, the one whose subwords fit it best)",
    )
    queries = parser.add_mutually_exclusive_group()
    queries.add_argument(
        "--hypotheses",
        type=Path,
        metavar="FILE",
        help="query with a system's output for --split, as from `vmt caption`",
    )
    queries.add_argument(
        "--captions",
        choices=("parallel", "all"),
        default="parallel",
        help="query with the translations only (default), or with every caption",
    )
    parser.add_argument(
        "--query", metavar="TEXT", help="list the best videos of --split, or of the whole file"
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="videos to list (default: %(default)s)"
    )
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.query is None and args.split is None:
        raise InputError("give DATA and --split NAME to measure recall, or --query TEXT to search.")
    if args.hypotheses and args.query is not None:
        raise InputError("give --hypotheses to measure recall, or --query to search, not both.")
    if args.split is not None and args.data is None:
        raise InputError("--split needs DATA, a folder made by `vmt prepare`.")
    data = None if args.split is None else PreparedData(args.data)
    store, policy = FeatureStore(args.video_features), args.missing_videos
    import_fairseq()
    from vmt_fairseq.matching.matcher import Matcher
    from vmt_fairseq.matching.output_recall import output_recall
    from vmt_fairseq.matching.retrieval import (
        caption_recall,
        readable_captions,
        search,
        videos_of_split,
    )

    matcher = Matcher.load(args.path, cpu=args.cpu)
    if data and args.hypotheses:
        result = output_recall(
            matcher, args.hypotheses, data, args.split, store, lang=args.lang, policy=policy
        )
        _print_recall([result], as_json=args.json)
    elif data and args.query is None:
        captions = readable_captions(
            matcher, data, args.split, store, lang=args.lang, which=args.captions, policy=policy
        )
        results = [caption_recall(matcher, each, store) for each in captions]
        _print_recall(results, as_json=args.json)
    else:
        ids = videos_of_split(data, args.split, store, policy) if data else list(store)
        found = search(matcher, args.query, store, ids, lang=args.lang, top=args.top)
        _print_found(found, as_json=args.json)


def _print_recall(results: list["CaptionRecall"], *, as_json: bool) -> None:
    if as_json:
        languages = {each.lang: asdict(each) for each in results}
        print(json.dumps({**asdict(results[0]), "languages": languages}))
        return
    for each in results:
        print(
            f"{each.captions:,} {each.lang} captions of {each.videos:,} videos "
            f"({each.captions_left_out:,} captions left out)"
        )
        ways = {"text to video": each.text_to_video, "video to text": each.video_to_text}
        for name, way in ways.items():
            print(f"{name}  R@1 {way.r1:5.1f}  R@5 {way.r5:5.1f}  R@10 {way.r10:5.1f}")
        print(f"rsum {each.rsum:.1f}")


def _print_found(found: "FoundVideos", *, as_json: bool) -> None:
    rows = (f"{video.cosine:.4f}\t{video.id}" for video in found.videos)
    print(json.dumps(asdict(found)) if as_json else "\n".join(rows))
