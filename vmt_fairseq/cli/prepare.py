"""`vmt prepare`: turn a corpus into a folder that fairseq reads."""

import argparse
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vmt_fairseq.cli.encoding import add_encoding_option
from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from vmt_fairseq.data.corpora.preparing import Settings
    from vmt_fairseq.data.corpora.tables import TableOptions
    from vmt_fairseq.data.corpus import CaptionRows, Split
    from vmt_fairseq.data.prepared import Manifest
    from vmt_fairseq.data.text.vocabulary import Segmenter

Corpus = tuple[dict[str, "Split"], "CaptionRows"]
Reader = Callable[[argparse.Namespace, "Settings"], Corpus]
T = TypeVar("T")

_MAX_VOCAB_SIZE = 1_000_000
_COLUMN_ROLES = (
    "id",
    "start",
    "end",
    "split",
    "language",
    "source_lang",
    "target_lang",
    "lang_pair",
)
_NAMED = re.compile(r"([A-Za-z0-9][\w-]*)=(.+)", re.ASCII | re.DOTALL)


def add_command(commands: Any) -> None:
    parser = commands.add_parser("prepare", help="turn a corpus into data that fairseq reads")
    corpora = parser.add_subparsers(title="corpora", metavar="CORPUS", required=True)

    vatex = corpora.add_parser("vatex", help="VATEX's JSON files")
    _add_splits(vatex, "F.json")
    _add_text_options(vatex, _read_vatex, "en", "zh")

    multi30k = corpora.add_parser("multi30k", help="the Multi30K repository")
    multi30k.add_argument("root", type=Path, metavar="ROOT", help="the folder that holds task1")
    _add_text_options(multi30k, _read_multi30k, "en", "de")

    text = corpora.add_parser("text", help="PREFIX.<source>, PREFIX.<target> and any PREFIX.ids")
    _add_splits(text, "PREFIX")
    _add_text_options(text, _read_text)

    table = corpora.add_parser("table", help="CSV, TSV or JSON, with a column a language")
    _add_splits(table, "FILE")
    _add_text_options(table, _read_tables)

    subtitles = corpora.add_parser("subtitles", help="videos with subtitles in two languages")
    subtitles.add_argument(
        "folder", type=Path, metavar="FOLDER", help="holds NAME.<lang>.srt or .vtt for each video"
    )
    for name, metavar in (("valid", "VIDEO"), ("test", "[NAME=]VIDEO")):
        subtitles.add_argument(
            f"--{name}",
            action="append",
            default=[],
            metavar=metavar,
            help=f"hold this video out for {name}; may be repeated (default: a tenth of them)",
        )
    _add_text_options(subtitles, _read_subtitles)

    _add_caption_options(corpora.add_parser("captions", help="captions alone, for a captioner"))

    fairseq = corpora.add_parser("fairseq", help="a data-bin from fairseq-preprocess, as it is")
    fairseq.add_argument("data_bin", type=Path, metavar="DATA-BIN", help="its --destdir")
    _add_named_files(
        fairseq, "--ids", "SPLIT", "the video of each of a split's pairs (default: its row)"
    )
    _add_options(fairseq, "that DATA-BIN was made with (default: whole words)")
    fairseq.set_defaults(
        run=_run_fairseq,
        tokenized=False,
        like=None,
        vocab_size=None,
        joint_vocab=False,
        skip_fit_check=False,
    )


def _add_caption_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Each FILE is a table of video ids and captions, or VATEX's, COCO's or Karpathy's JSON."
    )
    _add_splits(parser, "FILE")
    parser.add_argument("--lang", type=_language, required=True, help="the captions' language")
    parser.add_argument(
        "--only-videos-in",
        type=Path,
        metavar="F.h5",
        help="leave out of every split the videos that this feature file lacks",
    )
    _add_form_options(parser, _one_vocab_size, "N", "the most BPE pieces")
    _add_common_options(parser)
    parser.set_defaults(run=_run_captions)


def _add_splits(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument("--train", required=True, metavar=metavar, help="the training set")
    parser.add_argument("--valid", required=True, metavar=metavar, help="the validation set")
    parser.add_argument(
        "--test",
        action="append",
        default=[],
        metavar=f"[NAME=]{metavar}",
        help="a test set, called NAME or else `test`; needs no target side; may be repeated",
    )


def _add_named_files(parser: argparse.ArgumentParser, option: str, name: str, purpose: str) -> None:
    parser.add_argument(
        option,
        type=partial(_named_file, name),
        action="append",
        default=[],
        metavar=f"{name}=FILE",
        help=f"{purpose}; may be repeated",
    )


def _add_options(
    parser: argparse.ArgumentParser,
    whose_subwords: str,
    source: str | None = None,
    target: str | None = None,
) -> None:
    for side, default in (("source", source), ("target", target)):
        parser.add_argument(
            f"-{side[0]}",
            f"--{side}-lang",
            type=_language,
            default=default,
            required=default is None,
            metavar="LANG",
            help=f"the {side} language" + (f" (default: {default})" if default else ""),
        )
    kinds = {"bpe-codes": "subword-nmt or fastBPE codes", "spm-model": "SentencePiece model"}
    for option, kind in kinds.items():
        parser.add_argument(
            f"--{option}",
            action="append",
            default=[],
            metavar="[LANG=]FILE",
            help=f"for both languages or for one, the {kind} {whose_subwords}",
        )
    _add_named_files(parser, "--captions", "LANG", "rows of video id and untranslated caption")
    _add_named_files(parser, "--references", "SPLIT", "one more translation of a held-out split")
    _add_common_options(parser)


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DATA", help="a new folder")
    add_encoding_option(parser, "text files, tables and subtitles")
    parser.add_argument("--json", action="store_true", help="print the manifest as JSON")
    _add_table_options(parser)


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    tables = parser.add_argument_group("tables of pairs or captions")
    tables.add_argument(
        "--columns",
        type=_assignments,
        action="extend",
        default=[],
        metavar="ROLE=HEADING,...",
        help=f"the column that holds a language's text, or one of {', '.join(_COLUMN_ROLES)}, "
        "as in en=Original,id=Clip; `split=` means that there is no such column",
    )
    tables.add_argument(
        "--splits",
        type=_assignments,
        action="extend",
        default=[],
        metavar="LABEL=SPLIT,...",
        help="where rows go by their column `split`, as in restval=train,blank=none",
    )
    tables.add_argument(
        "--quotes",
        choices=("keep", "remove"),
        help="whether quotes round a cell are part of its text, in tab-separated files",
    )


def _add_text_options(
    parser: argparse.ArgumentParser,
    read: Reader,
    source: str | None = None,
    target: str | None = None,
) -> None:
    _add_options(parser, "that the dictionaries of --like go with", source, target)
    sizes = "the most BPE pieces for each language, or for source,target"
    _add_form_options(parser, _vocab_size, "N[,M]", sizes)
    parser.add_argument(
        "--joint-vocab",
        action="store_true",
        help="learn one vocabulary for both languages, as --share-all-embeddings needs",
    )
    parser.set_defaults(run=partial(_run, read))


def _add_form_options(
    parser: argparse.ArgumentParser, vocab_size: Callable[[str], Any], metavar: str, sizes: str
) -> None:
    parser.add_argument(
        "--tokenized",
        action="store_true",
        help="lower-case and Moses-tokenise the text, as Multi30K is published",
    )
    subwords = parser.add_mutually_exclusive_group()
    subwords.add_argument(
        "--vocab-size",
        type=vocab_size,
        metavar=metavar,
        help=f"{sizes} (default: 8000)",
    )
    subwords.add_argument(
        "--like", type=Path, metavar="DIR", help="reuse DIR's dictionaries and subwords"
    )
    parser.add_argument(
        "--skip-fit-check",
        action="store_true",
        help="accept text that does not fit the subwords and dictionaries of --like",
    )


def _language(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]*", value) or value == "ids":
        raise argparse.ArgumentTypeError(f"{value!r} is not a language code such as en or zh")
    return value


def _one_vocab_size(value: str) -> int:
    if not value.strip().isdecimal() or not 0 < int(value) <= _MAX_VOCAB_SIZE:
        raise argparse.ArgumentTypeError(f"give one size up to {_MAX_VOCAB_SIZE}")
    return int(value)


def _vocab_size(value: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d*)(?:, *([1-9]\d*))?", value.strip())
    if not found or max(sizes := (int(found[1]), int(found[2] or found[1]))) > _MAX_VOCAB_SIZE:
        raise argparse.ArgumentTypeError(
            f"give one size up to {_MAX_VOCAB_SIZE}, or source,target as in 9594,14305"
        )
    return sizes


def _named_file(kind: str, value: str) -> tuple[str, Path]:
    name, _, path = value.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"give {kind}=FILE, not {value!r}")
    return name, Path(path).expanduser()


def _assignments(value: str) -> list[tuple[str, str]]:
    """The parts of `a=b,c=d`. A comma that no `NAME=` follows belongs to a value."""
    parts = [part.partition("=") for part in re.split(",(?=[^,]*=)", value)]
    if not all(name.strip() and sign for name, sign, _ in parts):
        raise argparse.ArgumentTypeError(f"give NAME=VALUE, with commas between, not {value!r}")
    return [(name.strip(), " ".join(text.split())) for name, _, text in parts]


def _named(value: str) -> tuple[str | None, str]:
    """Split `NAME=FILE`, but not the name of a file that exists, such as `lang=de/test.csv`."""
    found = _NAMED.fullmatch(value)
    path = Path(value)
    if not found or path.exists() or (path.parent != Path() and path.parent.is_dir()):
        return None, value
    return found[1], os.path.expanduser(found[2])


def _unique(option: str, items: Iterable[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in items:
        if name in found:
            raise InputError(
                f"{option} is given twice for `{name}`: {found[name]} and {value}. "
                "Put a different NAME= before each."
            )
        found[name] = value
    return found


def _test_sets(args: argparse.Namespace) -> list[tuple[str, str]]:
    sets = [(name or "test", value) for name, value in map(_named, args.test)]
    for name, value in sets:
        # fairseq takes `train1` for a part of `train`, and `valid1` for one of `valid`.
        if re.fullmatch(r"(train|valid)(\d.*)?|dict|spm|bpe", name.lower()):
            raise InputError(f"--test {name}={value}: that name is taken. Choose another.")
    return sets


def _given_splits(args: argparse.Namespace) -> dict[str, str]:
    return {"train": args.train, "valid": args.valid, **_unique("--test", _test_sets(args))}


def _read_vatex(args: argparse.Namespace, settings: "Settings") -> Corpus:
    from vmt_fairseq.data.corpora.vatex import read_vatex

    return read_vatex(_given_splits(args), settings.langs, tokenized=args.tokenized)


def _read_multi30k(args: argparse.Namespace, settings: "Settings") -> Corpus:
    from vmt_fairseq.data.corpora.multi30k import read_multi30k

    return read_multi30k(args.root, settings.langs, tokenized=args.tokenized)


def _read_text(args: argparse.Namespace, settings: "Settings") -> Corpus:
    from vmt_fairseq.data.corpora.text_files import read_prefix

    given = _given_splits(args).items()
    return {
        name: read_prefix(path, name, settings.langs, args.encoding) for name, path in given
    }, {}


def _read_tables(args: argparse.Namespace, settings: "Settings") -> Corpus:
    from vmt_fairseq.data.corpora.pair_table import read_pair_table

    given = _given_splits(args).items()
    options = settings.table_options
    return {
        name: read_pair_table(Path(path), name, settings.langs, options) for name, path in given
    }, {}


def _read_subtitles(args: argparse.Namespace, settings: "Settings") -> Corpus:
    from vmt_fairseq.subtitles.corpus import read_subtitle_corpus

    held_out = {"valid": args.valid} if args.valid else {}
    for name, video in _test_sets(args):
        held_out.setdefault(name, []).append(video)
    return read_subtitle_corpus(args.folder, settings.langs, held_out, args.encoding), {}


def _subwords(args: argparse.Namespace, langs: tuple[str, str]) -> dict[str, "Segmenter"]:
    from vmt_fairseq.data.text.subwords import Subwords
    from vmt_fairseq.data.text.word_subwords import BpeCodes

    files: list[tuple[str, str]] = []
    for name, path in map(_named, args.bpe_codes + args.spm_model):
        if name not in (None, *langs):
            raise InputError(f"{name}={path}: use {' or '.join(langs)} as the language.")
        files += ((lang, path) for lang in langs if name in (None, lang))
    models = {path for _, path in map(_named, args.spm_model)}
    return {
        lang: Subwords.load(path) if path in models else BpeCodes.load(Path(path))
        for lang, path in _unique("--bpe-codes or --spm-model", files).items()
    }


def _table_options(args: argparse.Namespace, langs: tuple[str, ...]) -> "TableOptions":
    from vmt_fairseq.data.corpora.tables import TableOptions

    columns: dict[str, list[str]] = {}
    for role, heading in args.columns:
        if role not in (*langs, *_COLUMN_ROLES, "video"):
            known = ", ".join((*langs, *_COLUMN_ROLES))
            raise InputError(f"--columns {role}={heading}: put one of {known} before the `=`.")
        # `id` is also the code of Indonesian, where the videos' column needs its other name.
        is_video = role == "id" and role not in langs
        columns.setdefault("video" if is_video else role, []).append(heading)
    test_sets = [name for name, _ in _test_sets(args)] if "test" in args else []
    splits = {name.lower(): name for name in test_sets}
    for label, name in args.splits:
        if name not in (names := dict.fromkeys(("train", "valid", "test", *test_sets, "none"))):
            raise InputError(f"--splits {label}={name}: name one of {', '.join(names)}.")
        splits[label.lower()] = name
    return TableOptions(columns, splits, args.quotes or "", args.encoding)


def _settings(args: argparse.Namespace) -> "Settings":
    from vmt_fairseq.data.corpora.preparing import Settings

    langs = args.source_lang, args.target_lang
    return Settings(
        args.out,
        langs,
        tokenized=args.tokenized,
        caption_files=args.captions,
        reference_files=args.references,
        like=args.like,
        subwords=_subwords(args, langs),
        vocab_size=args.vocab_size,
        joint_vocab=args.joint_vocab,
        check_fit=not args.skip_fit_check,
        encoding=args.encoding,
        table_options=_table_options(args, langs),
    )


def _run(read: Reader, args: argparse.Namespace) -> None:
    from vmt_fairseq.data.corpora.preparing import prepare

    settings = _settings(args)
    raw = read not in (_read_vatex, _read_multi30k)
    manifest = prepare(partial(read, args, settings), settings, raw=raw)
    print(manifest.to_json() if args.json else _summary(manifest))


def _run_fairseq(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.corpora.preparing import adopt

    manifest = adopt(args.data_bin, _unique("--ids", args.ids), _settings(args))
    print(manifest.to_json() if args.json else _summary(manifest))


def _run_captions(args: argparse.Namespace) -> None:
    from vmt_fairseq.data.corpora.caption_corpus import prepare_captions

    manifest = prepare_captions(
        {name: Path(file) for name, file in _given_splits(args).items()},
        args.out,
        lang=args.lang,
        tokenized=args.tokenized,
        vocab_size=args.vocab_size,
        like=args.like,
        check_fit=not args.skip_fit_check,
        only_videos_in=args.only_videos_in,
        options=_table_options(args, (args.lang,)),
    )
    print(manifest.to_json() if args.json else _summary(manifest))


def _summary(manifest: "Manifest") -> str:
    lines = []
    for name, counts in manifest.splits.items():
        if not manifest.source_lang:
            captions = counts.pairs * counts.has_target + sum(counts.captions.values())
            lines.append(f"{name}: {counts.pairs:,} videos, {captions:,} captions")
            continue
        kind = "pairs" if counts.has_target else f"{manifest.source_lang} sentences"
        parts = [f"{name}: {counts.pairs:,} {kind}"]
        if counts.in_training:
            parts.append(f"{counts.in_training:,} of them also in train")
        if counts.more_references:
            parts.append(f"{1 + counts.more_references} references each")
        parts += (f"{count:,} other {lang} captions" for lang, count in counts.captions.items())
        if not counts.has_ids:
            parts.append("no video ids")
        lines.append(", ".join(parts))
    return "\n".join(lines)
