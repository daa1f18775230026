"""The `imagination` criterion: translation, and predicting the video from the source."""

import logging
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from torch import Tensor

from vmt_fairseq import compat
from vmt_fairseq.data.caption_batches import CaptionBatches
from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.video_dataset import VideoBatch, find_videos
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.imagination import ImaginationTransformer, grounding_loss
from vmt_fairseq.protocols import video_features_of
from vmt_fairseq.training.data_parallel import as_forward, unwrapped
from vmt_fairseq.training.means import MeansCriterion, mean_entries
from vmt_fairseq.training.options import check_choice

logger = logging.getLogger(__name__)


@dataclass
class ImaginationConfig(LabelSmoothedCrossEntropyCriterionConfig):
    translation_weight: float = field(
        default=0.5, metadata={"help": "w in w * translation loss + (1 - w) * grounding loss"}
    )
    margin: float = field(
        default=0.1, metadata={"help": "how far the right video's cosine must exceed the others'"}
    )
    captions: str = field(
        default="all",
        metadata={"help": "ground all captions in the source language, or only the parallel ones"},
    )


@register_criterion("imagination", dataclass=ImaginationConfig)
class ImaginationCriterion(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, cfg: ImaginationConfig, task: Any) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        check_choice("--captions", cfg.captions, ("all", "parallel"))
        if not 0 <= cfg.translation_weight <= 1:
            raise InputError(
                f"--translation-weight runs from 0 to 1, not {cfg.translation_weight}."
            )
        if not cfg.margin > 0:
            raise InputError(f"--margin must be above 0, not {cfg.margin}.")
        if video_features_of(task) is None:
            raise InputError("imagination needs --task video_translation --video-features F.h5.")
        self.cfg = cfg
        self._captions = _outside_captions(task) if cfg.captions == "all" else None
        # The loader's workers read and pool the features, so that no update waits for the disk.
        task.pool_videos_in_loader(self._captions.draw if self._captions else None)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        inner = unwrapped(model)
        if not isinstance(inner, ImaginationTransformer):
            raise InputError("the criterion imagination needs --arch imagination_transformer.")
        loss, log = as_forward(model, lambda: self._losses(inner, sample), sample["target"])
        sentences = len(sample["target"])
        size = sentences if self.sentence_avg else sample["ntokens"]
        log |= {"ntokens": sample["ntokens"], "nsentences": sentences, "sample_size": size}
        return loss, size, log

    def _losses(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        inputs, weight = sample["net_input"], self.cfg.translation_weight
        encoded = model.encoder(inputs["src_tokens"])
        output = model.decoder(inputs["prev_output_tokens"], encoder_out=encoded)
        translation, nll = self.compute_loss(model, output, sample)
        grounding, grounded = self.grounding_loss(model.imagine(encoded), sample["video"])
        if model.training and self._captions:
            captions = sample["captions"]
            imagined = model.imagine(model.encoder(captions["tokens"]))
            outside, count = self.grounding_loss(imagined, captions["video"])
            grounding, grounded = grounding + outside, grounded + count

        loss = weight * translation + (1 - weight) * grounding
        log: dict[str, Any] = {"loss": loss.detach(), "nll_loss": nll.detach()}
        log |= mean_entries("grounding_loss", grounding.detach(), grounded)
        if self.report_accuracy:
            log["n_correct"], log["total"] = self.compute_accuracy(model, output, sample)
        return loss, log

    def grounding_loss(self, imagined: Tensor, video: VideoBatch) -> tuple[Tensor, int]:
        """The summed loss of the sentences that have a (pooled) video, and their number."""
        rows = [row for row, owner in enumerate(video.of_sentence) if owner is not None]
        owners = [video.of_sentence[row] for row in rows]
        seen, own = upload([rows, owners], imagined.device, torch.long)
        vectors = upload(video.features.flatten(end_dim=1), imagined.device)
        loss = grounding_loss(imagined[seen], vectors, own, margin=self.cfg.margin)
        return loss, len(rows)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        MeansCriterion.reduce_metrics(logging_outputs)


def _outside_captions(task: Any) -> CaptionBatches | None:
    settings, store = compat.task_settings(task), task.video_features
    run = compat.whole_config(settings)
    data = PreparedData.find(utils.split_paths(settings.data)[0])
    split, lang = compat.train_subset(task), settings.source_lang
    if run is None or data is None or split not in data.manifest.splits:
        return None
    rows = data.captions(split, lang)
    ids, name = [video for video, _ in rows], f"{split}.captions.{lang}"
    found = find_videos(ids, store, split=name, policy=settings.missing_videos, required=False)
    rows = list(compress(rows, found))
    if not rows:
        return None
    logger.info(f"also grounding {len(rows):,} {lang} captions that have no translation")
    return CaptionBatches(
        rows,
        Vocabulary.load(data.folder, lang),
        store,
        max_length=settings.max_source_positions,
        max_tokens=run.dataset.max_tokens,
        max_sentences=run.dataset.batch_size,
        seed=run.common.seed,
    )
