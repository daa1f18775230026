"""Wrappers that make fairseq's own BLEU score detokenised text, with a suitable tokenizer."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any
from weakref import WeakValueDictionary

import sacrebleu

from vmt_fairseq import compat
from vmt_fairseq.protocols import OurTranslationTask
from vmt_fairseq.training.target_text import (
    TEXT_OF_CRITERION,
    TargetText,
    TargetTextConfig,
    prepared_data,
)
from vmt_fairseq.training.validation import Validation, best_tokens

#: The task for the `id` of each target dictionary. fairseq builds a scorer from the dictionary
#: alone, and ours needs the task.
_TASKS: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _known_text(task: Any) -> TargetText | None:
    """How the task's tokens become text, if our task, criterion or data says so."""
    if text := TEXT_OF_CRITERION.get(task):
        return text
    settings = compat.task_settings(task)
    if isinstance(task, OurTranslationTask):
        return TargetText.of(task, settings)
    return TargetText.of(task, TargetTextConfig()) if prepared_data(task) else None


def validate_on_detokenized_text(
    original: Any, task: Any, generator: Any, sample: Any, model: Any
) -> Any:
    if not hasattr(task, "our_validation"):
        text, search = _known_text(task), Namespace(**json.loads(task.cfg.eval_bleu_args))
        task.our_validation = text and Validation.of_search(task, text, search, task.tokenizer)
    if (validation := task.our_validation) is None:
        return original(task, generator, sample, model)
    hypotheses = best_tokens(task.inference_step(generator, [model], sample))
    outputs, references = validation.texts(hypotheses, sample["target"].tolist())
    scorer = sacrebleu.BLEU(tokenize=validation.text.bleu_tokenizer, force=True)
    return scorer.corpus_score(outputs, [references])


def unset_default_scoring(parse: Any, parser: ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    """Make None the default of --scoring, so that an explicit `--scoring bleu` is recognised.

    Only the commands that generate have a default for `beam`.
    """
    if parser.get_default("beam") is not None:
        parser.set_defaults(scoring=None)
    return parse(parser, *args, **kwargs)


def remember_task(set_up: Any, *args: Any, **kwargs: Any) -> Any:
    task = set_up(*args, **kwargs)
    if (dictionary := compat.dictionaries(task)[1]) is not None:
        _TASKS[id(dictionary)] = task
    return task


def choose_scorer(build: Any, choice: Any, dictionary: Any) -> Any:
    task = _TASKS.get(id(dictionary))
    if choice is None and task is not None and (text := _known_text(task)):
        return GenerationScorer(task, text)
    return build(choice or "bleu", dictionary)


class GenerationScorer:
    """The BLEU of `vmt score`, for what a task generates from now on.

    It takes the hypotheses from the task's `inference_step`, because the strings that fairseq gives
    a scorer have no ids and depend on --post-process.
    """

    def __init__(self, task: Any, text: TargetText) -> None:
        self._task, self._text, self._step = task, text, task.inference_step
        self._outputs: dict[int, str] = {}
        self._decoded_references: dict[int, str] = {}
        task.inference_step = self._watch

    def _watch(self, generator: Any, models: Any, sample: Any, *args: Any, **kwargs: Any) -> Any:
        hypotheses = self._step(generator, models, sample, *args, **kwargs)
        if sample.get("target") is not None:
            rows = sample["id"].tolist()
            outputs = map(self._text.output, best_tokens(hypotheses))
            references = map(self._text.reference, sample["target"].tolist())
            self._outputs.update(zip(rows, outputs, strict=True))
            self._decoded_references.update(zip(rows, references, strict=True))
        return hypotheses

    def add_string(self, reference: str, output: str) -> None:
        """fairseq calls this for each sentence, which `_watch` has seen already."""

    def _references(self) -> list[list[str]]:
        """Read from text files if there are any, since binary data has lost unknown characters."""
        data, lang = self._text.data, self._text.lang
        [split] = self._task.datasets
        if data is None or split not in data.manifest.splits or lang not in data.langs:
            return [list(self._decoded_references.values())]
        is_target = lang == data.manifest.target_lang
        whole = data.references(split) if is_target else [data.text(split, lang)]
        # sacreBLEU would take a blank for the shortest reference, so the first stands in for it.
        return [[lines[row] or whole[0][row] for row in self._outputs] for lines in whole]

    def _bleu(self) -> tuple[Any, Any]:
        scorer = sacrebleu.BLEU(tokenize=self._text.bleu_tokenizer, force=True)
        return scorer.corpus_score(list(self._outputs.values()), self._references()), scorer

    def score(self) -> float:
        return self._bleu()[0].score

    def result_string(self) -> str:
        """In the form of fairseq's own line, which scripts read, and then the signature."""
        bleu, scorer = self._bleu()
        return (
            f"BLEU4 = {bleu.score:.2f}, {bleu.prec_str} (BP={bleu.bp:.3f}, ratio={bleu.ratio:.3f}, "
            f"syslen={bleu.sys_len}, reflen={bleu.ref_len}) {scorer.get_signature()}"
        )
