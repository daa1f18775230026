"""The `multimodal_scst` criterion: self-critical fine-tuning under any fairseq task."""

import logging
from collections import defaultdict
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from vmt_fairseq import compat
from vmt_fairseq.criterions.scst_batch import BatchReader, Sentences
from vmt_fairseq.criterions.scst_options import (
    ScstConfig,
    check_options,
    check_run,
    prefix_size,
    reward_weights,
)
from vmt_fairseq.decoding.fast_path import obstacle
from vmt_fairseq.decoding.policy import GeneralPolicy, Policy, turn_on_dropout, without_dropout
from vmt_fairseq.decoding.transformer_policy import TransformerPolicy
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.language_tags import LanguageTags
from vmt_fairseq.rl import advantages
from vmt_fairseq.rl.added_words import AddedWords
from vmt_fairseq.rl.loss import Candidate, weighted_nll
from vmt_fairseq.rl.randomness import SentenceStreams
from vmt_fairseq.rl.rewards import Candidates, RewardContext, RewardMix
from vmt_fairseq.rl.rollout import Plan, roll_out
from vmt_fairseq.rl.runaway import RunawayWatch, Shape
from vmt_fairseq.training.data_parallel import as_forward, unwrapped
from vmt_fairseq.training.means import MeansCriterion, mean_entries
from vmt_fairseq.training.starting_point import check_starting_point, checkpoint_to_load
from vmt_fairseq.training.target_text import TargetText, prepared_data, source_text
from vmt_fairseq.training.validation import Validation, log_scores

logger = logging.getLogger(__name__)

#: A candidate's weighted reward, and each reward's own value.
Scores = dict[Candidate, tuple[float, dict[str, float | None]]]


@register_criterion("multimodal_scst", dataclass=ScstConfig)
class MultimodalScstCriterion(MeansCriterion):
    def __init__(self, cfg: ScstConfig, task: Any) -> None:
        super().__init__(task)
        check_options(cfg)
        run = compat.whole_config(cfg)
        if run is not None:
            check_run(run, cfg)
            if checkpoint_to_load(run.checkpoint) is None:
                logger.warning("starting from random weights: pass --finetune-from-model")
        self.cfg, self.dictionary = cfg, compat.dictionaries(task)[1]
        if self.dictionary is None:
            raise InputError("multimodal_scst needs one target dictionary for all languages.")
        check_starting_point(task, cfg)

        self.text = text = TargetText.of(task, cfg)
        self._validation = Validation.of_criterion(task, cfg, text)
        context = RewardContext(
            task,
            cfg,
            text.bleu_tokenizer,
            text.lang,
            text.tokenized,
            text.reference,
            prepared_data(task),
        )
        self.rewards = RewardMix(reward_weights(cfg), context)
        seed = run.common.seed if run is not None else 0
        self._streams = SentenceStreams(seed)
        if cfg.untranslated_share:
            self._ask_for_untranslated(task, seed)
        self._watch, self._source_watch = RunawayWatch("references"), RunawayWatch("sources")
        self._added_words = AddedWords(text.bleu_tokenizer)
        given = prefix_size(cfg, compat.task_settings(task))
        if given is None and isinstance(tags := getattr(task, "tags", None), LanguageTags):
            given = len(tags.before_target)
        self._read = BatchReader(self.dictionary, text.reference, source_text(task), given)
        self._policy_class: Any = None
        logger.info(f"reward: {self.rewards}; {text}")

    def _ask_for_untranslated(self, task: Any, seed: int) -> None:
        if not hasattr(task, "train_on_untranslated"):
            raise InputError("--untranslated-share needs --task video_translation.")
        if not (names := self.rewards.reference_free):
            raise InputError(
                "--untranslated-share needs a reward that takes no reference, such as the visual "
                f"one, but the reward is {self.rewards}."
            )
        share = self.cfg.untranslated_share
        task.train_on_untranslated(share, need_video=names == ["matcher"], seed=seed)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        inner = unwrapped(model)
        if self._policy_class is None:
            self._policy_class = self._choose_policy(inner)
        step = self._train if torch.is_grad_enabled() else self._validate
        with without_dropout(inner):
            loss, log = as_forward(model, lambda: step(inner, sample), sample["target"])
        size = len(sample["target"])
        log |= {"ntokens": sample["ntokens"], "nsentences": size, "sample_size": size}
        return loss, size, log | mean_entries("loss", loss.detach(), size)

    def _choose_policy(self, model: Any) -> Any:
        name = type(model).__name__
        if not (hasattr(model, "encoder") and hasattr(model, "decoder")):
            raise InputError(f"multimodal_scst needs an encoder and a decoder; {name} lacks one.")
        if reason := obstacle(model):
            logger.info(f"decoding {name} on the general path, because {reason}")
            return GeneralPolicy
        logger.info(f"decoding {name} on the fast path")
        return TransformerPolicy

    def _train(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        cfg, pad, count = self.cfg, self.padding_idx, self.cfg.scst_samples
        batch = self._read(sample)
        turn_on_dropout(model.encoder, cfg.scst_dropout)
        policy = self._policy_class(model, sample["net_input"], pad=pad)
        greedy, sampled = _decode(policy, self._plan(model, batch, samples=count))
        scores = self._score(greedy + sampled, batch, sample)

        rewards = torch.tensor([scores[each][0] for each in sampled]).view(-1, count)
        if greedy:
            baseline = torch.tensor([scores[each][0] for each in greedy])
            advantage = advantages.against_greedy(rewards, baseline)
        else:
            advantage = advantages.leave_one_out(rewards)
        # A sample that was drawn twice needs one pass.
        weights: dict[Candidate, float] = defaultdict(float)
        for candidate, value in zip(sampled, advantage.flatten().tolist(), strict=True):
            weights[candidate] += value / count
        prompt = batch.prompt
        turn_on_dropout(model.decoder, cfg.scst_dropout)
        loss = weighted_nll(policy, weights, prompt, temperature=cfg.scst_temperature, pad=pad)

        log: dict[str, Any] = _describe("", sampled, scores, batch)
        log |= _describe("greedy_", greedy, scores, batch) if greedy else {}
        translated = [row for row, text in enumerate(batch.reference_texts) if text]
        if cfg.xe_weight:
            # A batch without pairs makes this pass too, since all workers must log the same keys.
            each_once = {
                (row, tokens): float(bool(batch.reference_texts[row]))
                for row, tokens in enumerate(batch.references)
            }
            nll = weighted_nll(policy, each_once, prompt, temperature=1.0, pad=pad)
            loss = loss + cfg.xe_weight * nll
            log |= mean_entries("xe", nll.detach(), len(translated))
        outputs = greedy or sampled[::count]
        self._watch.observe(
            (outputs[row][1] for row in translated), (batch.references[row] for row in translated)
        )
        untranslated = [row for row, text in enumerate(batch.reference_texts) if not text]
        self._source_watch.observe(
            (outputs[row][1] for row in untranslated), (batch.sources[row] for row in untranslated)
        )
        log |= self._count_added("greedy_" * bool(greedy), outputs, batch, tally=True)
        if cfg.untranslated_share:
            log |= mean_entries("untranslated", len(untranslated), len(outputs))
        return loss, log

    def _count_added(
        self, prefix: str, outputs: list[Candidate], batch: Sentences, *, tally: bool
    ) -> dict[str, Any]:
        translated = [(row, tokens) for row, tokens in outputs if batch.reference_texts[row]]
        added = self._added_words.count(
            (self.text.output(tokens) for _, tokens in translated),
            (batch.reference_texts[row] for row, _ in translated),
            tally=tally,
        )
        return mean_entries(f"{prefix}added_words", added, len(translated))

    def _validate(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        """Greedy decoding only. The loss is minus its reward, which does say something."""
        batch = self._read(sample)
        policy = self._policy_class(model, sample["net_input"], pad=self.padding_idx)
        greedy, _ = _decode(policy, self._plan(model, batch, samples=0))
        scores = self._score(greedy, batch, sample)
        log = _describe("greedy_", greedy, scores, batch)
        log |= self._count_added("greedy_", greedy, batch, tally=False)
        log |= self._validation.entries((tokens for _, tokens in greedy), batch.references)
        return torch.tensor(-sum(scores[each][0] for each in greedy)), log

    def _plan(self, model: Any, batch: Sentences, samples: int) -> Plan:
        cfg, room = self.cfg, int(model.max_decoder_positions()) - batch.prompt.size(1) + 1
        # Reading an option costs 30 microseconds, so it is not done for each sentence.
        slope, least = cfg.scst_max_len_a, cfg.scst_max_len_b
        limits = [min(room, int(slope * length + least)) for length in batch.lengths]
        uniforms = torch.empty(max(limits), 0, 2)
        if samples:
            uniforms = self._streams.uniforms(batch.ids, samples=samples, steps=max(limits))
        return Plan(
            prompt=batch.prompt,
            limits=torch.tensor(limits),
            greedy=not samples or cfg.scst_baseline == "greedy",
            uniforms=uniforms,
            temperature=cfg.scst_temperature,
            eos=self.dictionary.eos(),
            pad=self.padding_idx,
        )

    def _score(
        self, candidates: list[Candidate], batch: Sentences, sample: dict[str, Any]
    ) -> Scores:
        distinct = list(dict.fromkeys(candidates))
        rows = [sentence for sentence, _ in distinct]
        texts = Candidates(
            hypotheses=[self.text.output(tokens) for _, tokens in distinct],
            references=[batch.reference_texts[row] for row in rows],
            sentences=rows,
            sample=sample,
            sources=batch.source_texts and [batch.source_texts[row] for row in rows],
        )
        with torch.no_grad():
            totals, parts = self.rewards(texts)
        return {
            candidate: (totals[index], {name: values[index] for name, values in parts.items()})
            for index, candidate in enumerate(distinct)
        }

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        log_scores("criterion", logging_outputs)


def _decode(policy: Policy, plan: Plan) -> tuple[list[Candidate], list[Candidate]]:
    """The greedy translations, if the plan has any, and the samples."""
    rows = roll_out(policy, plan, fixed_shapes=policy.device.type == "cuda")
    sentences = len(plan.prompt)
    greedy = sentences if plan.greedy else 0
    samples = (len(rows) - greedy) // sentences
    sampled = [(row // samples, tokens) for row, tokens in enumerate(rows[greedy:])]
    return list(enumerate(rows[:greedy])), sampled


def _describe(
    prefix: str, candidates: list[Candidate], scores: Scores, batch: Sentences
) -> dict[str, float]:
    """The reward, each part of it, and the two signs of a gamed one."""
    totals, parts = zip(*(scores[candidate] for candidate in candidates), strict=True)
    log = mean_entries(f"{prefix}reward", sum(totals), len(totals))
    for name in parts[0]:
        judged = [value for part in parts if (value := part[name]) is not None]
        log |= mean_entries(f"{prefix}reward_{name}", sum(judged), len(judged))
    for kind, translated in (("", True), ("untranslated_", False)):
        part = [each for each in candidates if bool(batch.reference_texts[each[0]]) == translated]
        written, expected = sum(len(t) for _, t in part), sum(batch.lengths[s] for s, _ in part)
        log |= mean_entries(f"{prefix}{kind}length_ratio", written, expected)
    shape = Shape().add(tokens for _, tokens in candidates)
    return log | mean_entries(f"{prefix}repetition", shape.repeats, shape.tokens)
