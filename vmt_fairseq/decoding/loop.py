"""The loop of decoding, for beam search and for sampling, in the form that suits each device."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

from torch import Tensor

from vmt_fairseq.engine import graphs

# On a GPU, asking which rows have finished is the loop's only wait.
_STEPS_BETWEEN_CHECKS = 4
# The first graph's attention reads this many steps, and each further graph's twice as many.
_FIRST_HORIZON = 16
# The last few rows get this many steps more, before they are left unfinished.
_PATIENCE = 8


class Decoder(Protocol):
    """Rows that are being decoded."""

    #: For each row, whether it has ended.
    finished: Tensor
    #: An entry for each step.
    output: Tensor

    def advance(self, horizon: int) -> None:
        """Add a token to each row, in place. This is one of the first `horizon` steps."""

    def drop_finished(self) -> None:
        """Stop working on the rows that have ended."""


def decode_dropping_rows(decoder: Decoder, steps: range) -> Tensor:
    """For a CPU, on which every row costs time. Returns the output of the steps that were made."""
    for step in steps:
        finished = int(decoder.finished.sum())
        if finished == len(decoder.finished):
            return decoder.output[:step]
        if finished:
            decoder.drop_finished()
        decoder.advance(step + 1)
    return decoder.output


def decode_fixed_shapes(
    begin: Callable[..., Decoder],
    inputs: Sequence[Any],
    steps: range,
    *,
    owner: Any = None,
    key: Hashable = None,
    stragglers: int = 0,
) -> tuple[Tensor, Tensor]:
    """For a GPU. Returns which rows finished and the output of the steps made, on the CPU.

    With an `owner` for the graphs, `begin(*inputs)` and the steps are replayed. `key` then stands
    for all else that they depend on. Up to `stragglers` rows may be left unfinished.
    """
    horizon_of = {
        step: min(max(2 ** step.bit_length(), _FIRST_HORIZON), steps.stop) for step in steps
    }
    horizons = sorted(set(horizon_of.values()))

    def program(*inputs: Any) -> graphs.Run:
        decoder = begin(*inputs)
        stages = [partial(decoder.advance, horizon) for horizon in horizons]
        return graphs.Run([decoder.finished, decoder.output], stages)

    cache = graphs.GRAPHS
    with cache.lock:
        recording = owner and cache.recording(owner, (key, steps), program, inputs)
        run = cache.start(recording, inputs) if recording else program(*inputs)
        finished, output = run.outputs
        made, last_chance = steps.start, steps.stop
        while made < last_chance:
            run.stages[horizons.index(horizon_of[made])]()
            made += 1
            if made % _STEPS_BETWEEN_CHECKS == 0:
                unfinished = len(finished) - int(finished.sum())
                if unfinished <= stragglers:
                    last_chance = min(last_chance, made + _PATIENCE if unfinished else made)
        return finished.cpu(), output[:made].cpu()
