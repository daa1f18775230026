"""Image and video models of `transformers`, without torchvision."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text
from vmt_fairseq.video.backbone import Backbone, Preprocessing, tokens_to_map
from vmt_fairseq.video.fingerprint import fingerprint
from vmt_fairseq.video.model_folder import load_config, load_pretrained
from vmt_fairseq.video.settings import PROJECTION

VIDEO_MODELS = ("timesformer", "videomae", "vivit", "vjepa2")
_PROCESSOR_SETTINGS = ("size", "crop_size", "crop_pct", "resample", "image_mean", "image_std")
_PROCESSOR_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")


def load_transformers_model(
    folder: Path, device: torch.device, *, segment_length: int, project: bool
) -> Backbone:
    """With `project`, CLIP gives vectors of the space that it shares with sentences."""
    config = load_config(folder)
    if config.model_type in VIDEO_MODELS:
        return VideoModel(folder, load_pretrained(folder).to(device), segment_length)
    if hasattr(getattr(config, "vision_config", config), "num_frames"):
        raise InputError(
            f"video models of type {config.model_type} are not supported, only "
            f"{', '.join(VIDEO_MODELS)}. Export it with torch.export instead."
        )
    model = load_pretrained(folder)
    tower = getattr(model, "vision_model", model).to(device)
    if project and config.model_type == "clip":
        return ProjectedImageModel(folder, tower, model.visual_projection.to(device))
    if tower.config.model_type == "siglip2_vision_model":
        return AnyShapeImageModel(folder, tower)
    return ImageModel(folder, tower)


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


class ImageModel(Backbone):
    def __init__(self, folder: Path, model: Any) -> None:
        self._model = model
        # The PIL backend gives the same pixels whether or not torchvision is installed.
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
        settings = json.loads(self._processor.to_json_string())
        self.record = {
            "type": model.config.model_type,
            "weights": fingerprint(model.parameters()),
            "frames": self.frames,
            "preprocessing": {key: settings[key] for key in _PROCESSOR_SETTINGS if key in settings}
            | {"skips": sorted(key for key in _PROCESSOR_STEPS if settings.get(key) is False)},
        }

    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        return self._processor(images[0], return_tensors="pt")["pixel_values"][0]

    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        output = self._model(pixel_values=batch)
        if not spatial and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 3:
            height, width = self._patches(batch, tokens=hidden.shape[1])
            if not spatial and hidden.shape[1] > height * width:
                return hidden[:, 0]
            hidden = tokens_to_map(hidden, height, width)
        return hidden if spatial else hidden.mean((2, 3))

    def _patches(self, batch: Tensor, *, tokens: int) -> tuple[int, int]:
        height, width = batch.shape[2:]
        rows, columns = _pair(getattr(self._model.config, "patch_size", 1))
        if (height // rows) * (width // columns) <= tokens:
            return height // rows, width // columns
        # Models such as Swin merge their patches.
        return math.isqrt(tokens * height // width), math.isqrt(tokens * width // height)


class ProjectedImageModel(ImageModel):
    def __init__(self, folder: Path, model: Any, projection: torch.nn.Module) -> None:
        super().__init__(folder, model)
        self._projection = projection
        self.record[PROJECTION] = fingerprint(projection.parameters())

    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        output = super().__call__(batch, spatial=spatial)
        return output if spatial else self._projection(output)


class AnyShapeImageModel(ImageModel):
    """SigLIP 2's NaFlex models, which keep a picture's shape and take a padded list of patches."""

    def __init__(self, folder: Path, model: Any) -> None:
        super().__init__(folder, model)
        self.record["preprocessing"]["max_num_patches"] = self._processor.max_num_patches

    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        """The patches, with an extra row that begins with the height and width of their grid."""
        inputs = self._processor(images[0], return_tensors="pt")
        rows = torch.nn.functional.pad(inputs["pixel_values"][0], (0, 0, 0, 1))
        rows[-1, :2] = inputs["spatial_shapes"][0]
        return rows

    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        if spatial:
            raise InputError("its map has each picture's own shape, so it takes no --grid.")
        patches, shapes = batch[:, :-1], batch[:, -1, :2].long()
        real = torch.arange(patches.shape[1], device=batch.device) < shapes.prod(1, keepdim=True)
        return self._model(patches, real.int(), shapes).pooler_output


class VideoModel(Backbone):
    def __init__(self, folder: Path, model: Any, segment_length: int) -> None:
        self._model, config = model, model.config
        self._type = config.model_type
        if self._type == "vjepa2":  # It takes any whole number of tubelets.
            self.frames = math.ceil(segment_length / config.tubelet_size) * config.tubelet_size
        else:
            self.frames = config.num_frames
        self._preprocessing = _video_preprocessing(folder, config)
        patch = _pair(config.tubelet_size if self._type == "vivit" else config.patch_size)
        self._height, self._width = (
            side // step for side, step in zip(self._preprocessing.crop, patch, strict=True)
        )
        self.record = {
            "type": self._type,
            "weights": fingerprint(model.parameters()),
            "frames": self.frames,
            "preprocessing": asdict(self._preprocessing),
        }

    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        return self._preprocessing.crop_frames(images)

    def __call__(self, batch: Tensor, *, spatial: bool) -> Tensor:
        options = {"skip_predictor": True} if self._type == "vjepa2" else {}
        tokens = self._model(self._preprocessing.normalise(batch), **options).last_hidden_state
        has_class_token = self._type in ("timesformer", "vivit")
        if not spatial:
            return tokens[:, 0] if has_class_token else tokens.mean(1)
        tokens, places = tokens[:, int(has_class_token) :], self._height * self._width
        if self._type == "timesformer":  # Its tokens go by place, then by time.
            tokens = tokens.unflatten(1, (places, -1)).mean(2)
        else:
            tokens = tokens.unflatten(1, (-1, places)).mean(1)
        return tokens_to_map(tokens, self._height, self._width)


def _video_settings(folder: Path) -> dict[str, Any]:
    for name in ("processor", "video_preprocessor", "preprocessor"):
        path = folder / f"{name}_config.json"
        settings = json.loads(read_text(path)) if path.exists() else {}
        settings = settings.get("video_processor") if name == "processor" else settings
        if settings:
            return settings
    raise InputError("it has no preprocessor_config.json. Save the model's processor beside it.")


def _video_preprocessing(folder: Path, config: Any) -> Preprocessing:
    """What the model's video processor does. That class itself needs torchvision."""
    settings = _video_settings(folder)
    if not (settings.get("do_resize", True) and settings.get("do_rescale", True)):
        raise InputError("its processor must have do_resize and do_rescale on.")
    size = settings["size"]
    size = size.get("shortest_edge") or _pair(size) if isinstance(size, dict) else size
    crop = settings.get("crop_size") or config.image_size
    mean, std = [0.0] * 3, [1.0] * 3
    if settings.get("do_normalize", True):
        mean, std = settings["image_mean"], settings["image_std"]
    # ViViT rescales to the range -1 to 1 before it normalises.
    vivit = config.model_type == "vivit"
    scale = 255 * settings.get("rescale_factor", 2 / 255 if vivit else 1 / 255)
    offset = float(vivit and settings.get("offset", True))
    return Preprocessing(
        resize=size,
        crop=_pair(crop if settings.get("do_center_crop", True) else size),
        mean=tuple(round((value + offset) / scale, 6) for value in mean),
        std=tuple(round(value / scale, 6) for value in std),
        resample=settings.get("resample", Preprocessing.resample),
    )
