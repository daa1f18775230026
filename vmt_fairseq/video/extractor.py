"""Loading backbones by name, and running them together on segments."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vmt_fairseq.data.features.store import ExtractionRecord
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.backbone import Backbone
from vmt_fairseq.video.decoding import Segment
from vmt_fairseq.video.exported_models import ExportedModel
from vmt_fairseq.video.model_folder import model_folder, read_config
from vmt_fairseq.video.settings import CPU_BATCH, GPU_BATCH, MAX_DEFAULT_WORKERS, ExtractionSettings
from vmt_fairseq.video.timm_models import TimmModel


class Extractor:
    def __init__(self, settings: ExtractionSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.default_batch_size = CPU_BATCH if device.type == "cpu" else GPU_BATCH
        self.default_workers = min(MAX_DEFAULT_WORKERS, torch.get_num_threads())
        self._backbones = [self._load(name) for name in settings.backbones]
        record = {
            "backbones": [backbone.record for backbone in self._backbones],
            "fps": float(settings.fps),
            "segment_length": settings.segment_length,
            "grid": settings.grid,
        }
        # The round trip through JSON turns tuples into lists, so that the record equals one that is
        # read from a file.
        self.record: ExtractionRecord = json.loads(json.dumps(record))
        # Only the last part of a local path is recorded. The rest means nothing on another machine,
        # and may be private.
        self.names = [
            Path(name).resolve().name if Path(name).exists() else name
            for name in settings.backbones
        ]

    def prepare(self, segment: Segment) -> list[Tensor]:
        return [backbone.prepare(segment.pick(backbone.frames)) for backbone in self._backbones]

    def __call__(self, segments: Sequence[Sequence[Tensor]]) -> np.ndarray:
        """(B, regions, D) for prepared segments, with the backbones' features side by side."""
        inputs = zip(self._backbones, zip(*segments, strict=True), strict=True)
        return torch.cat([self._run(*pair) for pair in inputs], dim=2).cpu().numpy()

    @torch.inference_mode()
    def _run(self, backbone: Backbone, inputs: Sequence[Tensor]) -> Tensor:
        grid = self.settings.grid
        output = backbone(torch.stack(list(inputs)).to(self.device), spatial=grid is not None)
        if len(output) != len(inputs):
            raise InputError(f"it gives {len(output)} results for {len(inputs)} segments.")
        if grid is None:
            return output[:, None]
        if min(output.shape[2:]) < grid:
            height, width = output.shape[2:]
            raise InputError(f"its map of {height} by {width} is too small for --grid {grid}.")
        return torch.nn.functional.adaptive_avg_pool2d(output, grid).flatten(2).transpose(1, 2)

    def _load(self, name: str) -> Backbone:
        try:
            backbone = _load_backbone(name, self.device, self.settings)
            self._try_out(backbone)
        except InputError as error:
            raise InputError(f"cannot use the backbone {name}: {error}") from error
        except Exception as error:  # Three libraries read these files, and raise what they like.
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            raise InputError(f"cannot use the backbone {name} ({reason})") from error
        return backbone

    def _try_out(self, backbone: Backbone) -> None:
        """Run the backbone on noise, to find faults that would show late in the job or never."""
        noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
        wide, tall = (
            backbone.prepare([image] * backbone.frames)
            for image in (noise, noise.transpose(Image.Transpose.TRANSPOSE))
        )
        if wide.shape != tall.shape:
            raise InputError("its processor does not bring all pictures to one size.")
        first, second = self._run(backbone, [wide, wide])
        if not (first - second).norm() <= 0.01 * first.norm():
            raise InputError("it gives random or NaN features, as models that mask patches do.")


def _load_backbone(name: str, device: torch.device, settings: ExtractionSettings) -> Backbone:
    if Path(name).is_file():
        if Path(name).suffix.lower() != ".pt2":
            raise InputError("give a model's folder, or a .pt2 file from torch.export.save.")
        return ExportedModel(Path(name), device)
    folder = model_folder(name)
    if "pretrained_cfg" in read_config(folder):
        return TimmModel(folder, device)
    # Importing transformers takes seconds, which other backbones need not wait for.
    from vmt_fairseq.video.transformers_models import load_transformers_model

    # CLIP's projection applies only to the pooled vector, and not to the regions of a grid.
    project = settings.project and settings.grid is None
    return load_transformers_model(
        folder, device, segment_length=settings.segment_length, project=project
    )
