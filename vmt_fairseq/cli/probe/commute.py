"""`vmt probe commute`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.cli.decoding import (
    add_matcher_weight,
    add_model_options,
    add_video_options,
    translator_from,
    videos_from,
)
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.probes.commute import CommuteResult


def add_probe(probes: Any) -> None:
    parser = probes.add_parser(
        "commute",
        help="contrastive accuracy on CoMMuTE's ambiguous sentences",
        description="How often is the translation that fits the picture preferred (Futeral et al. "
        "2023)? Give a checkpoint, a matcher or both, or another system's perplexities.",
    )
    add_model_options(parser, optional=True)
    parser.add_argument(
        "--commute",
        type=Path,
        metavar="DIR",
        help="one language pair's folder, with src.en, correct.de, incorrect.de and img.order",
    )
    add_video_options(parser)
    parser.add_argument(
        "--matcher-path",
        metavar="MATCHER",
        help="judge by this matcher's cosine: a checkpoint, or a SigLIP or CLIP folder or hub name",
    )
    add_matcher_weight(parser, "--matcher-weight")
    files = parser.add_argument_group("perplexities made elsewhere, one number a line")
    files.add_argument("--correct", type=Path, metavar="FILE", help="of the right translations")
    files.add_argument("--incorrect", type=Path, metavar="FILE", help="of the wrong ones")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print as JSON: under scores, each judge's accuracy, hits, ties and lines. The "
        "top level repeats the last judge's, and adds lines_left_out",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    judges, files = (args.path, args.matcher_path), (args.correct, args.incorrect)
    if all(files) and not any([*judges, args.data, args.commute, args.video_features]):
        from vmt_fairseq.probes.commute import accuracy_of_files

        result = accuracy_of_files(args.correct, args.incorrect)
    elif args.commute and any(judges) and not any(files):
        result = _of_models(args)
    else:
        raise InputError(
            "give either --commute DIR with DATA --path CKPT, --matcher-path MATCHER or both, "
            "or --correct FILE --incorrect FILE."
        )
    if args.json:
        print(json.dumps(result.as_json()))
        return
    for judge, each in result.scores.items():
        print(
            f"accuracy by {judge}: {each.accuracy:.1f} "
            f"({each.hits:,} of {each.lines:,} lines; {each.ties:,} ties count as misses)"
        )
    if result.lines_left_out:
        print(f"{result.lines_left_out:,} lines are left out, as only whole pairs count.")
    if result.reads_video is False:
        print("This model reads no video, so by perplexity it scores 50 at most, by construction.")


def _of_models(args: argparse.Namespace) -> "CommuteResult":
    if args.matcher_path and not args.video_features:
        raise InputError("--matcher-path needs the pictures' features: --video-features F.h5.")
    from vmt_fairseq.probes.commute import ContrastiveSet, probe_commute

    examples = ContrastiveSet.read(args.commute)
    videos = videos_from(args, examples.images, name=str(args.commute))
    from vmt_fairseq.matching.matcher import Matcher

    return probe_commute(
        examples,
        videos,
        translator=translator_from(args) if args.path else None,
        matcher=Matcher.load(args.matcher_path, cpu=args.cpu) if args.matcher_path else None,
        weight=args.matcher_weight,
    )
