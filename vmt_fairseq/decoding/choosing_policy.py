"""A model's policy for one batch, on the engine or on the general path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vmt_fairseq.decoding.engine_policy import engine_policy
from vmt_fairseq.decoding.module_dropout import ModuleDropout
from vmt_fairseq.decoding.policy import GeneralPolicy, Policy
from vmt_fairseq.engine.engine import Engine


@contextmanager
def policy_of(
    model: Any, engine: Engine | None, net_input: dict[str, Any], *, pad: int, dropout: float = 0
) -> Iterator[Policy]:
    """Without an `engine`, the model's own modules compute, and have their dropout switched."""
    if engine is not None:
        yield engine_policy(engine, net_input, dropout=dropout)
        return
    with ModuleDropout(model, dropout) as modules:
        yield GeneralPolicy(model, net_input, modules, pad=pad)
