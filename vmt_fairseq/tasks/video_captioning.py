"""The `video_captioning` task: translation from a blank source, by a model that reads the video."""

from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from vmt_fairseq import compat
from vmt_fairseq.data.caption_data import VIDEO, CaptionData
from vmt_fairseq.decoding.search import CAPTION_SEARCH
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import as_references
from vmt_fairseq.protocols import SamplingCriterion
from vmt_fairseq.tasks.video_translation import VideoTranslationConfig, VideoTranslationTask
from vmt_fairseq.training.validation import Validation


class _BlankSourceDataset(LanguagePairDataset):
    def __init__(self, split: str, targets: list[list[int]], dictionary: Dictionary) -> None:
        blanks = [torch.tensor([dictionary.eos()])] * len(targets)
        tokens, sizes = [*map(torch.tensor, targets)], [*map(len, targets)]
        # A test set may have no captions at all.
        target_side = (tokens, sizes) if max(sizes, default=0) > 1 else (None, None)
        super().__init__(blanks, [1] * len(blanks), dictionary, *target_side, dictionary)
        self._split = split

    def collater(self, samples: list[Any], **options: Any) -> dict[str, Any]:
        batch = super().collater(samples, **options)
        return batch and batch | {"split": self._split}


class _BlankSourceTask(TranslationTask):
    """Takes the place of fairseq's reading of binarised pairs."""

    #: Cross-entropy trains on an example for each caption. All else has one for each video.
    _trains_on_each_caption = False

    def __init__(self, cfg: Any, data: CaptionData) -> None:
        dictionary = data.vocabulary(data.lang).dictionary
        super().__init__(cfg, dictionary, dictionary)
        self.caption_data = data

    @classmethod
    def setup_task(cls, cfg: Any, **_: Any) -> Any:
        if cfg.source_lang not in (None, VIDEO):
            raise InputError("a captioner has no source. Name its language with --target-lang.")
        if not cfg.video_features:
            raise InputError("video_captioning needs --video-features F.h5.")
        data, run = CaptionData(cfg.data, cfg.target_lang), compat.whole_config(cfg)
        # Checkpoints save the run's settings, of which the task has only a copy.
        for settings in [cfg] if run is None else [cfg, run.task]:
            settings.source_lang, settings.target_lang = data.langs
        return cls(cfg, data)

    def _examples(self, split: str) -> list[tuple[str, str]]:
        """Each one's video and target. A video's one target is the first of its references."""
        data = self.caption_data
        if self._trains_on_each_caption and split == compat.train_subset(self):
            return [(video, text) for video, own in data.by_video(split).items() for text in own]
        return [(video, "".join(own[:1])) for video, own in data.by_video(split).items()]

    def load_dataset(self, split: str, **_: Any) -> None:
        vocabulary = self.caption_data.vocabulary(self.caption_data.lang)
        targets = vocabulary.encode_all([text for _, text in self._examples(split)])
        self.datasets[split] = _BlankSourceDataset(split, targets, self.tgt_dict)


@register_task("video_captioning", dataclass=VideoTranslationConfig)
class VideoCaptioningTask(VideoTranslationTask, _BlankSourceTask):
    default_search = CAPTION_SEARCH

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if not self._model_reads_video:
            raise InputError("this model would never see the video. Use --arch video_captioner.")
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        criterion = super().build_criterion(cfg, *args, **kwargs)
        self._trains_on_each_caption = not isinstance(criterion, SamplingCriterion)
        return criterion

    def train_on_untranslated(self, share: float, *, need_video: bool, seed: int) -> None:
        raise InputError("--untranslated-share needs --task video_translation.")

    def video_ids(self, split: str, folder: Path) -> list[str]:
        return [video for video, _ in self._examples(split)]

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        dataset = self.datasets[split]
        # Without its video an example is of no use, even under --missing-videos keep.
        dataset.drop_missing = True
        # Training and validation cannot use a video without captions either.
        if hasattr(self, "_validation"):
            dataset.found &= dataset.dataset.tgt_sizes > 1

    @cached_property
    def _validations(self) -> dict[str, tuple[Validation, list[list[str]]]]:
        """For each split: what scores it, and the references of each example."""
        return {}

    def _scores(self, outputs: list[list[int]], sample: dict[str, Any]) -> dict[str, float]:
        if (split := sample["split"]) not in self._validations:
            captions = self.caption_data.by_video(split)
            dataset = self.datasets[split]
            scored = dict.fromkeys(compress(dataset.ids, dataset.found))
            corpus = as_references(captions[video] for video in scored)
            rows = [captions[video] for video in dataset.ids]
            self._validations[split] = self._validation.on_corpus(corpus), rows
        validation, rows = self._validations[split]
        references = as_references(rows[index] for index in sample["id"].tolist())
        return validation.entries(outputs, sample["target"].tolist(), references)
