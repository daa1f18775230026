"""A policy on the engine."""

from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.policy import Policy
from vmt_fairseq.decoding.sampling import SamplingInputs, SamplingRules, roll_out
from vmt_fairseq.engine.decoder import ProjectedSource
from vmt_fairseq.engine.dropout import Dropout
from vmt_fairseq.engine.encoder import Sources
from vmt_fairseq.engine.engine import DirectTransformer, Engine
from vmt_fairseq.engine.shapes import bucket, length_bucket, padded_to
from vmt_fairseq.engine.stepwise import CachedDecoding
from vmt_fairseq.engine.teacher_forcing import TeacherForcing


def engine_policy(engine: Engine, net_input: dict[str, Any], *, dropout: float = 0) -> Policy:
    kind = ReplayedPolicy if engine.fixed_shapes else EnginePolicy
    return kind(engine, net_input, dropout=dropout)


class EnginePolicy:
    """The policy for a CPU. It encodes the batch once, with gradient, for sampling and scoring."""

    fixed_shapes = False

    def __init__(self, engine: Engine, net_input: dict[str, Any], *, dropout: float = 0) -> None:
        self._transformer, self._rates = engine.transformer(), Dropout(dropout)
        self._source = self._transformer.encode(engine.sources(net_input), self._rates)

    @torch.inference_mode()
    def roll_out(self, rules: SamplingRules, inputs: SamplingInputs) -> Tensor:
        def start(sentences: Tensor, steps: int) -> CachedDecoding:
            return CachedDecoding(self._transformer.decoder, self._source, sentences, steps=steps)

        return roll_out(start, rules, inputs, torch.device("cpu"))

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperatures: Tensor
    ) -> Tensor:
        rows = sentences, previous, targets, temperatures
        return _log_probs(self._transformer, self._source, self._rates, *rows)


class ReplayedPolicy:
    """The policy for a GPU. Sampling and scoring are separate graphs, so each encodes the batch."""

    fixed_shapes = True

    def __init__(self, engine: Engine, net_input: dict[str, Any], *, dropout: float = 0) -> None:
        self._engine, self._rates = engine, Dropout(dropout)
        self._sentences = len(net_input["src_tokens"])
        self._sources = engine.bucketed(engine.sources(net_input))
        self._random_state = torch.cuda.get_rng_state(engine.device) if dropout else None

    @torch.no_grad()
    def roll_out(self, rules: SamplingRules, inputs: SamplingInputs) -> Tensor:
        engine, rates = self._engine, self._rates

        def start(sentences: Tensor, steps: int, sources: Sources) -> CachedDecoding:
            transformer = engine.transformer()
            source = transformer.encode(sources, rates)
            return CachedDecoding(transformer.decoder, source, sentences, steps=steps)

        return roll_out(
            start,
            rules,
            inputs,
            engine.device,
            extra_inputs=(self._sources,),
            padded_sentences=len(self._sources.tokens),
            owner=engine,
            key=(rules, rates),
        )

    def log_probs(
        self, sentences: Tensor, previous: Tensor, targets: Tensor, temperatures: Tensor
    ) -> Tensor:
        engine, rates = self._engine, self._rates

        def log_probs(transformer: DirectTransformer, sources: Sources, *rows: Tensor) -> Tensor:
            return _log_probs(transformer, transformer.encode(sources, rates), rates, *rows)

        count = -(-len(sentences) // self._sentences) * bucket(self._sentences)
        shape = count, length_bucket(previous.size(1))
        padded = (
            padded_to(sentences, count),
            padded_to(previous, *shape, value=engine.pad),
            padded_to(targets, *shape, value=engine.pad),
            padded_to(temperatures, count, value=1),
        )
        if self._random_state is not None:
            # This gives the encoder the dropout masks under which the samples were drawn.
            torch.cuda.set_rng_state(self._random_state, engine.device)
        rows = (upload(each, engine.device) for each in padded)
        return engine.compute(("policy", rates), log_probs, self._sources, *rows)[: len(sentences)]


def _log_probs(
    transformer: DirectTransformer,
    source: ProjectedSource,
    rates: Dropout,
    sentences: Tensor,
    previous: Tensor,
    targets: Tensor,
    temperatures: Tensor,
) -> Tensor:
    decoder = transformer.decoder
    forced = TeacherForcing(decoder, source, previous, sentences=sentences, rates=rates)
    banned = [decoder.embedding.pad]
    return forced.log_probs(targets, temperatures=temperatures, banned=banned).sum(dim=1)
