"""The `contrastive_ranking` criterion, which trains a matcher."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.ranking_loss import corruption_loss, ranking_loss
from vmt_fairseq.training.batch_randomness import generator_for
from vmt_fairseq.training.means import MeansCriterion, mean_entries

#: Unit vectors for a batch's captions and for what they describe, and each caption's row there.
#: Under --corrupted-captions, the vectors of the captions' copies follow those of the captions.
Embedded = tuple[Tensor, Tensor, Tensor]
#: At a weight of 1 the other videos' hinges drown the copies', and stuffing pays as before.
_CORRUPTION_WEIGHT = 4


@dataclass
class ContrastiveRankingConfig(FairseqDataclass):
    margin: float = field(
        default=0.2,
        metadata={"help": "how far a true pair's cosine must exceed a negative's (0.2)"},
    )
    summed_hinge_updates: int = field(
        default=500,
        metadata={
            "help": "sum over all negatives for this many updates (500), as the hardest alone "
            "can collapse an untrained matcher"
        },
    )
    caption_to_caption: float = field(
        default=0.0,
        metadata={
            "help": "with two --langs, the share of batches that match a video's captions "
            "in one language with those in the other"
        },
    )


@register_criterion("contrastive_ranking", dataclass=ContrastiveRankingConfig)
class ContrastiveRankingCriterion(MeansCriterion):
    def __init__(self, cfg: ContrastiveRankingConfig, task: Any) -> None:
        super().__init__(task)
        if not hasattr(task, "vocabulary"):
            raise InputError("contrastive_ranking needs --task video_matching.")
        if not cfg.margin > 0:
            raise InputError(f"--margin must be above 0, not {cfg.margin}.")
        if not 0 <= cfg.caption_to_caption < 1:
            raise InputError(
                "--caption-to-caption is a share of the batches, from 0 to below 1, "
                f"not {cfg.caption_to_caption}."
            )
        if cfg.caption_to_caption and len(task.vocabulary.langs) < 2:
            raise InputError("--caption-to-caption needs two languages, such as --langs en,de.")
        self.cfg = cfg

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        share = self.cfg.caption_to_caption if model.training else 0
        if share and (rng := generator_for(sample)).random() < share:
            rows, columns, owners = self._two_languages(model, sample, rng)
        else:
            rows, columns, owners = self._captions_and_videos(model, sample)
        with torch.autocast(rows.device.type, enabled=False):
            similarity = (rows @ columns.T).index_select(1, owners)
        size = len(owners)
        similarity, of_copies = similarity[:size], similarity[size:]
        loss = ranking_loss(
            similarity,
            owners[:, None] == owners,
            margin=self.cfg.margin,
            # Validation losses stay comparable across the end of the warm-up.
            hardest=not model.training or model.num_updates >= self.cfg.summed_hinge_updates,
        )
        if len(of_copies):
            captions, copies = sample["net_input"]["tokens"].chunk(2)
            changed = (captions != copies).any(dim=1)
            loss = loss + _CORRUPTION_WEIGHT * corruption_loss(
                similarity.diagonal(), of_copies.diagonal(), changed, margin=self.cfg.margin
            )
        log = {"ntokens": sample["ntokens"], "nsentences": size, "sample_size": size}
        return loss, size, log | mean_entries("loss", loss.detach(), size)

    def _captions_and_videos(self, model: Any, sample: dict[str, Any]) -> Embedded:
        video = sample["video"]
        sentences, videos = model(
            **sample["net_input"],
            features=upload(video.features, sample["net_input"]["tokens"].device),
            segment_counts=video.segment_counts,
        )
        return sentences, videos, upload(video.of_sentence, sentences.device)

    def _two_languages(
        self, model: Any, sample: dict[str, Any], rng: np.random.Generator
    ) -> Embedded:
        """In place of the batch, as many pairs of captions of one video each."""
        dataset = self.task.dataset(sample["split"])
        if len(dataset.bilingual_videos) < 2:
            raise InputError(
                "--caption-to-caption needs videos that have captions in both languages, "
                f"but training has {len(dataset.bilingual_videos)}."
            )
        tokens, counts = dataset.caption_pairs(sample["nsentences"], rng)
        tokens = upload(tokens, sample["net_input"]["tokens"].device)
        # Data-parallel training expects a gradient for every weight, so one blank video goes too.
        blank = torch.zeros(1, 1, dataset.store.dim, device=tokens.device)
        sentences, unused = model(tokens, counts, blank, counts.new_ones(1))
        first, second = (sentences + 0 * unused).chunk(2)
        return first, second, torch.arange(len(first), device=first.device)
