"""The `video_translation` task: fairseq's translation, with videos and our own validation BLEU."""

import dataclasses
import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq.data import encoders
from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationConfig

from vmt_fairseq import compat
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.decoding.generator import accelerated
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.models.checkpoint import store_in_checkpoints
from vmt_fairseq.models.language_tags import TAGS_KEY, LanguageTags
from vmt_fairseq.protocols import main_metric_of
from vmt_fairseq.tasks.captioned_translation import CaptionedTranslationTask
from vmt_fairseq.tasks.tagged_translation import TaggedTranslationTask
from vmt_fairseq.tasks.video_mixin import VideoConfig, VideoTaskMixin
from vmt_fairseq.training.best_checkpoint import UNCHOSEN, orient_metric
from vmt_fairseq.training.chance_check import ChanceCheckConfig
from vmt_fairseq.training.data_parallel import unwrapped
from vmt_fairseq.training.engine_choice import CudaGraphsConfig, heed_graphs_option
from vmt_fairseq.training.engine_criterion import EngineCriterion, is_cross_entropy
from vmt_fairseq.training.rule_logs import log_rule, rule_entries
from vmt_fairseq.training.starting_point import check_starting_point
from vmt_fairseq.training.target_text import TargetText, TargetTextConfig
from vmt_fairseq.training.validation import Validation, best_tokens, log_scores

logger = logging.getLogger(__name__)

_SEARCH_OPTIONS = {option.name for option in dataclasses.fields(GenerationConfig)}


def _fairseq_options(search: Search) -> dict[str, Any]:
    return {name: x for name, x in dataclasses.asdict(search).items() if name in _SEARCH_OPTIONS}


@dataclass
class VideoTranslationConfig(
    TranslationConfig, VideoConfig, TargetTextConfig, ChanceCheckConfig, CudaGraphsConfig
):
    eval_bleu_args: Optional[str] = field(
        default="{}",
        metadata={
            "help": f"JSON to change how validation decodes, from {_fairseq_options(Search())}"
        },
    )


@register_task("video_translation", dataclass=VideoTranslationConfig)
class VideoTranslationTask(VideoTaskMixin, TaggedTranslationTask, CaptionedTranslationTask):
    #: How validation decodes, but for --eval-bleu-args.
    default_search = Search()
    #: The training split, and which of its pairs have a target.
    _trainable: tuple[Any, np.ndarray] | None = None
    _engine_criterion: EngineCriterion | None = None

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric=UNCHOSEN)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        # This method, `valid_step` and `reduce_metrics` skip TranslationTask's versions. All that
        # those add is fairseq's --eval-bleu, which our validation replaces.
        return FairseqTask.build_model(self, cfg, from_checkpoint)

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        check_starting_point(self, cfg)
        heed_graphs_option(self.cfg)
        if getattr(cfg, "rdrop_alpha", 0) and cfg.ignore_prefix_size:
            raise InputError("fairseq's R-Drop cannot take --ignore-prefix-size. Leave that out.")
        if self.tags:
            store_in_checkpoints(self, **{TAGS_KEY: self.tags.to_state()})
        criterion = super().build_criterion(cfg, *args, **kwargs)
        # This follows the criterion's creation, because a criterion may choose its own metric for
        # the best checkpoint.
        orient_metric(cfg, default=main_metric_of(self))
        self._prepare_validation()
        return criterion

    def _prepare_validation(self) -> None:
        cfg = self.cfg
        changes = _json("--eval-bleu-args", cfg.eval_bleu_args)
        if unknown := sorted(changes.keys() - _SEARCH_OPTIONS):
            raise InputError(
                f"--eval-bleu-args has no key {unknown[0]!r}. It takes the search options of "
                "fairseq-generate, such as beam, lenpen and max_len_b."
            )
        self._search = Namespace(**_fairseq_options(self.default_search) | changes)
        detok_args = _json("--eval-bleu-detok-args", cfg.eval_bleu_detok_args)
        tokenizer = encoders.build_tokenizer(Namespace(tokenizer=cfg.eval_bleu_detok, **detok_args))
        text = TargetText.of(self, cfg)
        self._validation = Validation.of_search(self, text, self._search, tokenizer)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        # Only a task that has built a criterion trains or validates.
        if hasattr(self, "_validation"):
            self._check_targets(split)

    def video_ids(self, split: str, folder: Path) -> list[str]:
        captions = self._caption_videos if split == compat.train_subset(self) else ()
        if captions and not (counts := PreparedData(folder).counts(split)).has_ids:
            return [""] * counts.pairs + [*captions]
        return [*super().video_ids(split, folder), *captions]

    def _check_targets(self, split: str) -> None:
        dataset, tags = self.datasets[split], self.tags or LanguageTags()
        sizes = getattr(dataset, "dataset", dataset).tgt_sizes
        marks = len(tags.before_target) + len(tags.after_target)
        if sizes is None or not (has_target := sizes > marks).any():
            raise InputError(
                f"split {split!r} of {self.cfg.data} has no {self.cfg.target_lang} text to learn "
                "from or to score against. Give each pair its translation."
            )
        if split != compat.train_subset(self):
            return
        if self._untranslated:
            self.datasets[split] = self._mix_untranslated(dataset, self._untranslated, has_target)
        else:
            self._trainable = dataset, has_target
            if lines := (np.flatnonzero(~has_target) + 1).tolist():
                logger.warning(
                    f"leaving out {len(lines):,} of {len(sizes):,} training pairs, whose target "
                    f"is blank: lines {name_some(lines)}"
                )

    def filter_indices_by_size(self, indices: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if self._trainable and dataset is self._trainable[0]:
            indices = indices[self._trainable[1][indices]]
        return super().filter_indices_by_size(indices, dataset, *args, **kwargs)

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        heed_graphs_option(self.cfg)
        generator = super().build_generator(models, args, **options)
        if getattr(args, "retain_dropout", False):
            return generator
        return accelerated(generator, models, nbest=getattr(args, "nbest", 1))

    def _on_engine(self, criterion: Any) -> Any:
        if not is_cross_entropy(criterion):
            return criterion
        if self._engine_criterion is None or self._engine_criterion.criterion is not criterion:
            left = self.cfg.left_pad_target
            self._engine_criterion = EngineCriterion(criterion, left_pad_target=left)
        return self._engine_criterion

    def train_step(
        self, sample: dict[str, Any], model: Any, criterion: Any, *args: Any, **kwargs: Any
    ) -> Any:
        criterion = self._on_engine(criterion)
        loss, sample_size, log = super().train_step(sample, model, criterion, *args, **kwargs)
        return loss, sample_size, log | rule_entries(model)

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        criterion = self._on_engine(criterion)
        loss, sample_size, log = FairseqTask.valid_step(self, sample, model, criterion)
        models = [unwrapped(model)]
        hypotheses = self.inference_step(self.build_generator(models, self._search), models, sample)
        log |= self._scores(best_tokens(hypotheses), sample)
        return loss, sample_size, log | rule_entries(model)

    def _scores(self, outputs: list[list[int]], sample: dict[str, Any]) -> dict[str, float]:
        return self._validation.entries(outputs, sample["target"].tolist())

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        log_scores("task", logging_outputs)
        log_rule(logging_outputs)


def _json(option: str, text: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError) as error:
        raise InputError(f"{option} takes a JSON object, not {text!r}.") from error
