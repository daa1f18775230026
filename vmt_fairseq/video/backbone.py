"""What every kind of backbone offers, and the parts that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor


class Backbone(ABC):
    frames = 1  # How many frames of a segment it looks at.
    record: dict[str, Any]  # What decides its features, wherever it was loaded from.

    @abstractmethod
    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        """One segment's input, on the CPU."""

    @abstractmethod
    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        """A vector (B, D) for each prepared segment, or a map (B, D, H, W) if `spatial`."""


@dataclass(frozen=True)
class Preprocessing:
    """Resize, cut out the centre, and normalise values from the range 0 to 1."""

    resize: int | tuple[int, int]  # The shorter side, or height and width.
    crop: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: int = Image.Resampling.BILINEAR.value

    def crop_frames(self, images: Sequence[Image.Image]) -> Tensor:
        """(T, H, W, 3) as uint8, which is a quarter of the size of floats to queue and to copy."""
        return torch.from_numpy(np.stack([self._crop(image) for image in images]))

    def _crop(self, image: Image.Image) -> np.ndarray:
        if isinstance(self.resize, int):
            width, height = (self.resize * side // min(image.size) for side in image.size)
        else:
            height, width = self.resize
        top, left = (height - self.crop[0]) // 2, (width - self.crop[1]) // 2
        box = left, top, left + self.crop[1], top + self.crop[0]
        return np.asarray(image.resize((width, height), self.resample).crop(box))

    def normalise(self, batch: Tensor) -> Tensor:
        """From bytes (B, T, H, W, 3) to floats (B, T, 3, H, W)."""
        values = batch.movedim(-1, -3).contiguous().float().div_(255)
        mean, std = (values.new_tensor(each).view(3, 1, 1) for each in (self.mean, self.std))
        return values.sub_(mean).div_(std)


def tokens_to_map(tokens: Tensor, height: int, width: int) -> Tensor:
    """From (B, N, D) to (B, D, H, W), without the class and register tokens in front."""
    return tokens[:, -height * width :].transpose(1, 2).unflatten(2, (height, width))
