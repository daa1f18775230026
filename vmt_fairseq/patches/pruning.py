"""Wrappers that make --encoder-layers-to-keep and --decoder-layers-to-keep work."""

import re
from collections.abc import Callable
from typing import Any

from vmt_fairseq.models.architecture import layers_to_keep

_STACKS = "encoder", "decoder"


def read_layers_as_text(build: Callable[..., Any], cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps `build_model`. fairseq parses these options as lists, and then splits them as text."""
    for option in (f"{stack}_layers_to_keep" for stack in _STACKS):
        if kept := layers_to_keep(getattr(cfg, option, None)):
            setattr(cfg, option, ",".join(map(str, kept)))
    return build(cfg, *args, **kwargs)


def prune_once(prune: Callable[..., Any], weights: dict[str, Any], model_cfg: Any) -> Any:
    """Wraps `prune_state_dict`, which drops all layers of a stack that it has no list for."""
    kept = {stack: getattr(model_cfg, f"{stack}_layers_to_keep", None) for stack in _STACKS}
    for stack in _STACKS if any(kept.values()) else ():
        numbers = (re.match(rf"{stack}\b.*\.layers\.(\d+)\.", name) for name in weights)
        present = sorted({number[1] for number in numbers if number})
        # The checkpoint of a resumed run has been pruned already.
        if len(layers_to_keep(kept[stack])) in (0, len(present)):
            setattr(model_cfg, f"{stack}_layers_to_keep", ",".join(present))
    return prune(weights, model_cfg)
