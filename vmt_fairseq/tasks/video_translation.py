"""The `video_translation` task: fairseq's translation, with videos and a sound BLEU."""

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.data import encoders
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from vmt_fairseq.errors import InputError
from vmt_fairseq.tasks.video_mixin import VideoConfig, VideoTaskMixin
from vmt_fairseq.training.best_checkpoint import orient_metric
from vmt_fairseq.training.gate import gate_entries, log_gate
from vmt_fairseq.training.starting_point import check_starting_point
from vmt_fairseq.training.target_text import TargetText, TargetTextConfig
from vmt_fairseq.training.validation_bleu import bleu_statistics, log_bleu

logger = logging.getLogger(__name__)

# The cap keeps an untrained model, which never ends a sentence, quick to validate.
_VALIDATION_SEARCH = {"beam": 5, "lenpen": 0.7, "max_len_a": 3, "max_len_b": 20}


@dataclass
class VideoTranslationConfig(TranslationConfig, VideoConfig, TargetTextConfig):
    eval_bleu_args: Optional[str] = field(
        default="{}",
        metadata={"help": f"JSON to change how validation decodes, from {_VALIDATION_SEARCH}"},
    )


@register_task("video_translation", dataclass=VideoTranslationConfig)
class VideoTranslationTask(VideoTaskMixin, TranslationTask):
    #: Tells a criterion that validation has its `bleu` already.
    logs_bleu = True

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric="bleu")

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        check_starting_point(self, cfg)
        orient_metric(cfg, default="bleu")
        self._prepare_validation()
        return super().build_criterion(cfg, *args, **kwargs)

    def _prepare_validation(self) -> None:
        cfg = self.cfg
        self._text = TargetText.of(self, cfg)
        self._search = Namespace(
            **_VALIDATION_SEARCH | _json("--eval-bleu-args", cfg.eval_bleu_args)
        )
        detok_args = _json("--eval-bleu-detok-args", cfg.eval_bleu_detok_args)
        self._detok = encoders.build_tokenizer(
            Namespace(tokenizer=cfg.eval_bleu_detok, **detok_args)
        )
        logger.info(f"validation BLEU: {self._text}")

    def train_step(self, sample: dict[str, Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        loss, sample_size, log = super().train_step(sample, model, *args, **kwargs)
        return loss, sample_size, log | gate_entries(model)

    # These two skip TranslationTask, whose --eval-bleu cannot tokenise Chinese.
    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        loss, sample_size, log = FairseqTask.valid_step(self, sample, model, criterion)
        found = self.inference_step(self.build_generator([model], self._search), [model], sample)
        outputs = [self._text.output(best["tokens"].tolist()) for best, *_ in found]
        references = [self._text.reference(tokens) for tokens in sample["target"].tolist()]
        outputs, references = ([*map(self._detok.decode, each)] for each in (outputs, references))
        if self.cfg.eval_bleu_print_samples:
            logger.info(f"example hypothesis: {outputs[0]}")
            logger.info(f"example reference: {references[0]}")
        log.update(bleu_statistics("beam_bleu", outputs, references, self._text.bleu_tokenizer))
        return loss, sample_size, log | gate_entries(model)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        log_bleu("beam_bleu", logging_outputs, shown="bleu")
        log_gate(logging_outputs)


def _json(option: str, text: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError) as error:
        raise InputError(f"{option} takes a JSON object, not {text!r}.") from error
