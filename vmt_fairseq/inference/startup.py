"""Importing fairseq takes most of the time that translating a few lines does. This shortens it."""

import gc
import importlib
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _DeferredFunctions(ModuleType):
    """Stands in for a module, which is imported once one of its functions is called."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*args: Any, **kwargs: Any) -> Any:
            return getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)

        return call


def import_fairseq() -> None:
    """Import fairseq without scikit-learn, and without searching its many objects for garbage.

    fairseq-fixed imports scikit-learn, and with it much of SciPy, for three metrics of
    classification. They still work afterwards.
    """
    if "fairseq" in sys.modules:
        return
    stand_ins: dict[str, Any] = {}
    if "sklearn" not in sys.modules:
        stand_ins = {name: _DeferredFunctions(name) for name in ("sklearn", "sklearn.metrics")}
        stand_ins["sklearn"].metrics = stand_ins["sklearn.metrics"]
    collecting = gc.isenabled()
    gc.disable()
    sys.modules.update(stand_ins)
    # Where logging has no handler yet, fairseq's import turns on every library's debug messages.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        importlib.import_module("fairseq")
    finally:
        logging.root.removeHandler(placeholder)
        for name in stand_ins:
            del sys.modules[name]
        if not gc.get_freeze_count():
            # This pair moves the new objects to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


def prepare_torch() -> None:
    """For a command that runs a model in torch: import fairseq, and tune the process for a CPU."""
    import_fairseq()
    from vmt_fairseq.decoding.cpu import tune_for_cpu

    tune_for_cpu()
