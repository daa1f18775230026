"""fairseq's translation task, which can also train on captions that have no translation."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from fairseq.tasks.translation import TranslationTask

from vmt_fairseq import compat
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.untranslated import UntranslatedMix, with_blank_targets
from vmt_fairseq.data.video_dataset import VideoDataset
from vmt_fairseq.errors import InputError
from vmt_fairseq.tasks.data_folders import folder_of
from vmt_fairseq.training.loaders import LastingWorkersMixin

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _UntranslatedSettings:
    share: float
    need_video: bool
    seed: int


class CaptionedTranslationTask(LastingWorkersMixin, TranslationTask):
    _untranslated: _UntranslatedSettings | None = None
    #: The video id of each untranslated caption. In the dataset, these follow the training pairs.
    _caption_videos: tuple[str, ...] = ()

    def train_on_untranslated(self, share: float, *, need_video: bool, seed: int) -> None:
        """Also train on untranslated sentences. A criterion calls this before the data loads."""
        self._untranslated = _UntranslatedSettings(share, need_video, seed)

    def load_dataset(self, split: str, epoch: int = 1, **options: Any) -> None:
        super().load_dataset(split, epoch=epoch, **options)
        if self._untranslated is None or split != compat.train_subset(self):
            return
        data, lang = PreparedData.find(folder_of(self, split, epoch)), self.cfg.source_lang
        rows = data.captions(split, lang) if data and split in data.manifest.splits else []
        rows = [(video, text) for video, text in rows if text.strip()]
        self._caption_videos = tuple(video for video, _ in rows)
        if data and rows and self.datasets[split].tgt is not None:
            sources = Vocabulary.load(data.folder, lang).encode_all([text for _, text in rows])
            self.datasets[split] = with_blank_targets(self.datasets[split], sources)

    def _mix_untranslated(
        self, dataset: Any, settings: _UntranslatedSettings, has_target: np.ndarray
    ) -> UntranslatedMix:
        """The training split, in which pairs with a blank target count as untranslated too."""
        has_videos = isinstance(dataset, VideoDataset)
        rows = np.sort(dataset.ordered_indices())
        translated, untranslated = rows[has_target[rows]], rows[~has_target[rows]]
        if has_videos and settings.need_video:
            untranslated = untranslated[dataset.found[untranslated]]
        if not len(untranslated):
            with_features = " but have features" if settings.need_video else ""
            raise InputError(
                f"--untranslated-share needs {self.cfg.source_lang} captions that have no "
                f"translation{with_features}, and {self.cfg.data} "
                f"has none. Give `vmt prepare` some with --captions {self.cfg.source_lang}=FILE."
            )
        if settings.share < 1 and not len(translated):
            raise InputError(
                "no training pair has features, so --missing-videos drop leaves none. Pass keep."
            )
        mix = UntranslatedMix(
            dataset,
            translated=translated,
            untranslated=untranslated,
            source_sizes=(dataset.dataset if has_videos else dataset).src_sizes,
            share=settings.share,
            seed=settings.seed,
        )
        logger.info(
            f"an epoch has {len(translated) if settings.share < 1 else 0:,} pairs, and draws "
            f"{mix.untranslated_per_epoch:,} from {len(untranslated):,} untranslated sentences"
        )
        return mix
