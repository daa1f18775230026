"""Ensembles in which only some members read the video."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from vmt_fairseq.data.video_dataset import VideoBatch


def reads_video(model: Any) -> bool:
    return getattr(getattr(model, "encoder", None), "reads_video", False)


def inputs_for(model: Any, net_input: dict[str, Any]) -> dict[str, Any]:
    """`net_input`, without the video if `model` is text-only and would refuse that argument."""
    if reads_video(model):
        return net_input
    return {name: value for name, value in net_input.items() if not isinstance(value, VideoBatch)}


def without_unread_video(models: Sequence[Any]) -> list[Any]:
    """Wrap a mixed ensemble's text-only models, since fairseq gives all members the same input."""
    if not any(map(reads_video, models)):
        return list(models)
    return [model if reads_video(model) else _TextOnly(model) for model in models]


class _TextOnly(nn.Module):
    """Hides the video from a text-only model. It serves as both the model and its encoder."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.decoder = model, model.decoder
        self.get_normalized_probs = model.get_normalized_probs
        self.max_decoder_positions = model.max_decoder_positions
        self.reorder_encoder_out = model.encoder.reorder_encoder_out

    @property
    def encoder(self) -> "_TextOnly":
        return self

    def forward(self, **net_input: Any) -> Any:
        return self.model(**inputs_for(self.model, net_input))

    def forward_torchscript(self, net_input: dict[str, Any]) -> Any:
        return self.model.encoder.forward_torchscript(inputs_for(self.model, net_input))
