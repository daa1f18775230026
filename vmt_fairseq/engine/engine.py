"""The engine of one model, through which training, validation, search and scoring use it."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from itertools import count
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from vmt_fairseq.engine import graphs
from vmt_fairseq.engine.decoder import DirectDecoder, ProjectedSource
from vmt_fairseq.engine.dropout import NO_DROPOUT, Dropout, training_rates
from vmt_fairseq.engine.encoder import DirectEncoder, Sources
from vmt_fairseq.engine.obstacles import is_altered, obstacle
from vmt_fairseq.engine.replayed_gradient import ReplayedGradient, forward_and_backward
from vmt_fairseq.models.fusion import video_of

_serial_numbers = count()


class DirectTransformer(NamedTuple):
    """An encoder and a decoder. They copy some weights, so make new ones after each update."""

    encoder: DirectEncoder
    decoder: DirectDecoder

    def encode(self, sources: Sources, rates: Dropout = NO_DROPOUT) -> ProjectedSource:
        return self.decoder.project(self.encoder(sources, rates))


class Engine:
    """Computes what a model does, unless `obstacle` says why it cannot. Get it from `Engine.of`."""

    _engines: ClassVar[WeakKeyDictionary[nn.Module, "Engine"]] = WeakKeyDictionary()

    def __init__(self, model: Any) -> None:
        self.obstacle = obstacle(model)
        #: Identifies the engine in the keys of graphs. Python may reuse an `id` for a later engine.
        self.serial_number = next(_serial_numbers)
        # A reference to the model itself would keep it, and so its graphs, in memory for ever.
        self.modules = list(model.modules())[1:]
        self._layout = self._layout_of(model)
        if self.obstacle is None:
            self._stacks: Any = nn.ModuleDict({"encoder": model.encoder, "decoder": model.decoder})
            self.device: torch.device = model.decoder.embed_tokens.weight.device
            self.pad: int = model.decoder.padding_idx
            self.training_rates = training_rates(model.encoder, model.decoder)

    @classmethod
    def of(cls, model: nn.Module) -> "Engine":
        """The same engine as before, unless the model has been moved, cast or altered since."""
        engine = cls._engines.get(model)
        if engine is None or engine._layout != engine._layout_of(model):
            engine = cls._engines[model] = cls(model)
        return engine

    @classmethod
    def existing(cls, model: nn.Module) -> "Engine | None":
        return cls._engines.get(model)

    def _layout_of(self, model: nn.Module) -> list[Any]:
        """All that a recorded graph assumes about the model. If it changes, the graph is stale."""
        layout: list[Any] = [len(model._forward_hooks), len(model._forward_pre_hooks)]
        layout += model._modules.values()
        for module in self.modules:
            layout += (is_altered(module), vars(module).get("p"), *module._modules.values())
            for weight in module._parameters.values():
                if weight is not None:
                    layout += id(weight), weight.data_ptr(), weight.dtype, weight.requires_grad
        return layout

    @property
    def fixed_shapes(self) -> bool:
        """Whether batches are padded to shapes that repeat, as a GPU's graphs need."""
        return self.device.type == "cuda"

    def transformer(self) -> DirectTransformer:
        stacks = self._stacks
        return DirectTransformer(DirectEncoder(stacks.encoder), DirectDecoder(stacks.decoder))

    def sources(self, net_input: dict[str, Any]) -> Sources:
        tokens = net_input["src_tokens"]
        if not getattr(self._stacks.encoder, "reads_video", False):
            return Sources(tokens)
        return Sources(tokens, *video_of(net_input.get("video")).by_sentence(tokens.device))

    def bucketed(self, sources: Sources) -> Sources:
        return sources.bucketed(self._stacks.encoder.padding_idx) if self.fixed_shapes else sources

    def compute(self, key: Hashable, function: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """`function(transformer, *inputs)`, with gradient where that is enabled.

        A GPU replays it from graphs, which are looked up by `key` and the inputs' shapes. The key
        must cover all that the function depends on besides the weights and the inputs, or another
        function's graph would be replayed.
        """

        def eagerly(*inputs: Any) -> Tensor:
            return function(self.transformer(), *inputs)

        def forward_only(*inputs: Any) -> graphs.ProgramRun:
            return graphs.ProgramRun([eagerly(*inputs)])

        if not self.fixed_shapes:
            return eagerly(*inputs)
        training, cache = torch.is_grad_enabled(), graphs.GRAPHS
        program: graphs.Program = forward_only
        if training:
            trained = self._stacks, self._trained, self._gradient
            program = partial(forward_and_backward, eagerly, *trained)
        with cache.lock:
            recording = cache.recording(self, (key, training), program, inputs)
            if recording is None:
                return eagerly(*inputs)
            run = cache.start(recording, inputs)
            if training:
                return ReplayedGradient.apply(run, *self._trained)
            return run.outputs[0].clone()

    @cached_property
    def _trained(self) -> list[nn.Parameter]:
        return [weight for weight in self._stacks.parameters() if weight.requires_grad]

    @cached_property
    def _gradient(self) -> Tensor:
        """One flat buffer for the weights' gradients, shared by all graphs to save memory."""
        return self._trained[0].new_empty(sum(weight.numel() for weight in self._trained))
