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

    def __call__(self, query: Tensor, read: Tensor, seen: Tensor, has_video: Tensor) -> Tensor:
        state = self.of_state(query)
        hidden = torch.stack([state + self.of_source(read), state + self.of_video(seen)]).tanh()
        shares = self.energy(hidden).softmax(dim=0)
        # Doubled, so that equal shares leave the source's context at its usual size.
        mixed = 2 * (shares[0] * read + shares[1] * seen)
        return mixed.where(has_video, read)


class HierarchicalAttention(MultiheadAttention):
    """Stands in for a decoder layer's attention over the source, whose weights' names it keeps."""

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
        # Equal shares, and nothing in the video's: the layer starts as a text-only one.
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
        read, alignment = super().forward(query, source, source, padding, **options)

        options |= {"need_weights": False, "need_head_weights": False}
        masked = ~attended_keys(~real)
        seen, _ = self.video_attention(query, segments, segments, masked, **options)
        return ContextMixer(*self.mixing_maps())(query, read, seen, real[:, :1]), alignment
