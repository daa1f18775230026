"""The `contrastive_ranking` criterion, which trains a matcher."""

from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.ranking_loss import ranking_loss
from vmt_fairseq.training.means import MeansCriterion, mean_entries


@dataclass
class ContrastiveRankingConfig(FairseqDataclass):
    margin: float = field(
        default=0.2, metadata={"help": "how far a true pair's cosine must exceed a negative's"}
    )
    summed_hinge_updates: int = field(
        default=500,
        metadata={
            "help": "sum over all negatives for this many updates, as the hardest alone "
            "can collapse an untrained matcher"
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
        self.cfg = cfg

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        video = sample["video"]
        sentences, videos = model(
            **sample["net_input"],
            features=video.features.to(sample["net_input"]["tokens"].device),
            segment_counts=video.segment_counts,
        )
        owners = torch.tensor(video.of_sentence, device=sentences.device)
        with torch.autocast(sentences.device.type, enabled=False):
            similarity = (sentences @ videos.T).index_select(1, owners)
        loss = ranking_loss(
            similarity,
            owners[:, None] == owners,
            margin=self.cfg.margin,
            # Validation losses stay comparable across the end of the warm-up.
            hardest=not model.training or model.num_updates >= self.cfg.summed_hinge_updates,
        )
        size = sample["nsentences"]
        log = {"ntokens": sample["ntokens"], "nsentences": size, "sample_size": size}
        return loss, size, log | mean_entries("loss", loss.item(), size)
