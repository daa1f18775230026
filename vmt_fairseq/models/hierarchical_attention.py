"""Attention over the source and over the video, then over both (Libovický and Helcl 2017)."""

from typing import Any

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn

from vmt_fairseq.models.fusion_rules import Encoded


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

    @staticmethod
    def join(encoded: Encoded, segments: Tensor, real: Tensor) -> dict[str, Any]:
        """Source and segments in the one tensor and the one mask that fairseq's layers hand on."""
        both = torch.cat([encoded["encoder_out"][0], segments.transpose(0, 1)])
        masks = encoded["encoder_padding_mask"][0], real
        return {"encoder_out": [both], "encoder_padding_mask": [masks]}

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Any, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        padding, real = key_padding_mask
        source, segments = key.split([padding.size(1), real.size(1)])
        read, alignment = super().forward(query, source, source, padding, **options)

        has_video = real[:, :1]
        # Attention over nothing would be NaN, so a row without a video attends to its padding.
        options |= {"need_weights": False, "need_head_weights": False}
        seen, _ = self.video_attention(query, segments, segments, ~real & has_video, **options)

        state, (of_source, of_video) = self.video_state(query), self.video_contexts
        hidden = torch.stack([state + of_source(read), state + of_video(seen)]).tanh()
        shares = self.video_energy(hidden).softmax(dim=0)
        # Doubled, so that equal shares leave the source's context at its usual size.
        mixed = 2 * (shares[0] * read + shares[1] * seen)
        return mixed.where(has_video, read), alignment
