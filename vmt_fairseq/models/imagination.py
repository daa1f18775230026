"""Imagination (Elliott and Kádár 2017): the encoder also predicts the video's vector."""

from argparse import Namespace
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import register_model
from torch import Tensor, nn

from vmt_fairseq import compat
from vmt_fairseq.models.pooling import masked_mean
from vmt_fairseq.models.video_transformer import VideoTransformer, register_sizes
from vmt_fairseq.protocols import GroundingCriterion


@register_model("imagination_transformer")
class ImaginationTransformer(VideoTransformer):
    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        model = super().build_model(args, task)
        model.video_head = nn.Linear(args.encoder_embed_dim, args.video_dim)
        # Under a criterion without the grounding loss, the head is frozen. torch's data-parallel
        # wrapper raises an error for a trainable weight that gets no gradient.
        if run := compat.whole_config(compat.task_settings(task)):
            criterion = CRITERION_REGISTRY.get(run.criterion._name) if run.criterion else None
            model.video_head.requires_grad_(issubclass(criterion or object, GroundingCriterion))
        return model

    def imagine(self, encoded: dict[str, list[Tensor]]) -> Tensor:
        """The (sentences, video width) vectors predicted from the encoder's output."""
        states, padding = encoded["encoder_out"][0], encoded["encoder_padding_mask"][0]
        return self.video_head(masked_mean(states.transpose(0, 1), ~padding)).tanh()


def grounding_loss(predicted: Tensor, videos: Tensor, owners: Tensor, *, margin: float) -> Tensor:
    """Σ max(0, margin − cos(v̂, v) + cos(v̂, v′)), over sentences and the other videos v′.

    `predicted` is (sentences, dim), `videos` holds distinct (videos, dim) vectors, and
    `owners` gives each sentence's row in it.
    """
    with torch.autocast(predicted.device.type, enabled=False):
        cosines = F.normalize(predicted.float(), dim=1) @ F.normalize(videos.float(), dim=1).T
    own = owners[:, None]
    return (margin - cosines.gather(1, own) + cosines).relu().scatter(1, own, 0).sum()


register_sizes("imagination")
