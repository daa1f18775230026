"""`vmt translate`."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.decoding import (
    add_decoding_options,
    add_language_options,
    add_rerank_options,
    add_video_options,
    search_from,
)
from vmt_fairseq.cli.encoding import add_encoding_option
from vmt_fairseq.inference.hypothesis import RERANKING_BEAM


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "translate",
        help="translate a file, a split or subtitles, with one checkpoint or an ensemble",
        description="Translate with beam search: one output line for each input line, in order, "
        "or one cue for each cue of subtitles.",
    )
    add_decoding_options(parser)
    add_language_options(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--input",
        type=lambda name: Path("/dev/stdin" if name == "-" else name),
        metavar="FILE",
        help="raw text, subtitles (.srt, .vtt), or - for standard input",
    )
    source.add_argument("--split", metavar="NAME", help="a split of DATA; it needs no target side")
    add_encoding_option(parser, "--input and --ids")
    parser.add_argument(
        "--keep-lines",
        action="store_true",
        help="take each line, or each speaker's part of a cue, as one sentence, whatever it holds",
    )
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    destination.add_argument(
        "--json",
        action="store_true",
        help="print source_lang, target_lang, translations and, with --nbest, nbest",
    )
    parser.add_argument(
        "--submission", type=Path, metavar="FILE", help="write the VATEX challenge's JSON file"
    )
    parser.add_argument(
        "--nbest", type=int, metavar="N", help="N rows a line: line number, score, translation"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    _add_video_options(parser.add_argument_group("with the video"))
    parser.set_defaults(run=_run)


def _add_video_options(group: Any) -> None:
    add_video_options(group)
    group.add_argument(
        "--ids",
        type=Path,
        metavar="FILE",
        help="the video id of each --input line, or an empty line for none",
    )
    group.add_argument("--video", type=Path, metavar="FILE", help="the film of --input's subtitles")
    group.add_argument(
        "--backbone",
        action="append",
        default=[],
        metavar="NAME",
        help="the network for --video's features, unless the model names one on the hub",
    )
    add_rerank_options(group)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.inference.job import TranslationJob, run_job

    search = search_from(args, beam=RERANKING_BEAM) if args.rerank else search_from(args)
    options: dict[str, Any] = vars(args) | {"search": search}
    job = TranslationJob(
        **{field.name: options[field.name] for field in dataclasses.fields(TranslationJob)}
    )
    outcome = run_job(job)
    if args.json:
        result = {
            "source_lang": outcome.source_lang,
            "target_lang": outcome.target_lang,
            "translations": outcome.translations,
        }
        nbest = {"nbest": outcome.beams} if args.nbest else {}
        print(json.dumps(result | nbest, default=dataclasses.asdict))
    elif not args.output and not args.submission:
        # UTF-8 whatever the locale, as in every file that this package writes.
        sys.stdout.buffer.writelines(f"{row}\n".encode() for row in outcome.rows)
