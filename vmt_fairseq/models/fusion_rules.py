"""What each kind of fusion computes from a video, as entries of the encoder's output.

A rule gets (batch, segments, dim) features and a mask of the real ones. A row that has none
leaves the Transformer as it is. New weights do nearly that too, so a trained one can be the start.
"""

import math
from argparse import Namespace

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn

from vmt_fairseq.models.pooling import masked_mean

Encoded = dict[str, list[Tensor]]


def constant_linear(inputs: int, outputs: int, value: float = 0) -> nn.Linear:
    """A layer that gives `value` whatever its input, until it is trained."""
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, value)
    return linear


class TargetProduct(nn.Module):
    """`trg-mul`: the factor tanh(W·v + b) for the target embeddings, scaled to start at 1."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = constant_linear(args.video_dim, args.decoder_embed_dim, 1)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        factor = self.projection(masked_mean(segments, real)).tanh() / math.tanh(1)
        return {"video": [factor.masked_fill(~real[:, :1], 1)]}


class DecoderStart(nn.Module):
    """`dec-init`: tanh(W·v + b), to be added at the decoder's first position."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = constant_linear(args.video_dim, args.decoder_embed_dim)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        return {"video": [self.projection(masked_mean(segments, real)).tanh() * real[:, :1]]}


class PlacedSegments(nn.Module):
    """`hierarchical`: the segments with their positions, for the decoder to attend to."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.projection = nn.Linear(args.video_dim, args.encoder_embed_dim)
        self.norm = nn.LayerNorm(args.encoder_embed_dim)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        projected = self.projection(segments)
        positions = SinusoidalPositionalEmbedding.get_embedding(*projected.shape[1:])
        return {"video": [self.norm(projected + positions.to(projected)), real]}


class GatedSum(nn.Module):
    """`gated`: H + Λ ⊙ W·v, where Λ = sigmoid(U·[H; W·v])."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        width = args.encoder_embed_dim
        self.projection = nn.Linear(args.video_dim, width)
        # The gate starts almost shut, rather than the projection at zero, so its mean tells.
        self.gate = constant_linear(2 * width, width, -3)
        #: The last batch's sum of mean gates, and its number of source tokens that have a video.
        self.opening = torch.zeros(2)

    def forward(self, encoded: Encoded, segments: Tensor, real: Tensor) -> Encoded:
        states = encoded["encoder_out"][0]
        video = self.projection(masked_mean(segments, real)).expand_as(states)
        seeing = (~encoded["encoder_padding_mask"][0] & real[:, :1]).T[..., None]
        gate = self.gate(torch.cat([states, video], dim=2)).sigmoid() * seeing
        self.opening = torch.stack([gate.detach().float().mean(dim=2).sum(), seeing.sum()])
        return {"encoder_out": [states + gate * video], "video": []}


RULES = {
    "trg-mul": TargetProduct,
    "dec-init": DecoderStart,
    "hierarchical": PlacedSegments,
    "gated": GatedSum,
}
