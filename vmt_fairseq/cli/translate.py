"""`vmt translate`, and the options of every command that decodes."""

import argparse
import dataclasses
import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, read_lines, write_lines
from vmt_fairseq.inference.search import Search

_SEARCH_HELP = {
    "beam": "beam width",
    "lenpen": "length penalty; higher favours longer translations",
    "max_len_a": "a translation has at most A * source pieces + B pieces",
    "max_len_b": "the B of --max-len-a",
    "batch_size": "most sentences in a batch",
    "max_tokens": "most source pieces in a batch",
}


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "translate",
        help="translate a file or a split, with one checkpoint or an ensemble",
        description="Translate with beam search: one output line for each input line, in order.",
    )
    add_decoding_options(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", metavar="FILE", help="raw text, or - for standard input")
    source.add_argument("--split", metavar="NAME", help="a split of DATA, such as valid or test")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    destination.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--submission", type=Path, metavar="FILE", help="write the VATEX challenge's JSON file"
    )
    parser.add_argument(
        "--nbest", type=int, metavar="N", help="N rows a line: line number, score, translation"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    parser.set_defaults(run=_run)


def add_decoding_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder made by `vmt prepare`")
    parser.add_argument(
        "--path",
        type=_checkpoint_paths,
        required=True,
        metavar="CKPT[:CKPT]",
        help="a checkpoint, or several for an ensemble",
    )
    group = parser.add_argument_group("decoding")
    for field in dataclasses.fields(Search):
        group.add_argument(
            f"--{field.name.replace('_', '-')}",
            type=field.type,
            default=field.default,
            metavar="N",
            help=f"{_SEARCH_HELP[field.name]} (default: %(default)s)",
        )
    group.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")


def search_from(args: argparse.Namespace) -> Search:
    return Search(**{name: getattr(args, name) for name in _SEARCH_HELP})


def _checkpoint_paths(text: str) -> list[Path]:
    parts = [text] if os.path.isfile(text) else text.split(os.pathsep)
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty checkpoint name")
    return [Path(part) for part in parts]


def _check_options(args: argparse.Namespace) -> None:
    if args.nbest is not None and not 1 <= args.nbest <= args.beam:
        raise InputError(f"--nbest must be between 1 and --beam, which is {args.beam}.")
    if args.submission and args.split is None:
        raise InputError("--submission needs the video ids of a split. Use --split test.")
    if args.submission and args.output and args.submission.resolve() == args.output.resolve():
        raise InputError("--output and --submission name the same file.")


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.prepared import PreparedData
    from vmt_fairseq.data.text_form import to_form
    from vmt_fairseq.inference.submission import submission_json, submission_keys

    search = search_from(args)
    _check_options(args)
    data = PreparedData(args.data)
    keys = submission_keys(data, args.split) if args.submission else []
    if args.split is None:
        lines = read_lines(Path("/dev/stdin" if args.input == "-" else args.input))

    with ExitStack() as outputs:
        output, submission = (
            path and outputs.enter_context(new_output(path, overwrite=args.overwrite))
            for path in (args.output, args.submission)
        )
        from vmt_fairseq.inference.translator import Translator

        translator = Translator(data, args.path, cpu=args.cpu)
        langs = {"source_lang": translator.source_lang, "target_lang": translator.target_lang}
        if submission and translator.source_lang != data.manifest.source_lang:
            raise InputError(
                f"{args.path[0]} translates into {translator.target_lang}, but a submission is in "
                f"{data.manifest.target_lang}."
            )
        if args.split is None:
            lines = to_form(lines, translator.source_lang, tokenized=data.manifest.tokenized)
        else:
            lines = data.text(args.split, translator.source_lang)
        found = translator.nbest(lines, search, args.nbest or 1)

        rows = best = [beam[0].text for beam in found]
        result: dict[str, Any] = {**langs, "translations": best}
        if args.nbest:
            numbered = enumerate(found, 1)
            rows = [f"{n}\t{one.score:.4f}\t{one.text}" for n, beam in numbered for one in beam]
            result["nbest"] = [[one._asdict() for one in beam] for beam in found]
        if submission:
            write_lines(submission, [submission_json(keys, best)])
        if output:
            write_lines(output, rows)
    if args.json:
        print(json.dumps(result))
    elif not output and not submission:
        # UTF-8 whatever the locale, as in every file that this package writes.
        sys.stdout.buffer.writelines(f"{row}\n".encode() for row in rows)
