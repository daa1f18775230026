"""`fusion_transformer`: a Transformer that reads the video when it translates."""

from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq.models import register_model
from fairseq.models.transformer import TransformerEncoder
from torch import Tensor, nn

from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.fusion_decoders import Encoded
from vmt_fairseq.models.fusion_rules import RULES
from vmt_fairseq.models.pooling import standardized
from vmt_fairseq.models.video_transformer import VideoTransformer, register_sizes
from vmt_fairseq.protocols import VideoTask


def video_of(given: Any) -> VideoBatch:
    if not isinstance(given, VideoBatch):
        raise InputError(
            "a fusion model reads the video, and was given none. "
            "Use --task video_translation --video-features F.h5, or `vmt translate`."
        )
    return given


class FusionEncoder(TransformerEncoder):
    """Adds a `video` entry to its output: the batch-first tensors that the decoder reads."""

    reads_video = True

    def __init__(self, args: Namespace, dictionary: Any, embed_tokens: nn.Embedding) -> None:
        super().__init__(args, dictionary, embed_tokens)
        self.video_dropout = nn.Dropout(args.video_dropout)
        self.video_rule = RULES[args.fusion](args)

    def forward(self, src_tokens: Tensor, *args: Any, video: Any = None, **kwargs: Any) -> Encoded:
        encoded = super().forward(src_tokens, *args, **kwargs)
        segments, real = video_of(video).by_sentence(src_tokens.device)
        segments = self.video_dropout(standardized(segments).to(self.embed_tokens.weight))
        return encoded | self.video_rule(encoded, segments, real)

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        video = [each.index_select(0, new_order) for each in encoder_out["video"]]
        return super().reorder_encoder_out(encoder_out, new_order) | {"video": video}


class SeeingTransformer(VideoTransformer):
    """A model that has the video among its inputs. A subclass gives it an encoder that reads it."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--video-dropout", type=float, help="dropout on the features")

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        if not 0 <= args.video_dropout < 1:
            raise InputError(f"--video-dropout runs from 0 to below 1, not {args.video_dropout}.")
        model = super().build_model(args, task)
        if isinstance(task, VideoTask):
            task.pass_videos_to_model(args.video_dim)
        return model

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        video: VideoBatch | None = None,
        **options: Any,
    ) -> Any:
        encoded = self.encoder(src_tokens, src_lengths, video=video)
        return self.decoder(prev_output_tokens, encoder_out=encoded, **options)


@register_model("fusion_transformer")
class FusionTransformer(SeeingTransformer):
    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--fusion", choices=list(RULES), help="how the video enters")

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        if args.fusion not in RULES:
            raise InputError(f"fusion_transformer needs --fusion, one of {', '.join(RULES)}.")
        model = super().build_model(args, task)
        model.encoder = FusionEncoder(args, task.source_dictionary, model.encoder.embed_tokens)
        model.decoder = model.encoder.video_rule.decoder(args, model.decoder)
        return model


register_sizes("fusion", fusion=None, video_dropout=0.3)
