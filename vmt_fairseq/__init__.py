"""Video-guided translation and reward fine-tuning, as a fairseq plugin.

>>> import vmt_fairseq as vmt
>>> translator = vmt.Translator.load("scst/checkpoint_best.pt", data="data")
>>> translator.translate(["A dog runs."])

torch and fairseq take seconds to import, so each name here is loaded on first use.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmt_fairseq.data.features.store import FeatureStore
    from vmt_fairseq.errors import InputError
    from vmt_fairseq.evaluation.scoring import score
    from vmt_fairseq.finetuning.finetune import finetune
    from vmt_fairseq.inference.captioner import Captioner
    from vmt_fairseq.inference.translator import Translator
    from vmt_fairseq.matching.matcher import Matcher

__version__ = "0.1.0"
__all__ = ["Captioner", "FeatureStore", "InputError", "Matcher", "Translator", "finetune", "score"]

_MODULES = {
    "Captioner": "inference.captioner",
    "FeatureStore": "data.features.store",
    "InputError": "errors",
    "Matcher": "matching.matcher",
    "Translator": "inference.translator",
    "finetune": "finetuning.finetune",
    "score": "evaluation.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("Matcher", "finetune"):
        importlib.import_module(f"{__name__}.inference.startup").import_fairseq()
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Register with fairseq only when it is loaded already, as it is under --user-dir.
# Other programs that train import vmt_fairseq.plugin themselves.
if "fairseq" in sys.modules:
    importlib.import_module("vmt_fairseq.plugin")
