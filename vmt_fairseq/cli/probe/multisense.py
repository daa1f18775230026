"""`vmt probe multisense`: whether ambiguous verbs get the translation that the picture shows."""

import argparse
import json
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import (
    add_decoding_options,
    add_video_options,
    search_from,
    translator_from,
    videos_from,
)
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import refuse_existing


def add_probe(probes: Any) -> None:
    parser = probes.add_parser(
        "multisense",
        help="verb-sense accuracy and BLEU on MultiSense, English to German",
        description="Score a checkpoint (DATA --path), output files, or both. "
        "The reference is always scored too, as the ceiling.",
    )
    add_decoding_options(parser, optional=True)
    parser.add_argument(
        "--multisense",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder with multisense.en.txt, multisense.de.txt, images.txt and "
        "gold_german_query_classes.csv",
    )
    parser.add_argument(
        "--outputs",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="other systems' translations of multisense.en.txt, raw or tokenised",
    )
    add_video_options(parser)
    parser.add_argument(
        "--details",
        type=Path,
        metavar="FILE",
        help="write a JSON line for each system and sentence: system, line, verb, correct, "
        "translation",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print systems and reference as JSON, each with accuracy, correct, and bleu and "
        "chrf on lower-cased, tokenised text",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if (args.data or args.video_features) and not args.path:
        raise InputError("to score a checkpoint, give DATA --path CKPT. Files go to --outputs.")
    if args.details:
        refuse_existing(args.details)
    from vmt_fairseq.probes.multisense import MultiSense

    benchmark = MultiSense.read(args.multisense)
    systems = [(str(path), benchmark.read_output(path)) for path in args.outputs]
    if args.path:
        search = search_from(args)
        videos = videos_from(args, lambda: benchmark.images, name="MultiSense")
        translator = translator_from(args)
        name = ":".join(map(str, args.path))
        systems.append((name, benchmark.translate(translator, search, videos)))
    results = benchmark.evaluate(systems)
    if args.details:
        benchmark.write_details(results, args.details)
    if args.json:
        *others, reference = (each.as_json() for each in results)
        print(json.dumps({"systems": others, "reference": reference}))
        return
    print(f"accuracy  {'correct':>11}    BLEU    chrF  system")
    for each in results:
        correct = f"{sum(each.hits)} of {len(each.hits)}"
        scores = f"{each.score.bleu:6.2f}  {each.score.chrf:6.2f}"
        print(f"{each.accuracy:7.1f}%  {correct:>11}  {scores}  {each.system}")
