"""The options of every command that decodes or reads videos."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.data.features.store import MISSING_VIDEO_POLICIES, FeatureStore
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.inference.hypothesis import RERANKING_BEAM
from vmt_fairseq.inference.startup import import_fairseq, prepare_torch

if TYPE_CHECKING:
    from vmt_fairseq.inference.translator import Translator
    from vmt_fairseq.inference.videos import Videos

_SEARCH_HELP = {
    "beam": "beam width",
    "lenpen": "length penalty; higher favours longer translations",
    "max_len_a": "a translation has at most A * source pieces + B pieces",
    "max_len_b": "the B of --max-len-a",
    "batch_size": "most sentences in a batch",
    "max_tokens": "most source pieces in a batch",
}


class _NoGraphs(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        from vmt_fairseq.engine.graphs import GRAPHS

        GRAPHS.enabled = False


def add_model_options(
    parser: argparse.ArgumentParser, *, optional: bool = False, new_text: bool = True
) -> None:
    """`optional` is for a command that can also work on another system's files.

    `new_text` is for one that reads other text than DATA's own.
    """
    data = "a prepared, exported or imported folder, or that of a downloaded model"
    add_checkpoint_options(parser, data=data, optional=optional)
    add_chance_option(parser)
    if new_text:
        parser.add_argument(
            "--skip-fit-check",
            action="store_true",
            help="accept text that does not fit the model's subwords and dictionary",
        )


def add_checkpoint_options(
    parser: argparse.ArgumentParser, *, data: str, optional: bool = False
) -> None:
    """The model and its device. `data` is the help for DATA."""
    parser.add_argument(
        "data", type=Path, nargs="?" if optional else None, metavar="DATA", help=data
    )
    parser.add_argument(
        "--path",
        type=_checkpoint_paths,
        required=not optional,
        metavar="CKPT[:CKPT]",
        help="a checkpoint, several for an ensemble, or an exported folder",
    )
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    parser.add_argument(
        "--no-cuda-graphs", action=_NoGraphs, nargs=0, help="start a GPU's kernels one by one"
    )


def add_language_options(parser: argparse.ArgumentParser) -> None:
    for side in ("source", "target"):
        parser.add_argument(
            f"-{side[0]}",
            f"--{side}-lang",
            metavar="LANG",
            help=f"the {side} language, for a downloaded checkpoint that does not name it",
        )


def add_chance_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-chance-check",
        action="store_true",
        help="accept a plain fairseq checkpoint that scores at chance on DATA",
    )


def add_decoding_options(
    parser: argparse.ArgumentParser, *, optional: bool = False, new_text: bool = True
) -> None:
    add_model_options(parser, optional=optional, new_text=new_text)
    group = parser.add_argument_group("decoding")
    for name, kind in Search.types().items():
        default = getattr(Search, name)
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="N",
            help=f"{_SEARCH_HELP[name]} (default: {default or 'what suits the device'})",
        )


def search_from(args: argparse.Namespace, **defaults: Any) -> Search:
    given = {name: value for name in _SEARCH_HELP if (value := getattr(args, name)) is not None}
    return Search(**defaults | given)


def translator_from(args: argparse.Namespace) -> "Translator":
    from vmt_fairseq.inference.translator import Translator

    prepare_torch()
    return Translator.load(
        args.path,
        args.data,
        cpu=args.cpu,
        check_chance=not args.skip_chance_check,
        check_fit=not args.skip_fit_check,
    )


def _checkpoint_paths(text: str) -> list[Path]:
    parts = [text] if os.path.isfile(text) else text.split(os.pathsep)
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty checkpoint name")
    return [Path(part) for part in parts]


def add_video_options(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--video-features", type=Path, required=required, metavar="F.h5", help="a feature file"
    )
    parser.add_argument(
        "--missing-videos",
        choices=MISSING_VIDEO_POLICIES,
        default="error",
        help="stop at a video that has no features (default), or go on without it",
    )


def add_rerank_options(group: Any) -> None:
    group.add_argument(
        "--rerank",
        metavar="MATCHER",
        help="a matcher's checkpoint, or a SigLIP or CLIP model's folder or hub name, to rescore "
        f"the beam, which is then {RERANKING_BEAM} wide by default",
    )
    add_matcher_weight(group, "--rerank-weight")
    group.add_argument(
        "--skip-matcher-check",
        action="store_true",
        help="rerank even if the videos seem unrelated to the text, as in a wrong-picture control",
    )


def add_matcher_weight(parser: argparse.ArgumentParser, option: str) -> None:
    def weight(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
        return float(text)

    parser.add_argument(
        option,
        type=weight,
        metavar="W",
        help="weight of the matcher's cosine beside the translator's score "
        "(default: 1 for a matcher trained here; a pretrained one has its own)",
    )


def videos_from(
    args: argparse.Namespace, ids: Callable[[], list[str]], *, name: str
) -> "Videos | None":
    """The videos that `ids` names, or None without --video-features."""
    if args.video_features is None:
        return None
    store, named = FeatureStore(args.video_features), ids()
    import_fairseq()
    from vmt_fairseq.inference.videos import Videos

    return Videos.find(store, named, name=name, policy=args.missing_videos)
