"""Our beam search in the place of fairseq's `SequenceGenerator`, wherever it does the same."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.batch_size import CPU_HYPOTHESES
from vmt_fairseq.decoding.beam import Beams
from vmt_fairseq.decoding.hypotheses import BeamHypothesis, BeamRules, best_hypotheses
from vmt_fairseq.decoding.loop import decode_dropping_rows, decode_fixed_shapes
from vmt_fairseq.decoding.threads import is_large, parallel_map, workers_on
from vmt_fairseq.engine.decoder import ProjectedSource
from vmt_fairseq.engine.encoder import Sources
from vmt_fairseq.engine.engine import DirectTransformer, Engine
from vmt_fairseq.engine.logs import log_once
from vmt_fairseq.engine.shapes import BLOCK, aligned, padded_to
from vmt_fairseq.engine.stepwise import CachedDecoding

logger = logging.getLogger(__name__)

#: The best translations of each sentence, best first.
Results = list[list[BeamHypothesis]]

_MIN_SENTENCES_PER_WORKER = 8
# In a batch of fewer hypotheses than this, a GPU's step is hardly faster without the finished
# sentences, so the unfinished ones are not searched again on their own.
_MANY_HYPOTHESES = 512


def accelerated(generator: Any, models: Sequence[Any], *, nbest: int = 1) -> Any:
    """A `FastGenerator` if it would find the same hypotheses as `generator`, else `generator`."""
    if reason := _obstacle(generator, map(Engine.of, models)):
        log_once(logger, f"using fairseq's own search, because {reason}")
        return generator
    return FastGenerator(generator, models, nbest)


def _obstacle(generator: Any, engines: Iterable[Engine]) -> str | None:
    if type(generator) is not SequenceGenerator:
        return f"ours cannot stand in for a {type(generator).__name__}"
    if type(generator.search) is not BeamSearch:
        return f"ours has no {type(generator.search).__name__}"
    unsupported = {
        f"beam wider than {BLOCK}": generator.beam_size > BLOCK,
        "--unkpen": generator.unk_penalty,
        "--temperature": generator.temperature != 1,
        "--no-repeat-ngram-size": generator.repeat_ngram_blocker,
        "--lm-path": generator.lm_model,
        "tokens to suppress": getattr(generator, "token_indices_to_suppress", None) is not None,
    }
    for option, used in unsupported.items():
        if used:
            return f"ours has no {option}"
    return next(filter(None, (engine.obstacle for engine in engines)), None)


class FastGenerator:
    """Beam search on the engine, with the settings and the interface of fairseq's generator.

    Each sentence's maximum length follows from its own source, so it does not depend on the batch.
    In fairseq it follows from the batch's longest source.
    """

    def __init__(self, generator: SequenceGenerator, models: Sequence[Any], nbest: int) -> None:
        self._generator, self._models = generator, models
        self._is_large = is_large(models)
        # fairseq-generate reads these two.
        self.eos = generator.eos
        self.symbols_to_strip_from_output = generator.symbols_to_strip_from_output
        self._rules = BeamRules(
            width=generator.beam_size,
            count=min(nbest, generator.beam_size),
            lenpen=generator.len_penalty if generator.normalize_scores else 0,
            min_length=generator.min_len,
            eos=generator.eos,
            pad=generator.pad,
            vocabulary_size=generator.vocab_size,
        )

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
        bos_token: int | None = None,
    ) -> list[list[dict[str, Tensor]]]:
        """fairseq's interface. The tensors of the result are on the CPU."""
        # A model may have been altered since this generator was made.
        engines = self._engines()
        reason = _obstacle(self._generator, engines)
        if constraints is not None or self._ends_early(prefix_tokens):
            reason = "ours has no constraints, and no prefixes of several lengths"
        if reason:
            log_once(logger, f"using fairseq's own search, because {reason}")
            return self._generator.generate(
                models,
                sample,
                prefix_tokens=prefix_tokens,
                constraints=constraints,
                bos_token=bos_token,
            )
        hypotheses = self._search(engines, sample["net_input"], prefix_tokens, bos_token)
        return [[_in_fairseq_format(one) for one in beam] for beam in hypotheses]

    @torch.inference_mode()
    def transformers(self) -> list[DirectTransformer] | None:
        """Transformers for `search` to reuse until the weights change. None on a GPU."""
        engines = self._engines()
        return None if engines[0].fixed_shapes else [engine.transformer() for engine in engines]

    def _engines(self) -> list[Engine]:
        """The engines are not stored, because a model gets a new one when it is moved or cast."""
        return [Engine.of(model) for model in self._models]

    def search(
        self,
        net_input: dict[str, Any],
        forced: Tensor | None,
        start: int | None,
        transformers: list[DirectTransformer] | None = None,
    ) -> Results:
        """Translate a batch, beginning with the token `start` and then the `forced` tokens.

        Passing the result of `transformers()` saves joining the weights again for each batch.
        """
        return self._search(self._engines(), net_input, forced, start, transformers)

    @torch.no_grad()
    def _search(
        self,
        engines: list[Engine],
        net_input: dict[str, Any],
        forced: Tensor | None,
        start: int | None,
        transformers: list[DirectTransformer] | None = None,
    ) -> Results:
        lengths = net_input["src_lengths"]
        prompt = lengths.new_full((len(lengths), 1), self.eos if start is None else start).long()
        prompt = prompt if forced is None else torch.cat([prompt, forced], dim=1)
        sources = [engine.sources(net_input) for engine in engines]
        limits = self._limits(lengths, prompt)
        if engines[0].fixed_shapes:
            return self._search_on_gpu(engines, sources, prompt, limits)
        transformers = transformers or [engine.transformer() for engine in engines]
        return self._search_on_cpu(transformers, sources, prompt, limits)

    @torch.inference_mode()
    def _search_on_cpu(
        self,
        transformers: list[DirectTransformer],
        sources: list[Sources],
        prompt: Tensor,
        limits: Tensor,
    ) -> Results:
        steps, encoded = self._steps(sources, prompt), _encode(transformers, sources)

        @torch.inference_mode()
        def search_part(rows: Tensor) -> Results:
            beams = self._begin(transformers, encoded, rows, prompt[rows], limits[rows], steps)
            history = decode_dropping_rows(beams, range(prompt.size(1), steps))
            return best_hypotheses(history, limits[rows], self._rules)

        # Each part takes every `count`th row. A batch is sorted by length, so consecutive rows
        # would give one thread all the long sentences.
        count, rows = self._count_parts(len(prompt)), torch.arange(len(prompt))
        rows_by_part = [rows[first::count] for first in range(count)]
        parts = list(parallel_map(search_part, rows_by_part, prompt.device))
        return [parts[row % count][row // count] for row in range(len(prompt))]

    def _search_on_gpu(
        self, engines: list[Engine], sources: list[Sources], prompt: Tensor, limits: Tensor
    ) -> Results:
        rules, count = self._rules, len(prompt)
        padded = [engine.bucketed(each) for engine, each in zip(engines, sources, strict=True)]
        steps, rows = aligned(self._steps(padded, prompt)), len(padded[0].tokens)

        def begin(sources: list[Sources], prompt: Tensor, limits: Tensor) -> Beams:
            transformers = [engine.transformer() for engine in engines]
            everything = torch.arange(rows, device=prompt.device)
            encoded = _encode(transformers, sources)
            return self._begin(transformers, encoded, everything, prompt, limits, steps)

        finished, history = decode_fixed_shapes(
            begin,
            # The added sentences have a limit of zero, which ends them at once.
            (padded, padded_to(prompt, rows), padded_to(limits, rows)),
            range(prompt.size(1), steps),
            owner=engines[0],
            key=(rules, *(engine.serial_number for engine in engines)),
            stragglers=count // 8 if count * rules.width >= _MANY_HYPOTHESES else 0,
        )
        done, left = (mask.nonzero()[:, 0] for mask in (finished[:count], ~finished[:count]))
        results = best_hypotheses(history[:, done], limits.cpu()[done], rules)
        if len(left):
            # A few long translations would hold the whole batch up, so they start again alone.
            again = upload(left, prompt.device)
            sources = [each.select(again) for each in sources]
            results += self._search_on_gpu(engines, sources, prompt[again], limits[again])
        return [results[place] for place in torch.cat([done, left]).argsort().tolist()]

    def _begin(
        self,
        transformers: list[DirectTransformer],
        encoded: list[ProjectedSource],
        rows: Tensor,
        prompt: Tensor,
        limits: Tensor,
        steps: int,
    ) -> Beams:
        shape = {"steps": steps, "width": self._rules.width, "prompt_length": prompt.size(1)}
        decodings = [
            CachedDecoding(transformer.decoder, source, rows, **shape)
            for transformer, source in zip(transformers, encoded, strict=True)
        ]
        return Beams(decodings, prompt, limits, steps, self._rules)

    def _steps(self, sources: list[Sources], prompt: Tensor) -> int:
        """The most steps that any source of this width can need, including the one that ends it."""
        return int(self._limits(torch.tensor(sources[0].tokens.size(1)), prompt)) + 1

    def _limits(self, source_lengths: Tensor, prompt: Tensor) -> Tensor:
        generator = self._generator
        limits = (generator.max_len_a * source_lengths.double() + generator.max_len_b).long()
        least = max(generator.min_len, prompt.size(1) - 1)
        return limits.clamp(min=least).clamp(max=generator.max_len - 1)

    def _count_parts(self, sentences: int) -> int:
        """Into how many parts a CPU divides a batch: the same number for each thread."""
        if self._is_large:
            return 1
        useful = sentences // _MIN_SENTENCES_PER_WORKER
        workers = max(1, min(workers_on(torch.device("cpu")), useful))
        rounds = -(-sentences * self._rules.width // (CPU_HYPOTHESES * workers))
        return workers * rounds

    def _ends_early(self, prefix: Tensor | None) -> bool:
        """Whether any prefix holds padding or an end of sentence. Our search can force neither."""
        if prefix is None:
            return False
        return bool(((prefix == self.eos) | (prefix == self._rules.pad)).any())


def _encode(transformers: list[DirectTransformer], sources: list[Sources]) -> list[ProjectedSource]:
    return [each.encode(given) for each, given in zip(transformers, sources, strict=True)]


def _in_fairseq_format(hypothesis: BeamHypothesis) -> dict[str, Tensor]:
    return {
        "tokens": torch.tensor(hypothesis.tokens),
        "score": torch.tensor(hypothesis.score),
        "positional_scores": torch.tensor(hypothesis.token_scores),
        "attention": torch.empty(0),
        "alignment": torch.empty(0),
    }
