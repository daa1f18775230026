"""`video_captioner`: a Transformer whose encoder reads the video's segments."""

from argparse import Namespace
from typing import Any

import torch
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerEncoder
from torch import Tensor, nn

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.architecture import set_defaults
from vmt_fairseq.models.fusion import SeeingTransformer, video_of
from vmt_fairseq.models.fusion_decoders import Encoded
from vmt_fairseq.models.pooling import standardized
from vmt_fairseq.models.translator import vmt_transformer, vmt_transformer_tiny


class SegmentEncoder(TransformerEncoder):
    """It reads a blank source, which is the end-of-sentence token alone, and then the segments.

    To fairseq's search and to the engine, a captioner is therefore a translator like any other.
    """

    reads_video = True

    def __init__(self, args: Namespace, dictionary: Any, embed_tokens: nn.Embedding) -> None:
        super().__init__(args, dictionary, embed_tokens)
        self.video_dropout = nn.Dropout(args.video_dropout)
        self.video_projection = nn.Linear(args.video_dim, embed_tokens.embedding_dim)

    def with_segments(
        self, tokens: Tensor, segments: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The whole input, as (batch, length) tokens and their embeddings.

        A segment's token only marks it as no padding. The engine records this in CUDA graphs.
        """
        marks = tokens.new_full(real.shape, self.padding_idx).masked_fill(
            real, self.dictionary.unk()
        )
        # The encoder scales its embeddings up, which would drown the segments' positions.
        projected = self.video_projection(segments) / self.embed_scale
        embedded = self.embed_tokens(tokens)
        return torch.cat([tokens, marks], 1), torch.cat([embedded, projected.to(embedded.dtype)], 1)

    def forward(self, src_tokens: Tensor, *args: Any, video: Any = None, **kwargs: Any) -> Encoded:
        segments, real = video_of(video).by_sentence(src_tokens.device)
        segments = self.video_dropout(standardized(segments).to(self.embed_tokens.weight))
        tokens, embedded = self.with_segments(src_tokens, segments, real)
        return super().forward(tokens, *args, token_embeddings=embedded, **kwargs)


@register_model("video_captioner")
class VideoCaptioner(SeeingTransformer):
    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        if args.encoder_learned_pos:
            raise InputError("a video may have any length, so leave out --encoder-learned-pos.")
        model = super().build_model(args, task)
        model.encoder = SegmentEncoder(args, task.source_dictionary, model.encoder.embed_tokens)
        return model


@register_model_architecture("video_captioner", "video_captioner")
def video_captioner(args: Namespace) -> None:
    set_defaults(args, video_dim=None, video_dropout=0.3, share_all_embeddings=True)
    set_defaults(
        args, encoder_layers=3, encoder_normalize_before=True, decoder_normalize_before=True
    )
    vmt_transformer(args)


@register_model_architecture("video_captioner", "video_captioner_tiny")
def video_captioner_tiny(args: Namespace) -> None:
    # These come first, because the translator's sizes would fill in every other default.
    set_defaults(args, encoder_layers=1, share_all_embeddings=True)
    vmt_transformer_tiny(args)
    video_captioner(args)
