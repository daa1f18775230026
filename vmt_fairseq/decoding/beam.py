"""fairseq's beam search, on the direct decoder. It finds the same hypotheses and scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from vmt_fairseq.decoding.cached_decoding import CachedDecoding
from vmt_fairseq.decoding.choice import best_continuations
from vmt_fairseq.decoding.hypotheses import Found, SearchTree

# On a GPU, asking which sentences have ended is the search's only wait.
_STEPS_BETWEEN_CHECKS = 4
# New shapes need a new CUDA graph, which pays only if this many hypotheses go.
_FEWEST_TO_DROP = 512


@dataclass(frozen=True)
class BeamRules:
    width: int
    #: How many hypotheses of each sentence are wanted.
    count: int
    lenpen: float
    #: A translation has at least this many tokens before its end mark.
    min_length: int
    eos: int
    pad: int
    vocabulary_size: int


def beam_search(
    decodings: Sequence[CachedDecoding],
    prompt: Tensor,
    limits: Tensor,
    steps: int,
    rules: BeamRules,
) -> list[list[Found]]:
    """The best translations of each row by an ensemble, best first.

    `prompt` is (rows, length): the decoder's start token, then any forced ones. `limits` has the
    most tokens that may precede each row's end mark, and is below `steps`.
    """
    beams = _Beams(decodings, prompt, limits, rules)
    for step in range(steps):
        beams.advance(step)
        if not prompt.is_cuda or (step + 1) % _STEPS_BETWEEN_CHECKS == 0:
            beams.drop_finished()
        if not beams.unfinished:
            break
    return beams.tree.best(limits, width=rules.width, count=rules.count, lenpen=rules.lenpen)


class _Beams:
    """Tensors have a row for each unfinished sentence, and a column for each of its beams."""

    def __init__(
        self, decodings: Sequence[CachedDecoding], prompt: Tensor, limits: Tensor, rules: BeamRules
    ) -> None:
        self._decodings, self._rules = decodings, rules
        self._forced, self._limits = prompt[:, 1:], limits[:, None]
        self._sentences = torch.arange(len(prompt), device=prompt.device)[:, None]
        # A sentence has one beam until its first free choice.
        self._tokens, self._parents = prompt[:, :1], torch.full_like(self._sentences, -1)
        self._scores = torch.zeros_like(self._sentences, dtype=torch.float32)
        self._ended = torch.zeros_like(self._sentences)
        self._best = self._scores.new_full((len(prompt), rules.count), -torch.inf)
        self._done = torch.zeros_like(self._sentences, dtype=torch.bool)
        self.tree = SearchTree(rules.eos)

    @property
    def unfinished(self) -> int:
        return len(self._sentences)

    def advance(self, step: int) -> None:
        """Add a token to every beam. Reads nothing back from the device."""
        log_probs = self._log_probs()
        if step < self._forced.size(1):
            tokens = self._forced[:, step, None]
            scores = self._scores + log_probs[:, 0].gather(1, tokens)
            origins, endings = torch.zeros_like(tokens), torch.full_like(scores, -torch.inf)
        else:
            scores, origins, tokens, endings = self._choose(log_probs, step)
        nodes = self.tree.add(self._sentences, self._parents, self._tokens, self._scores, endings)
        self._tokens, self._parents, self._scores = tokens, nodes.gather(1, origins), scores
        for decoding in self._decodings:
            decoding.branch(origins)

    def _log_probs(self) -> Tensor:
        """(sentences, beams, padded vocabulary), of the members' mean probability."""
        tokens = self._tokens.flatten()
        total = reduce(torch.logaddexp, (_log_softmax(one.step(tokens)) for one in self._decodings))
        if len(self._decodings) > 1:
            total -= math.log(len(self._decodings))
        return total.unflatten(0, self._tokens.shape)

    def _choose(self, log_probs: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next beams' scores, origins and tokens; and each old beam's score, if it ends."""
        rules = self._rules
        endings = self._scores + log_probs[..., rules.eos]
        if step < rules.min_length:
            endings.fill_(-torch.inf)
        log_probs[..., rules.eos].fill_(-torch.inf)
        log_probs[..., rules.pad].fill_(-torch.inf)
        scores, origins, tokens = best_continuations(log_probs, self._scores, rules.width)
        scores.masked_fill_(self._limits <= step, -torch.inf)
        # A beam ends only if that is among the sentence's `width` best moves.
        moves = torch.cat([endings, scores], dim=1).topk(rules.width).values
        endings.masked_fill_(endings < moves[:, -1:], -torch.inf)

        self._ended += (endings > -torch.inf).sum(dim=1, keepdim=True)
        normalized = endings / (step + 1) ** rules.lenpen
        self._best = torch.cat([self._best, normalized], dim=1).topk(rules.count).values
        # A beam's log-probability can only fall, so the kindest length bounds its final score.
        kindest = self._limits + 1 if rules.lenpen > 0 else step + 2
        can_win = scores[:, :1] / kindest**rules.lenpen > self._best[:, -1:]
        self._done = (self._ended >= rules.width) | ~can_win
        scores.masked_fill_(self._done, -torch.inf)
        # With fewer real moves than beams, a dead one may point past the vocabulary.
        return scores, origins, tokens.clamp_(max=rules.vocabulary_size - 1), endings

    def drop_finished(self) -> None:
        rows = (~self._done[:, 0]).nonzero()[:, 0]
        least = _FEWEST_TO_DROP if rows.is_cuda and len(rows) else 1
        if (self.unfinished - len(rows)) * self._rules.width < least:
            return
        if not rows.is_cuda:
            # Filling the gaps from the end moves the fewest rows of the caches.
            gaps = self._done[: len(rows), 0].nonzero()[:, 0]
            rows = torch.arange(len(rows)).index_copy_(0, gaps, rows[len(rows) - len(gaps) :])
        for decoding in self._decodings if len(rows) else ():
            decoding.keep(rows)
        self._forced, self._limits = self._forced[rows], self._limits[rows]
        self._sentences, self._parents = self._sentences[rows], self._parents[rows]
        self._tokens, self._scores = self._tokens[rows], self._scores[rows]
        self._ended, self._best, self._done = self._ended[rows], self._best[rows], self._done[rows]


def _log_softmax(logits: Tensor) -> Tensor:
    if logits.is_cuda or logits.dtype != torch.float32:
        return logits.log_softmax(dim=1, dtype=torch.float32)
    # Writing over the logits saves a CPU a third of the time.
    return torch.log_softmax(logits, dim=1, out=logits)
