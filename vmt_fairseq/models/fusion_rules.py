"""The ways in which a video can enter a Transformer. Each is one class, listed in `RULES`."""

import math
from argparse import Namespace

import torch
from fairseq.models.transformer import TransformerDecoder
from torch import Tensor, nn

from vmt_fairseq.models.fusion_decoders import EmbeddingFusionDecoder, Encoded, HierarchicalDecoder
from vmt_fairseq.models.pooling import masked_mean
from vmt_fairseq.models.positions import sinusoids


class FusionRule(nn.Module):
    """How the video enters the model. A sentence without a video must be computed as if text-only.

    A rule's initial weights change the output little or not at all, so that training can start from
    a text-only model. The engine records `forward` in CUDA graphs, so it must have no dropout and
    must not read a tensor's value on the host.
    """

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        """New entries for the encoder's output, from (batch, segments, dim) features.

        `real` is False at the segments that are padding. What the decoder needs goes under `video`,
        as a list of tensors with a row for each sentence.
        """
        raise NotImplementedError

    def decoder(self, args: Namespace, plain: TransformerDecoder) -> TransformerDecoder:
        """The decoder that reads those entries, in place of the `plain` one."""
        return plain

    def means(self) -> dict[str, Tensor]:
        """What to log of the last batch: a total and a count for each name."""
        return {}


def _constant_linear(inputs: int, outputs: int, value: float = 0) -> nn.Linear:
    """A layer that gives `value` whatever its input, until it is trained."""
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, value)
    return linear


class EmbeddingRule(FusionRule):
    """A rule whose one vector for each sentence changes the target embeddings."""

    def fuse(self, embedded: Tensor, vector: Tensor, first: Tensor, scale: float) -> Tensor:
        """The new embeddings, which the decoder multiplies by `scale`.

        `first` marks the tokens at the first position.
        """
        raise NotImplementedError

    def decoder(self, args: Namespace, plain: TransformerDecoder) -> TransformerDecoder:
        return EmbeddingFusionDecoder(args, plain.dictionary, plain.embed_tokens, self.fuse)


class TargetProduct(EmbeddingRule):
    """`trg-mul`: the factor tanh(W·v + b) for the target embeddings, scaled to start at 1."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = _constant_linear(args.video_dim, args.decoder_embed_dim, 1)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        factor = self.projection(masked_mean(segments, real)).tanh() / math.tanh(1)
        return {"video": [factor.masked_fill(~real[:, :1], 1)]}

    def fuse(self, embedded: Tensor, vector: Tensor, first: Tensor, scale: float) -> Tensor:
        return embedded * vector


class DecoderStart(EmbeddingRule):
    """`dec-init`: tanh(W·v + b), added at the decoder's first position."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = _constant_linear(args.video_dim, args.decoder_embed_dim)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        return {"video": [self.projection(masked_mean(segments, real)).tanh() * real[:, :1]]}

    def fuse(self, embedded: Tensor, vector: Tensor, first: Tensor, scale: float) -> Tensor:
        return embedded + first * vector / scale


class PositionedSegments(FusionRule):
    """`hierarchical`: the segments with their positions, for the decoder to attend to."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = nn.Linear(args.video_dim, args.encoder_embed_dim)
        self.norm = nn.LayerNorm(args.encoder_embed_dim)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        projected = self.projection(segments)
        positioned = projected + sinusoids(projected.size(1), projected.size(2), like=projected)
        return {"video": [self.norm(positioned), real]}

    def decoder(self, args: Namespace, plain: TransformerDecoder) -> TransformerDecoder:
        return HierarchicalDecoder(args, plain.dictionary, plain.embed_tokens)


class GatedSum(FusionRule):
    """`gated`: H + Λ ⊙ W·v, where Λ = sigmoid(U·[H; W·v])."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        width = args.encoder_embed_dim
        self.projection = nn.Linear(args.video_dim, width)
        # The gate starts almost closed, so that a gate that opens shows that the video is used. If
        # the projection started at zero instead, the gate could be open without any effect.
        self.gate = _constant_linear(2 * width, width, -3)
        self._gate_totals = torch.zeros(2)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        states = encoded["encoder_out"][0]
        video = self.projection(masked_mean(segments, real)).expand_as(states)
        has_video = (~encoded["encoder_padding_mask"][0] & real[:, :1]).T[..., None]
        gate = self.gate(torch.cat([states, video], dim=2)).sigmoid() * has_video
        if self._gate_totals.device != gate.device:
            with torch.inference_mode(False):
                self._gate_totals = torch.zeros(2, device=gate.device)
        # Written in place, since a replayed CUDA graph runs no Python.
        self._gate_totals.copy_(
            torch.stack([gate.detach().float().mean(dim=2).sum(), has_video.sum()])
        )
        return {"encoder_out": [states + gate * video], "video": []}

    def means(self) -> dict[str, Tensor]:
        """The gate's mean over the source tokens that have a video."""
        return {"gate": self._gate_totals.clone()}


RULES: dict[str, type[FusionRule]] = {
    "trg-mul": TargetProduct,
    "dec-init": DecoderStart,
    "hierarchical": PositionedSegments,
    "gated": GatedSum,
}
