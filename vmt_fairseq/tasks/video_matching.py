"""The `video_matching` task: learn which caption belongs to which video."""

import os
from argparse import ArgumentParser
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Optional, get_args

import torch
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import MISSING_VIDEO_POLICIES, FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.captions import CaptionSet, read_captions
from vmt_fairseq.matching.dataset import MatchingDataset
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.matching.retrieval import caption_recall
from vmt_fairseq.matching.trained import TrainedEncoder
from vmt_fairseq.matching.vocabulary import MatcherVocabulary
from vmt_fairseq.models.checkpoint import our_state, store_in_checkpoints
from vmt_fairseq.tasks.video_mixin import VideoConfig
from vmt_fairseq.training.best_checkpoint import orient_metric
from vmt_fairseq.training.loaders import LastingWorkersMixin
from vmt_fairseq.training.means import mean_entries
from vmt_fairseq.training.options import check_choice
from vmt_fairseq.training.starting_point import check_starting_point


@dataclass
class VideoMatchingConfig(VideoConfig):
    data: Optional[str] = field(default=None, metadata={"help": "a folder made by vmt prepare"})
    langs: Optional[str] = field(
        default=None,
        metadata={
            "help": "languages of the captions, such as de or en,de (default: the target). "
            "One that has fewer captions repeats them"
        },
    )
    captions: str = field(
        default="all",
        metadata={"help": "train on all captions, or only on the parallel ones as the paper does"},
    )
    caption_share: str = field(
        default="",
        metadata={
            "help": "train on a part of a language's captions, such as de=0.1: "
            "drawn at random, and the same for every seed"
        },
    )
    corrupted_captions: bool = field(
        default=False,
        metadata={
            "help": "also learn to prefer each caption to a copy with words repeated, added, "
            "dropped or swapped, so that a translator cannot game the matcher by repeating words"
        },
    )
    train_subset: str = II("dataset.train_subset")


@register_task("video_matching", dataclass=VideoMatchingConfig)
class VideoMatchingTask(LastingWorkersMixin, FairseqTask):
    source_dictionary = target_dictionary = None

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric="rsum", num_workers=_loader_workers())

    def __init__(self, cfg: VideoMatchingConfig, **_: Any) -> None:
        super().__init__(cfg)
        check_choice("--captions", cfg.captions, get_args(CaptionSet))
        check_choice("--missing-videos", cfg.missing_videos, MISSING_VIDEO_POLICIES)
        if not cfg.data or not cfg.video_features:
            raise InputError("video_matching needs a data folder and --video-features F.h5.")
        self.data = PreparedData(cfg.data)
        self.video_features = FeatureStore(cfg.video_features)
        langs = sorted({*(cfg.langs or self.data.manifest.target_lang).replace(",", " ").split()})
        self.vocabulary = MatcherVocabulary(
            {lang: self.data.sentencepiece_model(lang) for lang in langs},
            tokenized=self.data.manifest.tokenized,
            forms=self.data.manifest.forms,
        )
        self._shares = _shares(cfg.caption_share, langs)
        self._recalls: dict[str, dict[str, float]] = {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_matcher(our_state(state_dict), "the checkpoint")
        super().load_state_dict(state_dict)

    def _check_matcher(self, stored: dict[str, Any], name: str) -> None:
        if stored.get("vocabulary") != self.vocabulary.to_state():
            raise InputError(
                f"{name} is not a matcher with the languages and subword models of {self.cfg.data}."
            )
        FeatureKind.from_state(stored["features"]).check(self.video_features, name=name)

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if cfg._name == "cross_entropy":
            raise InputError("video_matching needs --criterion contrastive_ranking.")
        check_starting_point(self, cfg, also=self._check_matcher)
        orient_metric(cfg, default="rsum")
        store_in_checkpoints(
            self,
            vocabulary=self.vocabulary.to_state(),
            features=FeatureKind.of(self.video_features).to_state(),
        )
        return super().build_criterion(cfg, *args, **kwargs)

    def load_dataset(self, split: str, **_: Any) -> None:
        # Validation uses only the parallel captions, because the reward will ask whether a
        # translation matches its video.
        training = split == self.cfg.train_subset
        which: CaptionSet = self.cfg.captions if training else "parallel"
        store, policy = self.video_features, self.cfg.missing_videos
        captions = [
            read_captions(self.data, split, lang, store, which=which, policy=policy)
            for lang in self.vocabulary.langs
        ]
        if training:
            shares = self._shares
            captions = [
                part.share(shares[part.lang]) if part.lang in shares else part for part in captions
            ]
        corrupt = training and self.cfg.corrupted_captions
        self.datasets[split] = MatchingDataset(
            split, captions, self.vocabulary, store, corrupt=corrupt
        )

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self._recalls.clear()

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        # Recall is over the whole split, so it is computed once and each batch reports it.
        split = sample["split"]
        if split not in self._recalls:
            self._recalls[split] = self._recall(split, model)
        for name, value in self._recalls[split].items():
            log.update(mean_entries(name, value * sample_size, sample_size))
        return loss, sample_size, log

    def _recall(self, split: str, model: Any) -> dict[str, float]:
        """Each recall's mean over the languages, their sum `rsum`, and each language's sum."""
        store = self.video_features
        encoder = TrainedEncoder(model, self.vocabulary, FeatureKind.of(store), name="in training")
        matcher = Matcher(encoder)
        results = [caption_recall(matcher, each, store) for each in self.dataset(split).captions]
        by_language = [
            {
                f"{direction}_{cutoff}": value
                for direction, way in (("t2v", result.text_to_video), ("v2t", result.video_to_text))
                for cutoff, value in asdict(way).items()
            }
            for result in results
        ]
        means = {name: fmean(each[name] for each in by_language) for name in by_language[0]}
        sums = {f"{result.lang}_rsum": result.rsum for result in results if len(results) > 1}
        return {**means, **sums, "rsum": sum(means.values())}


def _loader_workers() -> int:
    """How many processes load data. A batch takes tens of milliseconds, so a GPU needs several."""
    gpus = torch.cuda.device_count()
    return min(max((os.cpu_count() or 1) // (2 * gpus), 1), 4) if gpus else 1


def _shares(text: str, langs: list[str]) -> dict[str, float]:
    shares = {}
    for item in text.replace(",", " ").split():
        lang, _, number = item.partition("=")
        with suppress(ValueError):
            if lang in langs and lang not in shares and 0 < float(number) <= 1:
                shares[lang] = float(number)
                continue
        raise InputError(
            f"--caption-share takes LANG=SHARE, once for any of {', '.join(langs)}, with a share "
            f"above 0 and up to 1. It cannot take {item!r}."
        )
    return shares
