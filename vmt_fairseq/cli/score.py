"""`vmt score`."""

import argparse
import json
from pathlib import Path
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "score",
        help="BLEU, chrF, TER, METEOR and CIDEr, and a paired test against a baseline",
        description="Score translations as sacreBLEU does. Every file has one sentence a line.",
    )
    parser.add_argument("hypotheses", type=Path, metavar="HYP", help="the system's output")
    parser.add_argument(
        "--reference",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="REF",
        help="one file for each reference translation",
    )
    parser.add_argument("--lang", help="the target language, which METEOR needs")
    parser.add_argument(
        "--tokenize",
        metavar="NAME",
        help="13a, char, intl, zh, or none for tokenised text such as Multi30K's "
        "(default: char if the references' script has no spaces, otherwise 13a)",
    )
    parser.add_argument(
        "--metrics",
        default="bleu,chrf",
        metavar="NAMES",
        help="any of bleu, chrf, ter, meteor and cider; BLEU is always given "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--meteor-jar", type=Path, metavar="FILE", help="meteor-1.5.jar (default: $METEOR_JAR)"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="HYP0", help="test the difference from this output"
    )
    parser.add_argument(
        "--ids",
        type=Path,
        metavar="FILE",
        help="each line's video, such as DATA/test.ids: the test then resamples whole videos",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.evaluation.metrics import METRICS
    from vmt_fairseq.evaluation.scoring import score_files

    result = score_files(
        args.hypotheses,
        args.reference,
        lang=args.lang,
        tokenize=args.tokenize,
        baseline=args.baseline,
        ids=args.ids,
        metrics=args.metrics,
        meteor_jar=args.meteor_jar,
    )
    if args.json:
        print(json.dumps(result.as_json()))
        return
    labelled = {METRICS[name].label: each for name, each in result.metrics.items()}
    for label, each in labelled.items():
        print(f"{label:15} {each.score:6.2f}  {each.signature}")
    print(f"length ratio    {result.length_ratio:6.3f}  over {result.sentences:,} sentences")
    for label, each in labelled.items():
        if each.baseline is not None and each.gain_interval:
            low, high = each.gain_interval
            print(
                f"baseline {label:7}{each.baseline:6.2f}  "
                f"difference {each.score - each.baseline:+.2f}, "
                f"95% interval {low:+.2f} to {high:+.2f}, p = {each.p_value:.3f}"
            )
    if args.baseline:
        print(f"test            {result.test_signature}")
