"""The loop of decoding, for beam search and for sampling, in the form that suits each device."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

from torch import Tensor

from vmt_fairseq.engine import graphs

# On a GPU, asking which rows have finished makes the host wait, so it is not done at every step.
_STEPS_BETWEEN_CHECKS = 4
# A step's *horizon* is the number of steps whose keys its self-attention reads. Steps with the same
# horizon share a graph. This is the first horizon, and each further one is twice as long.
_FIRST_HORIZON = 16
# Once only the stragglers are unfinished, they get this many more steps before the loop ends.
_PATIENCE = 8


class Decoder(Protocol):
    """Rows that are being decoded."""

    #: For each row, whether it has ended.
    finished: Tensor
    #: An entry for each step.
    output: Tensor

    def advance(self, horizon: int) -> None:
        """Add a token to each row, in place. `horizon` must be above the index of this step."""

    def drop_finished(self) -> None:
        """Stop working on the rows that have ended."""


def decode_dropping_rows(decoder: Decoder, steps: range) -> Tensor:
    """The loop for a CPU, which drops finished rows to save time. Returns the steps' output."""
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
    """The loop for a GPU. Returns which rows finished and the steps' output, both on the CPU.

    If there is an `owner` to keep the graphs, `begin(*inputs)` and the steps are replayed. `key`
    must then cover all that they depend on besides the inputs. The loop may end with up to
    `stragglers` rows unfinished, for the caller to decode again in a smaller batch.
    """
    horizon_of = {
        step: min(max(2 ** step.bit_length(), _FIRST_HORIZON), steps.stop) for step in steps
    }
    horizons = sorted(set(horizon_of.values()))

    def program(*inputs: Any) -> graphs.ProgramRun:
        decoder = begin(*inputs)
        stages = [partial(decoder.advance, horizon) for horizon in horizons]
        return graphs.ProgramRun([decoder.finished, decoder.output], stages)

    cache = graphs.GRAPHS
    with cache.lock:
        recording = owner and cache.recording(owner, (key, steps), program, inputs)
        run = cache.start(recording, inputs) if recording else program(*inputs)
        finished, output = run.outputs
        made, stop = steps.start, steps.stop
        while made < stop:
            run.stages[horizons.index(horizon_of[made])]()
            made += 1
            if made % _STEPS_BETWEEN_CHECKS == 0:
                unfinished = len(finished) - int(finished.sum())
                if unfinished <= stragglers:
                    stop = min(stop, made + _PATIENCE if unfinished else made)
        return finished.cpu(), output[:made].cpu()
