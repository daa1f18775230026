"""`vmt probe mask`: a copy of the data with source words masked."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.probes.mask_rules import MaskRule


def add_probe(probes: Any) -> None:
    parser = probes.add_parser("mask", help="write a copy of the data with source words masked")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by `vmt prepare`")
    parser.add_argument(
        "--gender",
        action="store_true",
        help="write neutral words for English ones that tell a gender, such as person for woman; "
        "it combines with any one of the next five options",
    )
    rule = parser.add_mutually_exclusive_group()
    rule.add_argument(
        "--colours", "--colors", action="store_true", help="mask colour words (English, German)"
    )
    rule.add_argument(
        "--entities",
        action="store_true",
        help="mask the last noun of each English noun phrase, or each German noun "
        "(needs the extra `probes`)",
    )
    rule.add_argument(
        "--words",
        type=Path,
        metavar="FILE",
        help="mask these words or phrases, one a line or between commas; whole words in any case",
    )
    rule.add_argument(
        "--spans",
        type=_split_file,
        nargs="+",
        action="extend",
        metavar="SPLIT=FILE",
        help="for every split, a file with a line for each pair, which gives the words to mask, "
        "counted from 1: `2 5-7`. An empty line masks nothing",
    )
    rule.add_argument(
        "--keep-first",
        type=_count,
        metavar="K",
        help="mask everything after the first K words, punctuation included. A word is what "
        "stands between spaces, or in Chinese and Japanese a character",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DATA2", help="a new folder")
    parser.add_argument(
        "--video-features",
        type=Path,
        metavar="F.h5",
        help="keep only the pairs and captions whose videos are in this file",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print each split's words, masked_words, sentences, masked_sentences and dropped "
        "as JSON",
    )
    parser.set_defaults(run=_run)


def _count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a number of words, such as 4")
    return int(value)


def _split_file(value: str) -> tuple[str, Path]:
    split, _, path = value.partition("=")
    if not split or not path:
        raise argparse.ArgumentTypeError(f"{value!r} is not SPLIT=FILE, such as train=train.spans")
    return split, Path(path).expanduser()


def _rule(args: argparse.Namespace, data: "PreparedData") -> "MaskRule":
    from vmt_fairseq.probes import mask_rules
    from vmt_fairseq.probes.gender import gender

    lang = data.manifest.source_lang
    if args.colours:
        rule = mask_rules.colours(lang)
    elif args.entities:
        rule = mask_rules.entities(lang)
    elif args.words:
        rule = mask_rules.listed(mask_rules.read_words(args.words), lang)
    elif args.spans:
        rule = mask_rules.given_spans(data, args.spans)
    elif args.keep_first is not None:
        rule = mask_rules.after_first(args.keep_first, lang)
    elif args.gender:
        return gender(lang)
    else:
        raise InputError("give --gender, --colours, --entities, --words, --spans or --keep-first.")
    return mask_rules.both(rule, gender(lang)) if args.gender else rule


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.features.store import FeatureStore
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.probes.masking import mask_data

    data = PreparedData(args.data)
    features = FeatureStore(args.video_features) if args.video_features else None
    report = mask_data(data, args.out, _rule(args, data), features)
    if args.json:
        print(json.dumps({name: dataclasses.asdict(counts) for name, counts in report.items()}))
        return
    for name, counts in report.items():
        share = counts.masked_words / max(counts.words, 1)
        dropped = f"; left out {counts.dropped:,} without features" if counts.dropped else ""
        print(
            f"{name}: masked {counts.masked_words:,} of {counts.words:,} words ({share:.1%}), "
            f"in {counts.masked_sentences:,} of {counts.sentences:,} sentences{dropped}"
        )
