"""`vmt probe stuffing`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import add_video_options
from vmt_fairseq.inference.startup import import_fairseq


def add_probe(probes: Any) -> None:
    parser = probes.add_parser(
        "stuffing",
        help="test whether a matcher can be gamed by repeating words",
        description="How often does a matcher prefer a caption to copies that repeat a part of it?",
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by vmt prepare")
    parser.add_argument(
        "--matcher-path",
        required=True,
        metavar="MATCHER",
        help="a matcher's checkpoint, or a SigLIP or CLIP model's folder or hub name",
    )
    add_video_options(parser, required=True)
    parser.add_argument("--split", default="valid", help="default: %(default)s")
    parser.add_argument("--lang", help="default: the target language, if the matcher reads it")
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.features.store import FeatureStore
    from vmt_fairseq.data.prepared import PreparedData

    data, store = PreparedData(args.data), FeatureStore(args.video_features)
    import_fairseq()
    from vmt_fairseq.matching.matcher import Matcher
    from vmt_fairseq.matching.retrieval import readable_captions
    from vmt_fairseq.probes.stuffing import probe_stuffing

    matcher, policy = Matcher.load(args.matcher_path, cpu=args.cpu), args.missing_videos
    captions, *_ = readable_captions(
        matcher, data, args.split, store, lang=args.lang, which="parallel", policy=policy
    )
    result = probe_stuffing(matcher, captions, store)
    if args.json:
        print(json.dumps(asdict(result)))
        return
    print(
        f"The matcher prefers {result.preferred:.1f}% of {result.captions:,} {result.lang} "
        "captions to all their stuffed copies.\n"
        f"The best copy's cosine differs from the caption's by {result.gain:+.3f} on average."
    )
