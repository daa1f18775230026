"""What Imagination and fusion share: fairseq's Transformer, plus weights for the video."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from fairseq.models import register_model_architecture
from fairseq.models.transformer import TransformerModel
from torch import Tensor

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.architecture import adopt_settings, rename_architecture, set_defaults
from vmt_fairseq.models.translator import vmt_transformer, vmt_transformer_tiny
from vmt_fairseq.protocols import video_features_of

logger = logging.getLogger(__name__)


def is_video_weight(key: str) -> bool:
    return ".video_" in f".{key}"


class VideoTransformer(TransformerModel):
    """Every module that a text-only Transformer lacks is named `video_*`."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--video-dim", type=int, help="default: the width of the features")

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        if args.video_dim is None:
            if video_features_of(task) is None:
                raise InputError("this model needs --task video_translation --video-features F.h5.")
            args.video_dim = task.video_features.dim
        return super().build_model(args, task)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        super().upgrade_state_dict_named(state_dict, name)
        if not any(map(is_video_weight, state_dict)):
            logger.info("starting from a text-only checkpoint, with new weights for the video")
            state_dict.update(
                item for item in self.state_dict().items() if is_video_weight(item[0])
            )


def register_sizes(family: str, **defaults: Any) -> None:
    """Register FAMILY_transformer, FAMILY_transformer_tiny and FAMILY_from_checkpoint."""
    model = f"{family}_transformer"

    def sized(size: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
        def architecture(args: Namespace) -> None:
            set_defaults(args, video_dim=None, **defaults)
            size(args)

        return architecture

    def as_in_checkpoint(args: Namespace) -> None:
        adopt_settings(args)
        rename_architecture(args, model)
        sized(vmt_transformer)(args)

    register_model_architecture(model, model)(sized(vmt_transformer))
    register_model_architecture(model, f"{model}_tiny")(sized(vmt_transformer_tiny))
    register_model_architecture(model, f"{family}_from_checkpoint")(as_in_checkpoint)
