"""The video-sentence matcher: two bidirectional GRUs that meet in a joint space."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from vmt_fairseq.data.devices import upload
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.architecture import set_defaults
from vmt_fairseq.models.pooling import standardized


def _unchanged(steps: Tensor) -> Tensor:
    return steps


def _packing(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order in which a GRU reads a padded batch: step by step, with the longest rows first.

    It returns where each real step lies in the flattened batch, how many rows reach each step,
    and the indices that bring the steps back into the order of the rows.
    """
    # NumPy breaks ties otherwise than torch's packing, so a seed would drop out other inputs.
    longest_first = torch.from_numpy(lengths).argsort(descending=True).numpy()
    steps, ranks = np.nonzero(np.arange(width)[:, None] < lengths[longest_first])
    positions = longest_first[ranks] * width + steps
    return positions, np.bincount(steps), np.argsort(positions)


class PooledGRU(nn.Module):
    """Right-padded (batch, steps, dim) sequences to unit vectors. The lengths are on the CPU."""

    def __init__(self, input_dim: int, args: Namespace) -> None:
        super().__init__()
        self.dropout = nn.Dropout(args.dropout)
        self.gru = nn.GRU(input_dim, args.hidden_dim, batch_first=True, bidirectional=True)
        self.projection = nn.Linear(2 * args.hidden_dim, args.joint_dim)

    def forward(
        self, sequences: Tensor, lengths: Tensor, embed: Callable[[Tensor], Tensor] = _unchanged
    ) -> Tensor:
        """`embed` turns the steps into the GRU's inputs, once the padding is gone."""
        # torch's own packing and unpacking start kernels for each step, and wait for the GPU.
        counts = np.asarray(lengths)
        positions, batch_sizes, by_row = _packing(counts, sequences.size(1))
        indices = np.concatenate([positions, by_row, np.cumsum(counts) - counts])
        sizes = [len(positions), len(by_row), len(counts)]
        packed, unpacked, row_starts = upload(indices, sequences.device).split(sizes)
        inputs = self.dropout(embed(sequences.flatten(0, 1).index_select(0, packed)))
        states, _ = self.gru(PackedSequence(inputs, torch.from_numpy(batch_sizes)))
        mean = F.embedding_bag(unpacked, states.data, row_starts, mode="mean")
        return F.normalize(self.projection(mean).float(), dim=-1)


@register_model("video_matcher")
class VideoMatcher(BaseFairseqModel):
    def __init__(self, args: Namespace, *, vocabulary_size: int, feature_dim: int) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(vocabulary_size, args.word_dim)
        nn.init.uniform_(self.embed_tokens.weight, -0.1, 0.1)
        self.sentence_encoder = PooledGRU(args.word_dim, args)
        self.video_encoder = PooledGRU(feature_dim, args)
        self.num_updates = 0

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--word-dim", type=int, help="width of the subword embeddings (512; tiny: 128)"
        )
        parser.add_argument(
            "--hidden-dim", type=int, help="width of each direction of a GRU (512; tiny: 128)"
        )
        parser.add_argument(
            "--joint-dim", type=int, help="width of the joint space (1024; tiny: 256)"
        )
        parser.add_argument(
            "--dropout", type=float, help="dropout on the inputs of both GRUs (0.2)"
        )

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "VideoMatcher":
        if not hasattr(task, "vocabulary"):
            raise InputError("a video matcher cannot translate: it needs --task video_matching.")
        return cls(args, vocabulary_size=len(task.vocabulary), feature_dim=task.video_features.dim)

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def embed_sentences(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return self.sentence_encoder(tokens, lengths, self.embed_tokens)

    def embed_videos(self, features: Tensor, lengths: Tensor) -> Tensor:
        dtype = self.embed_tokens.weight.dtype
        return self.video_encoder(features, lengths, lambda steps: standardized(steps).to(dtype))

    def forward(
        self, tokens: Tensor, token_counts: Tensor, features: Tensor, segment_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Unit vectors for the sentences and for the videos."""
        sentences = self.embed_sentences(tokens, token_counts)
        return sentences, self.embed_videos(features, segment_counts)


@register_model_architecture("video_matcher", "video_matcher")
def video_matcher(args: Namespace) -> None:
    set_defaults(args, word_dim=512, hidden_dim=512, joint_dim=1024, dropout=0.2)


@register_model_architecture("video_matcher", "video_matcher_tiny")
def video_matcher_tiny(args: Namespace) -> None:
    set_defaults(args, word_dim=128, hidden_dim=128, joint_dim=256)
    video_matcher(args)
