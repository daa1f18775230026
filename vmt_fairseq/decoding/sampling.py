"""Decoding a batch's greedy and sampled translations together."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.choice import draw, most_likely
from vmt_fairseq.decoding.loop import decode_dropping_rows, decode_fixed_shapes
from vmt_fairseq.engine.shapes import aligned, padded_to


class SamplingRules(NamedTuple):
    #: Whether each sentence also gets its greedy translation.
    greedy: bool
    temperature: float
    eos: int
    pad: int


class SamplingInputs(NamedTuple):
    #: (sentences, length): the decoder's start token, then any forced ones.
    prompt: Tensor
    #: (sentences,): the most tokens to generate, including the end-of-sentence token.
    limits: Tensor
    #: (sentences, samples, longest limit, 2) numbers in [0, 1), which decide the samples.
    uniforms: Tensor


class Decoding(Protocol):
    """A decoder's rows, which are fed one token a step."""

    def step(self, tokens: Tensor, horizon: int) -> Tensor:
        """Feed (rows,) tokens, and return the next (rows, padded vocabulary) logits."""

    def keep(self, rows: Tensor) -> None:
        """Keep only these rows, in this order."""


#: Creates a `Decoding` from each row's sentence index, the number of steps, and any further inputs.
StartDecoding = Callable[..., Decoding]


class Sampler:
    """The state of sampling. Creating it also feeds the prompt and chooses the first token.

    The greedy rows come first. The samples follow, with those of one sentence in adjacent rows.
    """

    def __init__(
        self, start: StartDecoding, rules: SamplingRules, inputs: SamplingInputs, *extra_inputs: Any
    ) -> None:
        count, samples, longest, _ = inputs.uniforms.shape
        batch = torch.arange(count, device=inputs.prompt.device)
        self._rules, self._greedy = rules, count if rules.greedy else 0
        sentences = torch.cat([batch[: self._greedy], batch.repeat_interleave(samples)])
        prompt = inputs.prompt.index_select(0, sentences)
        forced = prompt.size(1) - 1
        self._decoding = start(sentences, forced + longest, *extra_inputs)
        for step in range(forced):
            self._decoding.step(prompt[:, step], step + 1)

        self._tokens = prompt[:, -1].clone()
        self._rows = torch.arange(len(sentences), device=batch.device)
        self._limits = inputs.limits.index_select(0, sentences) + forced
        self._uniforms, self._forced = inputs.uniforms.flatten(0, 1), forced
        self._step = batch.new_full((1,), forced)
        self.finished = torch.zeros_like(self._rows, dtype=torch.bool)
        #: (steps, rows). The steps of the forced tokens are left as padding.
        self.output = batch.new_full((forced + longest, len(sentences)), rules.pad)
        # fairseq's search never ends a sentence on its first token.
        self.advance(forced + 1, greedy_may_end=forced > 0)

    def advance(self, horizon: int, *, greedy_may_end: bool = True) -> None:
        rules = self._rules
        logits = self._decoding.step(self._tokens, horizon)
        logits[:, rules.pad].fill_(-torch.inf)
        greedy, sampled = logits[: self._greedy], logits[self._greedy :]
        if not greedy_may_end:
            greedy[:, rules.eos].fill_(-torch.inf)
        if rules.temperature != 1:
            sampled = sampled.float().div_(rules.temperature)
        uniforms = self._uniforms.index_select(1, self._step - self._forced)[:, 0]
        chosen = torch.cat([most_likely(greedy), draw(sampled, uniforms)])

        indices = self._rows.add(self._step, alpha=self.output.size(1))
        self.output.view(-1).index_copy_(0, indices, chosen.masked_fill(self.finished, rules.pad))
        self._step.add_(1)
        self.finished |= (chosen == rules.eos) | (self._step >= self._limits)
        self._tokens.copy_(chosen)

    def drop_finished(self) -> None:
        """Move the last rows into the places of finished ones, keeping the greedy rows in front."""
        order, was_greedy = list(range(len(self.finished))), self._greedy
        for place in reversed(self.finished.nonzero()[:, 0].tolist()):
            if place < self._greedy:
                self._greedy -= 1
                order[place], place = order[self._greedy], self._greedy
            order[place] = order[-1]
            order.pop()
        rows = self._rows.new_tensor(order)
        self._decoding.keep(rows)
        self._uniforms = self._uniforms.index_select(0, rows[self._greedy :] - was_greedy)
        self._tokens, self._rows = self._tokens[rows], self._rows[rows]
        self._limits, self.finished = self._limits[rows], self.finished[rows]


def roll_out(
    start: StartDecoding,
    rules: SamplingRules,
    inputs: SamplingInputs,
    device: torch.device,
    *,
    extra_inputs: tuple[Any, ...] = (),
    padded_sentences: int | None = None,
    **graph_options: Any,
) -> Tensor:
    """Decode a batch into right-padded (sentences, translations, length) tokens on the CPU.

    A sentence's greedy translation comes first, if it has one. Each translation has an
    end-of-sentence token, unless the limit cut it short. `inputs` are on the CPU. `extra_inputs`
    are passed on to `start`; if their batch has been padded, `padded_sentences` is its size.
    `graph_options` are passed on to `decode_fixed_shapes`.
    """
    count, samples, longest, _ = inputs.uniforms.shape
    rows, forced = padded_sentences or count, inputs.prompt.size(1) - 1

    def begin(inputs: SamplingInputs, *extra_inputs: Any) -> Sampler:
        return Sampler(start, rules, inputs, *extra_inputs)

    if device.type == "cpu":
        steps = range(forced + 1, forced + longest)
        output = decode_dropping_rows(begin(inputs, *extra_inputs), steps)
    else:
        longest = aligned(longest)
        prompt, limits = padded_to(inputs.prompt, rows), padded_to(inputs.limits, rows)
        uniforms = padded_to(inputs.uniforms, rows, samples, longest)
        inputs = SamplingInputs(*(upload(each, device) for each in (prompt, limits, uniforms)))
        steps = range(forced + 1, forced + longest)
        _, output = decode_fixed_shapes(begin, (inputs, *extra_inputs), steps, **graph_options)

    length = int(output[forced:].ne(rules.pad).any(dim=1).sum())
    by_row, greedy = output[forced : forced + length].T, int(rules.greedy)
    parts = by_row[: rows * greedy], by_row[rows * greedy :]
    shaped = [
        part.reshape(rows, n, length) for part, n in zip(parts, (greedy, samples), strict=True)
    ]
    return torch.cat(shaped, dim=1)[:count]
