"""The paper's translator: named sizes of fairseq's own Transformer."""

from argparse import Namespace

from fairseq.models import register_model_architecture
from fairseq.models.transformer import base_architecture

from vmt_fairseq.models.architecture import set_defaults


@register_model_architecture("transformer", "vmt_transformer")
def vmt_transformer(args: Namespace) -> None:
    # fairseq's base size is the paper's: 6+6 layers, 512 wide, 2048 inner, 8 heads, post-norm.
    set_defaults(args, share_decoder_input_output_embed=True)
    base_architecture(args)


@register_model_architecture("transformer", "vmt_transformer_tiny")
def vmt_transformer_tiny(args: Namespace) -> None:
    set_defaults(
        args,
        encoder_layers=4,
        decoder_layers=4,
        encoder_embed_dim=128,
        encoder_ffn_embed_dim=256,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_normalize_before=True,
        decoder_normalize_before=True,
    )
    vmt_transformer(args)
