"""Attention over the source and over the video, then over both (Libovický and Helcl 2017)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn

from vmt_fairseq.models.pooling import attended_keys

Function = Callable[[Tensor], Tensor]


class ContextMixer(NamedTuple):
    """The second level of attention, given its four linear maps."""

    of_state: Function
    of_source: Function
    of_video: Function
    energy: Function

    def __call__(
        self, query: Tensor, source_context: Tensor, video_context: Tensor, has_video: Tensor
    ) -> Tensor:
        state = self.of_state(query)
        source, video = self.of_source(source_context), self.of_video(video_context)
        hidden = torch.stack([state + source, state + video]).tanh()
        shares = self.energy(hidden).softmax(dim=0)
        # Doubled, so that equal shares leave the source's context at its usual size.
        mixed = 2 * (shares[0] * source_context + shares[1] * video_context)
        return mixed.where(has_video, source_context)


class HierarchicalAttention(MultiheadAttention):
    """Replaces a decoder layer's cross-attention, with the same names for the source's weights."""

    def __init__(self, like: MultiheadAttention) -> None:
        width = like.embed_dim
        settings = {
            "embed_dim": width,
            "num_heads": like.num_heads,
            "kdim": like.kdim,
            "vdim": like.vdim,
            "dropout": like.dropout_module.p,
            "encoder_decoder_attention": True,
        }
        super().__init__(**settings)
        self.video_attention = MultiheadAttention(**settings)
        self.video_state = nn.Linear(width, width)
        self.video_contexts = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        self.video_energy = nn.Linear(width, 1, bias=False)
        # The two contexts start with equal shares, and the video's context starts at zero. A new
        # layer therefore computes what a text-only one does.
        nn.init.zeros_(self.video_attention.out_proj.weight)
        nn.init.zeros_(self.video_energy.weight)

    def mixing_maps(self) -> tuple[Any, Any, Any, Any]:
        """The linear layers of a `ContextMixer`."""
        of_source, of_video = self.video_contexts
        return self.video_state, of_source, of_video, self.video_energy

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Any, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        padding, real = key_padding_mask
        source, segments = key.split([padding.size(1), real.size(1)])
        source_context, alignment = super().forward(query, source, source, padding, **options)

        options |= {"need_weights": False, "need_head_weights": False}
        masked = ~attended_keys(~real)
        video_context, _ = self.video_attention(query, segments, segments, masked, **options)
        mix = ContextMixer(*self.mixing_maps())
        return mix(query, source_context, video_context, real[:, :1]), alignment
