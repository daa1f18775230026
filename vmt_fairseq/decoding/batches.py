"""Searching and scoring any number of sources. How they are batched does not change a result."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeVar

import torch
from fairseq.data import Dictionary
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor
from tqdm import tqdm

from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.decoding.batch_size import sentences_in_a_batch
from vmt_fairseq.decoding.ensembles import inputs_for, reads_video, without_unread_video
from vmt_fairseq.decoding.generator import FastGenerator, accelerated
from vmt_fairseq.decoding.hypotheses import BeamHypothesis
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.decoding.threads import is_large, parallel_map, workers_on
from vmt_fairseq.engine.engine import DirectTransformer, Engine
from vmt_fairseq.engine.teacher_forcing import TeacherForcing

Result = TypeVar("Result")
Rows = Sequence[Sequence[int]]
#: Gives the videos of the sources with these indices.
VideosOf = Callable[[list[int]], VideoBatch]


@dataclass(frozen=True)
class Prompt:
    """What a multilingual model needs to write the right language."""

    #: The decoder's first input; by default the end-of-sentence token.
    start: int | None = None
    #: Tokens that every translation begins with.
    forced: tuple[int, ...] = ()
    #: The end-of-sentence token; by default the dictionary's.
    end: int | None = None


_NO_PROMPT = Prompt()
_MIN_BATCHES_PER_WORKER = 4


def search_all(
    models: Sequence[Any],
    dictionary: Dictionary,
    sources: Rows,
    search: Search,
    *,
    count: int = 1,
    prompt: Prompt = _NO_PROMPT,
    videos: VideosOf | None = None,
) -> list[list[BeamHypothesis]]:
    """The `count` best translations of each source, best first."""
    fairseq_generator = SequenceGenerator(
        without_unread_video(models),
        dictionary,
        beam_size=search.beam,
        len_penalty=search.lenpen,
        max_len_a=search.max_len_a,
        max_len_b=search.max_len_b,
        eos=prompt.end,
    )
    generator = accelerated(fairseq_generator, models, nbest=count)
    batcher = _Batcher(models, sources, videos)
    fast = isinstance(generator, FastGenerator)
    transformers = generator.transformers() if fast else None

    def run(batch: list[int]) -> list[list[BeamHypothesis]]:
        inputs = batcher.inputs(batch)
        forced = batcher.padded([prompt.forced] * len(batch), 0) if prompt.forced else None
        if fast:
            return generator.search(inputs, forced, prompt.start, transformers)
        beams = generator.generate(
            models, {"net_input": inputs}, prefix_tokens=forced, bos_token=prompt.start
        )
        limit = int(search.max_len_a * len(sources[batch[0]]) + search.max_len_b)
        limit = min(limit, generator.max_len - 1)
        return [[_from_fairseq(one, limit) for one in beam[:count]] for beam in beams]

    # fairseq's search takes the maximum length from the padded width of a batch, so its batches
    # hold sources of one length only. Ours can take padded batches.
    batches = batcher.batches(search, fast_search=fast)
    # With many batches, each thread takes whole ones. With few, some threads would stand idle, so
    # the batches run in turn and the search divides each among the threads.
    parallel = fast and len(batches) >= _MIN_BATCHES_PER_WORKER * workers_on(batcher.device)
    parallel = parallel and not is_large(models)
    results = parallel_map(run, batches, batcher.device) if parallel else map(run, batches)
    return _in_order(batches, results, "translating")


@torch.no_grad()
def score_all(
    models: Sequence[Any],
    dictionary: Dictionary,
    sources: Rows,
    targets: Rows,
    search: Search,
    *,
    prompt: Prompt = _NO_PROMPT,
    videos: VideosOf | None = None,
) -> list[float]:
    """The mean log-probability of each target's tokens, which follow the prompt's."""
    end = dictionary.eos() if prompt.end is None else prompt.end
    given = [end if prompt.start is None else prompt.start, *prompt.forced]
    batcher = _Batcher(models, sources, videos)
    transformers = [
        None if each.obstacle else each.transformer() for each in map(Engine.of, models)
    ]

    def run(batch: list[int]) -> list[float]:
        inputs = batcher.inputs(batch)
        # The rows are padded with a real token. Attention is causal, so the tokens before it are
        # not affected, and no padding mask is needed.
        rows = batcher.padded([[*given, *targets[index]] for index in batch], end)
        members = [
            _target_log_probs(model, transformer, inputs, rows)[:, len(prompt.forced) :]
            for model, transformer in zip(models, transformers, strict=True)
        ]
        pooled = (torch.stack(members).logsumexp(dim=0) - math.log(len(models))).double().cpu()
        return [row[: len(targets[i])].mean().item() for i, row in zip(batch, pooled, strict=True)]

    # Padding would change the last digits, and the probes count equal scores as ties.
    batches = batcher.batches(search, fast_search=False)
    return _in_order(batches, map(run, batches), "scoring")


def _target_log_probs(
    model: Any, transformer: DirectTransformer | None, inputs: dict[str, Any], rows: Tensor
) -> Tensor:
    """The log-probability of each token of `rows` but the first."""
    previous, targets = rows[:, :-1], rows[:, 1:]
    if transformer:
        source = transformer.encode(Engine.of(model).sources(inputs))
        return TeacherForcing(transformer.decoder, source, previous).log_probs(targets)
    encoded = model.encoder.forward_torchscript(inputs_for(model, inputs))
    output = model.decoder(previous, encoder_out=encoded)
    log_probs = model.get_normalized_probs(output, log_probs=True, sample=None)
    return log_probs.gather(2, targets[:, :, None])[:, :, 0]


class _Batcher:
    def __init__(self, models: Sequence[Any], sources: Rows, videos: VideosOf | None) -> None:
        self._models, self._sources = models, sources
        self._videos = videos if any(map(reads_video, models)) else None
        self.device = next(models[0].parameters()).device

    def batches(self, search: Search, *, fast_search: bool) -> list[list[int]]:
        """Indices of the sources. The longest come first, to run out of memory early if at all."""
        lengths = [len(source) for source in self._sources]
        order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        groups = (
            [order] if fast_search else [[*same] for _, same in groupby(order, lengths.__getitem__)]
        )
        batches = []
        for group in groups:
            start = 0
            while start < len(group):
                longest = lengths[group[start]]
                size = sentences_in_a_batch(self._models, search, longest, fast_search=fast_search)
                batches.append(group[start : start + size])
                start += size
        return batches

    def inputs(self, batch: list[int]) -> dict[str, Any]:
        rows = [self._sources[index] for index in batch]
        inputs: dict[str, Any] = {
            "src_tokens": self.padded(rows, self._models[0].encoder.dictionary.pad()),
            "src_lengths": upload([len(row) for row in rows], self.device),
        }
        return inputs | {"video": self._videos(batch)} if self._videos else inputs

    def padded(self, rows: Rows, filler: int) -> Tensor:
        width = max(map(len, rows))
        return upload([[*row, *[filler] * (width - len(row))] for row in rows], self.device)


def _in_order(
    batches: list[list[int]], results: Iterable[list[Result]], description: str
) -> list[Result]:
    total = sum(map(len, batches))
    by_index: dict[int, Result] = {}
    with tqdm(total=total, desc=description, unit=" lines", leave=False, disable=None) as progress:
        for batch, batch_results in zip(batches, results, strict=True):
            by_index.update(zip(batch, batch_results, strict=True))
            progress.update(len(batch))
    return [by_index[index] for index in range(total)]


def _from_fairseq(hypothesis: dict[str, Tensor], limit: int) -> BeamHypothesis:
    tokens, scores = hypothesis["tokens"].tolist(), hypothesis["positional_scores"].tolist()
    return BeamHypothesis(tokens, scores, hypothesis["score"].item(), len(tokens) > limit)
