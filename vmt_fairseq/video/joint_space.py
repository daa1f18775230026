"""Whether a feature file holds the vectors that an image-text model compares with sentences."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from vmt_fairseq.data.features.store import ExtractionRecord
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.fingerprint import fingerprint
from vmt_fairseq.video.model_folder import read_config, stored_weights
from vmt_fairseq.video.settings import PROJECTION

#: By `model_type`. SigLIP 2 models of a fixed resolution have the type `siglip`.
JOINT_MODELS = ("clip", "siglip", "siglip2")


def check_joint_vectors(
    extraction: ExtractionRecord | None, folder: Path, *, features: str, model: str
) -> None:
    """Refuse features that are not in the image-text space of the model in `folder`.

    Imported features have no record of their extraction, and are accepted. `features` and `model`
    are names for the message.
    """
    if extraction is not None and (problem := _problem(extraction, folder)):
        raise InputError(
            f"{features} cannot be compared with the sentence vectors of {model}: {problem}. "
            f"Make a new file with `vmt features extract --backbone {model}`."
        )


def _problem(extraction: ExtractionRecord, folder: Path) -> str | None:
    backbones = extraction.get("backbones", [])
    if len(backbones) != 1:
        return f"it joins the features of {len(backbones)} backbones"
    (backbone,) = backbones
    if backbone.get("weights") != fingerprint(_stored_weights(folder, "vision_model.")):
        return "it was extracted with another model"
    if extraction.get("grid") is not None:
        return "it holds the regions of --grid"
    if read_config(folder).get("model_type") == "clip":
        if PROJECTION not in backbone:
            return "it holds the vectors from before CLIP's projection"
        if backbone[PROJECTION] != fingerprint(_stored_weights(folder, "visual_projection.")):
            return "it was extracted with another projection"
    return None


def _stored_weights(folder: Path, prefix: str) -> Iterator[Tensor]:
    """Read from the files, as a loaded model may have been cast to fewer bits."""
    weights = stored_weights(str(folder), prefix)
    # Older files also store the positions 0, 1, 2 and so on, which are not weights.
    return (weight for name, weight in weights if not name.endswith("position_ids"))
