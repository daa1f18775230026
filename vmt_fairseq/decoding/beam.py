"""fairseq's beam search, on the engine. It finds the same hypotheses and scores."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from vmt_fairseq.decoding.choice import best_continuations
from vmt_fairseq.decoding.hypotheses import BeamRules, history_entry
from vmt_fairseq.engine.stepwise import CachedDecoding


class Beams:
    """The state of a beam search over an ensemble. Creating it also makes the first free step.

    `prompt` is (sentences, length): the decoder's start token, then any forced tokens. `limits` has
    each sentence's maximum length, not counting the end-of-sentence token, and is below `steps`.
    Tensors have a row for each sentence in the search, and a column for each beam.
    """

    def __init__(
        self,
        decodings: Sequence[CachedDecoding],
        prompt: Tensor,
        limits: Tensor,
        steps: int,
        rules: BeamRules,
    ) -> None:
        self._decodings, self._rules, self._limits = decodings, rules, limits[:, None]
        self._sentences = torch.arange(len(prompt), device=prompt.device)
        self._step = prompt.new_zeros(1)
        self._ended = torch.zeros_like(self._limits)
        self._best = prompt.new_full((len(prompt), rules.count), -torch.inf, dtype=torch.float32)
        self.finished = torch.zeros_like(self._sentences, dtype=torch.bool)
        zeros = torch.zeros_like(self._best[:, :1])
        blank = history_entry(zeros, zeros, zeros, zeros - torch.inf, rules.width)
        self.output = blank.repeat(steps, 1, 1, 1)

        # A sentence has only one beam while its tokens are forced.
        self._tokens, self._scores = prompt[:, :1], zeros
        for step, forced in enumerate(prompt.T[1:, :, None]):
            scores = self._scores + self._log_probs(step + 1)[:, 0].gather(1, forced)
            self._record(history_entry(forced, zeros, scores, zeros - torch.inf, rules.width))
            self._tokens, self._scores = forced, scores
        self._tokens, self._scores = self._next_beams(prompt.size(1))

    def advance(self, horizon: int) -> None:
        tokens, scores = self._next_beams(horizon)
        self._tokens.copy_(tokens)
        self._scores.copy_(scores)

    def _next_beams(self, horizon: int) -> tuple[Tensor, Tensor]:
        scores, origins, tokens, endings = self._choose(self._log_probs(horizon))
        self._record(history_entry(tokens, origins, scores, endings, self._rules.width))
        for decoding in self._decodings:
            decoding.branch(origins)
        return tokens, scores

    def _record(self, entry: Tensor) -> None:
        indices = self._sentences.add(self._step, alpha=self.output.size(1))
        self.output.flatten(0, 1).index_copy_(0, indices, entry)
        self._step.add_(1)

    def _log_probs(self, horizon: int) -> Tensor:
        """The log of the ensemble's mean probability, as (sentences, beams, padded vocabulary)."""
        tokens = self._tokens.flatten()
        members = (_log_softmax(each.step(tokens, horizon)) for each in self._decodings)
        total = reduce(torch.logaddexp, members)
        if len(self._decodings) > 1:
            total -= math.log(len(self._decodings))
        return total.unflatten(0, self._tokens.shape)

    def _choose(self, log_probs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the next beams' scores, origins and tokens, and the scores of the beams that end.

        The last has an entry for each old beam, which is -inf unless the beam ends at this step.
        """
        rules, step = self._rules, self._step
        endings = self._scores + log_probs[..., rules.eos]
        endings.masked_fill_(step < rules.min_length, -torch.inf)
        log_probs[..., rules.eos].fill_(-torch.inf)
        log_probs[..., rules.pad].fill_(-torch.inf)
        scores, origins, tokens = best_continuations(log_probs, self._scores, rules.width)
        scores.masked_fill_(self._limits <= step, -torch.inf)
        # As in fairseq, a beam ends only if ending is among the sentence's `width` best candidates.
        top_scores = torch.cat([endings, scores], dim=1).topk(rules.width).values
        endings.masked_fill_(endings < top_scores[:, -1:], -torch.inf)

        self._ended += (endings > -torch.inf).sum(dim=1, keepdim=True)
        length, lenpen = step + 1.0, float(rules.lenpen)
        candidates = torch.cat([self._best, endings / length**lenpen], dim=1)
        self._best.copy_(candidates.topk(rules.count).values)
        # A beam's log-probability can only fall. Dividing it by the most favourable length that it
        # can still have gives an upper bound on its final score.
        best_length = self._limits + 1.0 if lenpen > 0 else length + 1
        can_win = scores[:, :1] / best_length**lenpen > self._best[:, -1:]
        done = (self._ended >= rules.width) | ~can_win
        self.finished.copy_(done[:, 0])
        scores.masked_fill_(done, -torch.inf)
        # With fewer candidates than beams, a beam whose score is -inf may have chosen a token in
        # the vocabulary's padding, which has no embedding.
        return scores, origins, tokens.clamp_(max=rules.vocabulary_size - 1), endings

    def drop_finished(self) -> None:
        rows = (~self.finished).nonzero()[:, 0]
        # The last rows take the places of the finished ones, so that few rows of the caches move.
        gaps = self.finished[: len(rows)].nonzero()[:, 0]
        rows = torch.arange(len(rows)).index_copy_(0, gaps, rows[len(rows) - len(gaps) :])
        for decoding in self._decodings:
            decoding.keep(rows)
        self._limits, self._sentences = self._limits[rows], self._sentences[rows]
        self._tokens, self._scores = self._tokens[rows], self._scores[rows]
        self._ended, self._best = self._ended[rows], self._best[rows]
        self.finished = self.finished[rows]


def _log_softmax(logits: Tensor) -> Tensor:
    if logits.is_cuda or logits.dtype != torch.float32:
        return logits.log_softmax(dim=1, dtype=torch.float32)
    # Writing over the logits saves a CPU a third of the time.
    return torch.log_softmax(logits, dim=1, out=logits)
