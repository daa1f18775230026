"""`vmt probe awareness`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.cli.decoding import (
    add_decoding_options,
    add_video_options,
    search_from,
    translator_from,
    videos_from,
)
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.evaluation.awareness import AwarenessResult

MEASURES = ("logprob", "chrf", "bleu")


def add_probe(probes: Any) -> None:
    parser = probes.add_parser(
        "awareness",
        help="score sentences with their own videos and with shuffled ones",
        description="Does a model do worse with the wrong video (Elliott 2018)? Give a checkpoint, "
        "or per-sentence scores that were made elsewhere.",
    )
    add_decoding_options(parser, optional=True)
    add_video_options(parser)
    parser.add_argument("--split", metavar="NAME", help="a split of DATA, such as valid or test")
    parser.add_argument(
        "--measures",
        nargs="+",
        choices=MEASURES,
        default=MEASURES,
        help="the reference's log-probability for each token, in nats, or the translation's "
        "sentence score, which needs a search for each shuffle (default: all)",
    )
    parser.add_argument(
        "--shuffles", type=int, default=5, metavar="N", help="up to 100 (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="of the shuffles (default: %(default)s)"
    )
    parser.add_argument(
        "--matcher-path",
        metavar="MATCHER",
        help="add this matcher's cosine of the translations with the videos",
    )
    files = parser.add_argument_group("scores made elsewhere, one number a line, higher is better")
    files.add_argument("--congruent", type=Path, metavar="FILE", help="with the right videos")
    files.add_argument(
        "--incongruent", type=Path, nargs="+", metavar="FILE", help="one for each shuffle"
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print as JSON: sentences, shuffles, reads_video, and for each of the measures "
        "its awareness, congruent, incongruent, std, interval, differences, "
        "p_value_of_mean, and Elliott's chi2 and p_value (Wilcoxon tests, combined by "
        "Fisher's method). The top level repeats the first measure's awareness and tests",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    of_model = args.data, args.path, args.split, args.video_features
    of_files = args.congruent, args.incongruent
    if all(of_files) and not any([*of_model, args.matcher_path]):
        from vmt_fairseq.evaluation.awareness import awareness_of_files

        result = awareness_of_files(args.congruent, args.incongruent)
    elif all(of_model) and not any(of_files):
        result = _of_model(args)
    else:
        raise InputError(
            "give either DATA --path CKPT --split NAME --video-features F.h5, "
            "or --congruent FILE --incongruent FILE..."
        )
    print(json.dumps(result.as_json()) if args.json else "\n".join(_describe(result)))


def _of_model(args: argparse.Namespace) -> "AwarenessResult":
    data, search = PreparedData(args.data), search_from(args)
    videos = videos_from(args, lambda: data.ids(args.split), name=args.split)
    assert videos
    from vmt_fairseq.matching.matcher import Matcher
    from vmt_fairseq.probes.awareness import probe_awareness

    return probe_awareness(
        translator_from(args),
        data,
        args.split,
        videos,
        search,
        measures=args.measures,
        shuffles=args.shuffles,
        seed=args.seed,
        matcher=Matcher.load(args.matcher_path, cpu=args.cpu) if args.matcher_path else None,
    )


def _describe(result: "AwarenessResult") -> list[str]:
    lines = [f"{result.sentences:,} sentences, {result.shuffles} shuffles"]
    if result.sentences_left_out:
        lines[0] += f"; {result.sentences_left_out:,} sentences without features left out"
    if not result.reads_video:
        lines.append("This model reads no video, so its awareness is zero by construction.")
        if not result.measures:
            return [*lines, "--matcher-path gives its translations' similarity to the videos."]
    lines.append(
        f"{'measure':10} {'own video':>10} {'shuffled':>10} {'difference':>10} "
        f"{'p':>9}  95% interval"
    )
    lines += [
        f"{name:10} {each.congruent:10.4f} {each.incongruent:10.4f} {each.awareness:10.4f} "
        f"{each.p_value_of_mean:9.2g}  "
        f"[{each.interval[0]:+.4f}, {each.interval[1]:+.4f}]"
        for name, each in result.measures.items()
    ]
    if "similarity" in result.measures:
        lines.append("similarity: the matcher's cosine of fixed translations. It is no awareness.")
    return lines
