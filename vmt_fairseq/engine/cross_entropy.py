"""The losses of fairseq's cross-entropy criterions, on the engine."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt_fairseq.engine.dropout import Dropout
from vmt_fairseq.engine.encoder import Sources
from vmt_fairseq.engine.engine import DirectTransformer
from vmt_fairseq.engine.teacher_forcing import TeacherForcing


@dataclass(frozen=True)
class CrossEntropy:
    rates: Dropout
    label_smoothing: float = 0
    #: The weight of R-Drop's divergence between two passes (Liang et al. 2021).
    rdrop_alpha: float = 0

    def __call__(
        self, transformer: DirectTransformer, sources: Sources, previous: Tensor, targets: Tensor
    ) -> Tensor:
        """The loss, the negative log-likelihood and the divergence, each summed over tokens."""
        if self.rdrop_alpha:
            sources, previous, targets = (
                sources.twice(),
                previous.repeat(2, 1),
                targets.repeat(2, 1),
            )
        decoder, source = transformer.decoder, transformer.encode(sources, self.rates)
        forced = TeacherForcing(decoder, source, previous, rates=self.rates)
        features, token_targets = forced.features, forced.by_token(targets)
        counted, size = token_targets != decoder.embedding.pad, decoder.vocabulary_size

        if self.rdrop_alpha:
            logits = F.linear(features, decoder.output_weight)[:, :size]
            log_probs = logits.log_softmax(dim=1, dtype=torch.float32)
            nll = F.nll_loss(
                log_probs, token_targets, ignore_index=decoder.embedding.pad, reduction="sum"
            )
            first, second = log_probs.chunk(2)
            symmetric_kl = ((first.exp() - second.exp()) * (first - second)).sum(dim=1)
            divergence = symmetric_kl.where(counted[: len(first)], 0).sum() / 2
        else:
            nll = -forced.log_probs(targets).sum()
            divergence = torch.zeros_like(nll)
        loss = nll + self.rdrop_alpha * divergence

        if self.label_smoothing:
            # Label smoothing adds a term to the loss: how far the target's logit is above the mean
            # logit. Both are linear in the features, so the term needs no (tokens, vocabulary)
            # tensor.
            weight = decoder.output_weight[:size]
            mean_weight = weight.mean(dim=0, dtype=torch.float32)
            above_mean = F.embedding(token_targets, weight) - mean_weight
            margin = (features * above_mean).sum(dim=1).where(counted, 0).sum()
            loss = loss + self.label_smoothing * size / (size - 1) * margin
        return torch.stack([loss, nll, divergence])
