"""Any image or video network, saved by `torch.export.save` with its preprocessing."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from vmt_fairseq.errors import InputError
from vmt_fairseq.video.backbone import Backbone, Preprocessing
from vmt_fairseq.video.exported_graph import Archive
from vmt_fairseq.video.fingerprint import fingerprint

SETTINGS_FILE = "preprocessing.json"


class ExportedModel(Backbone):
    def __init__(self, path: Path, device: torch.device) -> None:
        self._module = Archive(path, device)
        shape = self._module.input_shape
        if len(shape) not in (4, 5) or shape[1] != 3 or None in shape[1:]:
            raise InputError(
                f"its input has shape {shape}; expected (batch, 3, height, width) or "
                "(batch, 3, frames, height, width), with no dynamic size but the batch."
            )
        self.frames = shape[2] if len(shape) == 5 else 1
        settings = json.loads(self._module.extra_files.get(SETTINGS_FILE, "{}"))
        if set(settings) != {"resize", "mean", "std"} or settings["resize"] < max(shape[-2:]):
            example = {"resize": max(shape[-2:]), "mean": [0.45] * 3, "std": [0.225] * 3}
            raise InputError(
                "it does not say how to prepare its input. Save it with its own values in "
                f"extra_files={{'{SETTINGS_FILE}': '{json.dumps(example)}'}}, "
                "where resize is the shorter side before cropping."
            )
        self._preprocessing = Preprocessing(crop=(shape[-2], shape[-1]), **settings)
        self.record = {
            "type": "exported",
            "weights": fingerprint(self._module.weights),
            "frames": self.frames,
            "preprocessing": asdict(self._preprocessing),
        }

    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        return self._preprocessing.crop_frames(images)

    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        shape = self._module.input_shape
        values = self._preprocessing.normalise(batch).transpose(1, 2)
        values = values.reshape(len(batch), *shape[1:]).contiguous()
        size = shape[0] or len(batch)
        # A module exported for one batch size takes no other, so the last batch is padded with
        # zeros.
        filled = torch.cat([values, values.new_zeros(-len(batch) % size, *shape[1:])])
        output = torch.cat([self._module(part) for part in filled.split(size)])
        if len(output) != len(filled) or output.ndim not in (2, 4, 5):
            raise InputError(
                f"it returns shape {list(output.shape)} for {len(filled)} inputs; expected "
                "(batch, dim), (batch, dim, height, width) or (batch, dim, time, height, width)."
            )
        output = output[: len(batch)].float()
        if output.ndim == 2:
            output = output[:, :, None, None]
        elif output.ndim == 5:
            output = output.mean(2)
        return output if spatial else output.mean((2, 3))
