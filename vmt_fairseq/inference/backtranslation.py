"""Synthetic training pairs, from a reverse model's translations of target-language captions."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from vmt_fairseq.data.corpus import Split, held_out_footage
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.detokenizer import SYNTHETIC_TAG
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import refuse_existing
from vmt_fairseq.inference.translator import PreprocessedLines, Translator

logger = logging.getLogger(__name__)


def backtranslate(
    data: PreparedData,
    paths: Sequence[Path],
    out: Path,
    search: Search,
    *,
    tag: bool = False,
    cpu: bool = False,
    check_chance: bool = True,
) -> dict[str, int]:
    """Write `data` again with synthetic pairs at the end of `train`, and return the counts."""
    refuse_existing(out, folder=True)
    source_lang, target_lang = data.langs
    translator = Translator.load(paths, data, cpu=cpu, reverse=True, check_chance=check_chance)
    _check_reverse(translator, paths[0])
    if tag and SYNTHETIC_TAG not in translator.ensemble.target:
        raise InputError(
            f"{data.dictionary(source_lang)} has no {SYNTHETIC_TAG} symbol, because it was not "
            "built by `vmt prepare`. Leave out --tag."
        )
    splits = {name: Split.read(data, name) for name in data.manifest.splits}
    targets = data.text("train", target_lang)
    train = splits["train"]
    real = len(targets) - train.synthetic
    if train.synthetic:
        logger.warning(f"the new pairs replace {data.folder}'s {train.synthetic:,} synthetic ones")
    real_ids = (train.ids or [""] * real)[:real]

    captions = [*zip(real_ids, targets, strict=False), *train.captions.get(target_lang, ())]
    held_out = held_out_footage(splits)
    leaks = {video: held_out.overlapping(video, "train") for video in dict(captions)}
    allowed = [(video, text) for video, text in captions if not leaks[video]]
    lines = PreprocessedLines(text for _, text in allowed)
    sources = translator.translate(lines, **dataclasses.asdict(search))
    prefix = f"{SYNTHETIC_TAG} " if tag else ""
    pairs = [(prefix + new, *row) for new, row in zip(sources, allowed, strict=True) if new]

    ids = real_ids + [video for _, video, _ in pairs]
    splits["train"] = dataclasses.replace(
        train,
        source=train.source[:real] + [source for source, _, _ in pairs],
        target=targets[:real] + [target for _, _, target in pairs],
        ids=ids if train.ids is not None or any(ids) else None,
        synthetic=len(pairs),
    )
    write_like(data, out, splits)
    return {
        "real": real,
        "synthetic": len(pairs),
        "held_out": len(captions) - len(allowed),
        "empty": len(allowed) - len(pairs),
        "replaced": train.synthetic,
    }


def _check_reverse(translator: Translator, path: Path) -> None:
    data = translator.data
    source_lang, target_lang = data.langs
    if translator.reads_video:
        raise InputError("back-translation needs a reverse model that reads no video.")
    if translator.source_lang != target_lang:
        raise InputError(
            f"{path} translates {source_lang} to {target_lang}, but back-translation needs "
            f"the reverse. Train one with `fairseq-train {data.folder} -s {target_lang} "
            f"-t {source_lang}`."
        )
