"""What tasks, criterions and models may ask of each other, beyond fairseq's own interfaces.

fairseq builds each from its own options, and any of them may be a stock one or a user's. So a part
that needs more of another tests for one of these protocols, with `isinstance`.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

#: Gives more entries for a batch, from the epoch and the batch. It runs in the loader's workers.
ExtraEntries = Callable[[int, dict[str, Any]], dict[str, Any]]


@runtime_checkable
class TaskWithFeatures(Protocol):
    @property
    def video_features(self) -> Any:
        """The `FeatureStore` of --video-features, or None."""


@runtime_checkable
class VideoTask(TaskWithFeatures, Protocol):
    """A task with `VideoTaskMixin`. Its methods are for the time before its splits load."""

    def pass_videos_to_model(self, dim: int) -> None:
        """Put `video` among the model's inputs. The features must have width `dim`."""

    def pool_videos_in_loader(self, extra: ExtraEntries | None) -> None:
        """Make each video one segment, and add the `extra` entries to training batches."""


@runtime_checkable
class OurTranslationTask(Protocol):
    """`video_translation`. It logs validation BLEU itself, so a criterion need not."""

    #: A multilingual model's `LanguageTags`, or None.
    tags: Any

    def train_on_untranslated(self, share: float, *, need_video: bool, seed: int) -> None:
        """Mix captions that have no translation into training. Call it before the splits load."""


@runtime_checkable
class CaptioningTask(OurTranslationTask, Protocol):
    """`video_captioning`, which is `video_translation` from a blank source."""

    #: Its `CaptionData`.
    caption_data: Any


@runtime_checkable
class SamplingCriterion(Protocol):
    """`multimodal_scst`. The trainer also marks its batches; see `patches.update_marks`."""

    def begin_validation(self, split: str) -> None:
        """Called before the batches of each validation split."""

    def end_update(self, update: int, log: dict[str, Any]) -> None:
        """Called on every worker after each update, with the figures of all workers together."""


@runtime_checkable
class GroundingCriterion(Protocol):
    """`imagination`, the one criterion that trains that model's prediction of the video."""

    def grounding_loss(self, imagined: Any, video: Any) -> Any:
        """The summed loss of the sentences that have a video, and their number."""


def video_features_of(task: Any) -> Any:
    return task.video_features if isinstance(task, TaskWithFeatures) else None


def main_metric_of(task: Any) -> str:
    """The metric that chooses a task's best checkpoint by default."""
    return "cider" if isinstance(task, CaptioningTask) else "bleu"


def language_tags_of(task: Any) -> Any:
    return task.tags if isinstance(task, OurTranslationTask) else None
