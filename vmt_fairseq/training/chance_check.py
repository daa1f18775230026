"""Trying a starting checkpoint on the training data, if it does not record its dictionaries."""

from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq import models, utils
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks.translation import TranslationTask

from vmt_fairseq.decoding.batches import Prompt
from vmt_fairseq.decoding.chance import Pair, check_above_chance
from vmt_fairseq.models.language_tags import LanguageTags
from vmt_fairseq.protocols import OurTranslationTask, language_tags_of

_SAMPLE_PAIRS = 100


@dataclass
class ChanceCheckConfig(FairseqDataclass):
    skip_chance_check: bool = field(
        default=False,
        metadata={"help": "start from a checkpoint even if it scores at chance on the data"},
    )


def refuse_start_at_chance(task: Any, run: Any, state: dict[str, Any], *, name: str) -> None:
    """Refuse the checkpoint `state` if it scores at chance on the training data.

    Only plain translation tasks are checked, because others may give their models other input.
    """
    translates = type(task) is TranslationTask or isinstance(task, OurTranslationTask)
    skipped = any(getattr(part, "skip_chance_check", False) for part in (run.task, run.criterion))
    # BASE layers are spread over the ranks, and cannot run in one alone.
    sharded = getattr(run.model, "base_layers", None)
    if not translates or skipped or sharded:
        return
    tags, dictionary = language_tags_of(task) or LanguageTags(), task.target_dictionary
    prompt = Prompt(
        start=dictionary.index(tags.start),
        forced=tuple(map(dictionary.index, tags.forced)),
        end=dictionary.index(tags.after_target[-1]),
    )
    model = model_of_checkpoint(task, state)
    if torch.cuda.is_available() and not run.common.cpu:
        model.cuda()
    pairs = _some_pairs(task, run.dataset.train_subset, tags)
    check_above_chance(model, dictionary, pairs, prompt=prompt, name=name)


def model_of_checkpoint(task: Any, state: dict[str, Any]) -> Any:
    """The checkpoint's own model. The one in training may have new weights for the video."""
    settings = state["cfg"].model
    # Pretrained embeddings are in the weights by now, and their file may be gone.
    for option in ("encoder_embed_path", "decoder_embed_path"):
        if getattr(settings, option, None):
            setattr(settings, option, None)
    model = models.build_model(settings, task, from_checkpoint=True)
    model.load_state_dict(state["model"].copy())
    return model.eval()


def _some_pairs(task: Any, split: str, tags: LanguageTags) -> list[Pair]:
    # fairseq's own loading gives plain pairs, and does not look for their videos.
    TranslationTask.load_dataset(task, split)
    dataset, pad = task.datasets.pop(split), task.target_dictionary.pad()
    rows = range(0, len(dataset), 1 + len(dataset) // _SAMPLE_PAIRS) if dataset.tgt else ()
    pairs: list[Pair] = []
    for row in rows:
        source, target = (utils.strip_pad(side[row], pad) for side in (dataset.src, dataset.tgt))
        tagged_target = tags.frame_target(target.tolist(), task.target_dictionary)
        source = tags.frame_source(source.tolist(), task.source_dictionary)
        pairs.append((source, tagged_target[len(tags.forced) :]))
    return pairs
