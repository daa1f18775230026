"""`vmt probe adversary`: change the source so that it contradicts the picture."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.cli.decoding import (
    add_decoding_options,
    add_video_options,
    search_from,
    videos_from,
)
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.probes.adversary import Adversary, Versions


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
        "--seed", type=int, default=1, help="picks among a rule's changes (default: %(default)s)"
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
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if not args.data or [args.path, args.write_sources, args.outputs].count(None) != 2:
        raise InputError("give DATA, and one of --path, --write-sources and --outputs.")
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.probes.adversary import Adversary

    data = PreparedData(args.data)
    references = data.text(args.split, data.manifest.target_lang)
    if args.outputs:
        adversary = Adversary.read(data, args.split, args.outputs)
    else:
        adversary = Adversary.make(data, args.split, args.seed)
    videos = videos_from(args, lambda: data.ids(args.split), name=args.split)
    count = len(videos.seen) if videos else len(references)
    if videos:
        adversary = replace(adversary, only=videos.seen)
    if args.write_sources:
        adversary.write(args.write_sources)
        rules = adversary.counts()
    elif args.path:
        rules = adversary.scores(_translate(args, adversary, videos), references)
    else:
        rules = adversary.scores(adversary.read_outputs(args.outputs), references)
    if args.json:
        print(
            json.dumps(
                {"sentences": count, "sentences_left_out": len(references) - count, "rules": rules}
            )
        )
        return
    for name, rule in rules.items():
        line = f"{name:<12}{rule['touched']:>6,} of {count:,} sentences"
        if "bleu" in rule:
            low, high = rule["bleu_gain_interval"]
            line += (
                f"  BLEU {rule['baseline_bleu']:5.2f} to {rule['bleu']:5.2f}"
                f" ({rule['bleu_change']:+6.2f} [{low:+.2f}, {high:+.2f}],"
                f" p = {rule['p_value']:.3f})"
                f"  chrF {rule['baseline_chrf']:5.2f} to {rule['chrf']:5.2f}"
                f" ({rule['chrf_change']:+6.2f})"
            )
        print(line)


def _translate(args: argparse.Namespace, adversary: "Adversary", videos: Any) -> "Versions":
    from vmt_fairseq.inference.translator import Translator

    data, search = adversary.data, search_from(args)
    translator = Translator(data, args.path, cpu=args.cpu)
    if translator.source_lang != data.manifest.source_lang:
        raise InputError(
            f"the rules change the {data.manifest.source_lang} text, "
            f"but {args.path[0]} translates from {translator.source_lang}."
        )
    return adversary.translate(
        lambda lines, rows: translator.translate(lines, search, videos and videos.select(rows))
    )
