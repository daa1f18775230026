"""`vmt probe adversary`: change the source so that it contradicts the picture."""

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
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.probes.adversary import RuleResult


def add_probe(probes: Any) -> None:
    parser = probes.add_parser(
        "adversary",
        help="change the source so that it contradicts the picture, and report the loss",
        description="Change a numeral, the head noun or a preposition, or switch two noun phrases. "
        "Give --path for a checkpoint; for another system, --write-sources and then --outputs.",
    )
    add_decoding_options(parser, optional=True)
    parser.add_argument("--split", required=True, metavar="NAME", help="the split to change")
    parser.add_argument(
        "--seed",
        type=int,
        default=1,
        help="picks among a rule's changes, in the same sentences (default: %(default)s)",
    )
    add_video_options(parser)
    files = parser.add_mutually_exclusive_group()
    files.add_argument(
        "--write-sources", type=Path, metavar="DIR", help="write the sources to this new folder"
    )
    files.add_argument(
        "--outputs",
        type=Path,
        metavar="DIR",
        help="score that folder, once each source has its translation beside it",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print as JSON: sentences, sentences_left_out, and for each of the rules touched, "
        "bleu, baseline_bleu, bleu_change, the same three for chrf, p_value and "
        "bleu_gain_interval",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if not args.data or [args.path, args.write_sources, args.outputs].count(None) != 2:
        raise InputError("give DATA, and one of --path, --write-sources and --outputs.")
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.probes.adversary import Adversary

    data = PreparedData(args.data)
    videos = videos_from(args, lambda: data.ids(args.split), name=args.split)
    if args.outputs:
        result = Adversary.read(data, args.split, args.outputs, videos).score_outputs(args.outputs)
    elif args.write_sources:
        result = Adversary.make(data, args.split, args.seed, videos).write(args.write_sources)
    else:
        search = search_from(args)
        translator = translator_from(args)
        adversary = Adversary.make(data, args.split, args.seed, videos)
        result = adversary.score_translator(translator, search)
    if args.json:
        print(json.dumps(result.as_json()))
        return
    for name, rule in result.rules.items():
        print(f"{name:<12}{rule.touched:>6,} of {result.sentences:,} sentences{_losses(rule)}")


def _losses(rule: "RuleResult") -> str:
    if not (rule.score and rule.score.bleu_gain_interval):
        return ""
    (old_bleu, bleu), (old_chrf, chrf) = rule.change("bleu"), rule.change("chrf")
    low, high = rule.score.bleu_gain_interval
    return (
        f"  BLEU {old_bleu:5.2f} to {bleu:5.2f}"
        f" ({bleu - old_bleu:+6.2f} [{low:+.2f}, {high:+.2f}], p = {rule.score.p_value:.3f})"
        f"  chrF {old_chrf:5.2f} to {chrf:5.2f} ({chrf - old_chrf:+6.2f})"
    )
