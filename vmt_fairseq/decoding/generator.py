"""Our beam search in the place of fairseq's `SequenceGenerator`, wherever it does the same."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

from vmt_fairseq.decoding.beam import BeamRules, beam_search
from vmt_fairseq.decoding.cached_decoding import CachedDecoding
from vmt_fairseq.decoding.choice import BLOCK
from vmt_fairseq.decoding.direct_decoder import DirectDecoder
from vmt_fairseq.decoding.ensembles import inputs_for
from vmt_fairseq.decoding.fast_path import obstacle
from vmt_fairseq.decoding.hypotheses import Found
from vmt_fairseq.decoding.projected_source import ProjectedSource
from vmt_fairseq.decoding.threads import is_large, side_by_side, workers_on

logger = logging.getLogger(__name__)

# On a CPU, a step on more hypotheses than this is no faster for each, and takes more memory.
_CPU_HYPOTHESES = 640
_FEWEST_FOR_A_WORKER = 8


def accelerated(generator: Any, models: Sequence[Any], *, nbest: int = 1) -> Any:
    """What gives the `nbest` hypotheses of `generator` soonest: ours, or the generator itself."""
    if reason := _obstacle(generator, models):
        _say_once(f"using fairseq's own search, because {reason}")
        return generator
    return FastGenerator(generator, models, nbest)


@cache
def _say_once(message: str) -> None:
    logger.info(message)


def _obstacle(generator: Any, models: Sequence[Any]) -> str | None:
    if type(generator) is not SequenceGenerator:
        return f"ours cannot stand in for a {type(generator).__name__}"
    if type(generator.search) is not BeamSearch:
        return f"ours has no {type(generator.search).__name__}"
    lacking = {
        f"beam wider than {BLOCK}": generator.beam_size > BLOCK,
        "--unkpen": generator.unk_penalty,
        "--temperature": generator.temperature != 1,
        "--no-repeat-ngram-size": generator.repeat_ngram_blocker,
        "--lm-path": generator.lm_model,
        "tokens to suppress": getattr(generator, "token_indices_to_suppress", None) is not None,
    }
    for option, used in lacking.items():
        if used:
            return f"ours has no {option}"
    return next(filter(None, map(obstacle, models)), None)


class FastGenerator:
    """Takes its settings from fairseq's generator.

    Each sentence's length limit follows its own source, as in a batch of one. fairseq's follows
    the batch's longest.
    """

    def __init__(self, generator: SequenceGenerator, models: Sequence[Any], nbest: int) -> None:
        self._generator, self._models = generator, models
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
        if constraints is not None or self._ends_early(prefix_tokens):
            _say_once("using fairseq's own search for constraints, or prefixes of several lengths")
            return self._generator.generate(
                models,
                sample,
                prefix_tokens=prefix_tokens,
                constraints=constraints,
                bos_token=bos_token,
            )
        found = self.search(self.decoders(), sample["net_input"], prefix_tokens, bos_token)
        return [[_as_fairseq_gives_it(one) for one in beam] for beam in found]

    @torch.inference_mode()
    def decoders(self) -> list[DirectDecoder]:
        """Good for any number of searches, until the weights change."""
        return [DirectDecoder(model.decoder) for model in self._models]

    @torch.inference_mode()
    def search(
        self,
        decoders: Sequence[DirectDecoder],
        net_input: dict[str, Any],
        forced: Tensor | None,
        start: int | None,
    ) -> list[list[Found]]:
        lengths, rules = net_input["src_lengths"], self._rules
        prompt = lengths.new_full((len(lengths), 1), self.eos if start is None else start).long()
        prompt = prompt if forced is None else torch.cat([prompt, forced], dim=1)
        limits = self._limits(lengths, prompt)
        steps = int(self._limits(torch.tensor(net_input["src_tokens"].size(1)), prompt)) + 1
        sources = []
        for model, decoder in zip(self._models, decoders, strict=True):
            # An encoder may keep a tensor for later, and training cannot use one of this mode.
            with torch.inference_mode(False), torch.no_grad():
                encoded = model.encoder.forward_torchscript(inputs_for(model, net_input))
            sources.append(ProjectedSource.of(encoded, decoder))

        @torch.inference_mode()
        def search_part(rows: Tensor) -> list[list[Found]]:
            decodings = [
                CachedDecoding(
                    decoder, source, rows, steps=steps, width=rules.width, fixed_shapes=rows.is_cuda
                )
                for decoder, source in zip(decoders, sources, strict=True)
            ]
            return beam_search(decodings, prompt[rows], limits[rows], steps, rules)

        # Rows are dealt out in turn, since a batch is sorted by length.
        count, rows = self._count_parts(prompt), torch.arange(len(prompt), device=prompt.device)
        dealt = [rows[first::count] for first in range(count)]
        parts = list(side_by_side(search_part, dealt, prompt.device))
        return [parts[row % count][row // count] for row in range(len(prompt))]

    def _limits(self, source_lengths: Tensor, prompt: Tensor) -> Tensor:
        generator = self._generator
        limits = (generator.max_len_a * source_lengths.double() + generator.max_len_b).long()
        least = max(generator.min_len, prompt.size(1) - 1)
        return limits.clamp(min=least).clamp(max=generator.max_len - 1)

    def _count_parts(self, prompt: Tensor) -> int:
        sentences, device = len(prompt), prompt.device
        if device.type != "cpu" or is_large(self._models):
            return 1
        workers = max(1, min(workers_on(device), sentences // _FEWEST_FOR_A_WORKER))
        rounds = -(-sentences * self._rules.width // (_CPU_HYPOTHESES * workers))
        return workers * rounds

    def _ends_early(self, prefix: Tensor | None) -> bool:
        if prefix is None:
            return False
        return bool(((prefix == self.eos) | (prefix == self._rules.pad)).any())


def _as_fairseq_gives_it(found: Found) -> dict[str, Tensor]:
    return {
        "tokens": torch.tensor(found.tokens),
        "score": torch.tensor(found.score),
        "positional_scores": torch.tensor(found.token_scores),
        "attention": torch.empty(0),
        "alignment": torch.empty(0),
    }
