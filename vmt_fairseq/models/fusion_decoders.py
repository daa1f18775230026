"""fairseq's Transformer decoder, in the two forms that read a video."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerDecoder
from torch import Tensor, nn

from vmt_fairseq.errors import InputError
from vmt_fairseq.models.hierarchical_attention import HierarchicalAttention

#: An encoder's output, as fairseq's Transformer has it.
Encoded = dict[str, list[Tensor]]
Fuse = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class EmbeddingFusionDecoder(TransformerDecoder):
    """Passes the target embeddings through a rule's `fuse`."""

    def __init__(
        self, args: Namespace, dictionary: Dictionary, embed_tokens: nn.Embedding, fuse: Fuse
    ) -> None:
        super().__init__(args, dictionary, embed_tokens)
        self.fuse = fuse

    def extract_features(self, previous: Tensor, encoder_out: Encoded, **options: Any) -> Any:
        vector = encoder_out["video"][0][:, None]

        def hook(_module: nn.Module, _tokens: Any, embedded: Tensor) -> Tensor:
            real = previous.ne(self.padding_idx)
            # In step-by-step decoding only the last token is embedded.
            first = (real & (real.cumsum(dim=1) == 1))[:, -embedded.size(1) :, None]
            return self.fuse(embedded, vector, first, self.embed_scale)

        # The encoder may share this embedding table and must not get the hook, so it is removed
        # after this pass.
        with self.embed_tokens.register_forward_hook(hook):
            return super().extract_features(previous, encoder_out, **options)


class HierarchicalDecoder(TransformerDecoder):
    """Attends to the video's segments beside the source, in every layer."""

    def __init__(self, args: Namespace, dictionary: Dictionary, embed_tokens: nn.Embedding) -> None:
        if args.no_cross_attention or args.cross_self_attention:
            raise InputError("--fusion hierarchical needs the usual attention over the source.")
        super().__init__(args, dictionary, embed_tokens)
        for layer in self.layers.children():
            layer.encoder_attn = HierarchicalAttention(layer.encoder_attn)

    def extract_features(self, previous: Tensor, encoder_out: Encoded, **options: Any) -> Any:
        # fairseq's layers pass only one tensor and one mask to their cross-attention. So the source
        # and the video are concatenated here, and `HierarchicalAttention` splits them.
        segments, real = encoder_out["video"]
        states = torch.cat([encoder_out["encoder_out"][0], segments.transpose(0, 1)])
        masks = encoder_out["encoder_padding_mask"][0], real
        both = {"encoder_out": [states], "encoder_padding_mask": [masks]}
        return super().extract_features(previous, both, **options)
