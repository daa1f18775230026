"""The `multimodal_scst` criterion: self-critical fine-tuning under any fairseq task."""

import logging
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from vmt_fairseq import compat
from vmt_fairseq.criterions.scst_batch import BatchReader
from vmt_fairseq.criterions.scst_options import (
    ScstConfig,
    check_best_metric,
    check_model,
    check_options,
    check_run,
    judged_by_bleu,
    prefix_size,
    reward_weights,
)
from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.choosing_policy import policy_of
from vmt_fairseq.decoding.policy import GeneralPolicy, Policy
from vmt_fairseq.decoding.sampling import SamplingInputs, SamplingRules
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.errors import InputError
from vmt_fairseq.protocols import OurTranslationTask, language_tags_of
from vmt_fairseq.rl import advantages
from vmt_fairseq.rl.diagnostics import Diagnostics, Means
from vmt_fairseq.rl.loss import translation_log_probs, with_references
from vmt_fairseq.rl.randomness import count_visits, sampling_uniforms
from vmt_fairseq.rl.rewards import RewardContext, RewardMix
from vmt_fairseq.rl.sentences import Rollouts, Sentences
from vmt_fairseq.training.data_parallel import as_forward, unwrapped
from vmt_fairseq.training.drift import Drift
from vmt_fairseq.training.engine_choice import EngineChoice, heed_graphs_option
from vmt_fairseq.training.means import MeansCriterion, mean_entries
from vmt_fairseq.training.reward_texts import RewardTexts
from vmt_fairseq.training.runaway_stop import RunawayStop
from vmt_fairseq.training.sample_log import SampleLog
from vmt_fairseq.training.starting_point import check_starting_point, checkpoint_to_load
from vmt_fairseq.training.target_text import TargetText, source_text
from vmt_fairseq.training.validation import Validation, log_scores

logger = logging.getLogger(__name__)


@register_criterion("multimodal_scst", dataclass=ScstConfig)
class MultimodalScstCriterion(MeansCriterion):
    def __init__(self, cfg: ScstConfig, task: Any) -> None:
        super().__init__(task)
        check_options(cfg)
        heed_graphs_option(cfg)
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
        self._texts = RewardTexts(task, text)
        context = RewardContext(
            task,
            cfg,
            text.bleu_tokenizer,
            text.lang,
            text.tokenized,
            text.reference,
            text.data,
            self._texts.ordinary_targets,
            self._texts.ordinary_sources,
        )
        self.rewards = RewardMix(reward_weights(cfg), context)
        by_bleu = judged_by_bleu(self.rewards.weights)
        self._validation = Validation.of_criterion(task, cfg, text, by_bleu=by_bleu)
        check_best_metric(run, self.rewards)
        self._train_subset = compat.train_subset(task)
        self._valid_subset = run.dataset.valid_subset.split(",")[0] if run is not None else "valid"
        self._drift, self._sample_log = None, None
        if cfg.kl_weight:
            self._drift = Drift(task, run, temperature=cfg.scst_temperature, pad=self.padding_idx)
        if cfg.log_samples and run is not None:
            self._sample_log = SampleLog(run, cfg.log_samples)
        self._seed = run.common.seed if run is not None else 0
        if cfg.untranslated_share:
            self._ask_for_untranslated(task, self._seed)
        self._diagnostics = Diagnostics(text.bleu_tokenizer, pad=self.padding_idx)
        given = prefix_size(cfg, compat.task_settings(task))
        if given is None and (tags := language_tags_of(task)):
            given = len(tags.before_target)
        self._read = BatchReader(self.dictionary, text.reference, source_text(task), given)
        self._choose_engine = EngineChoice(self._trial_loss)
        self._runaway_stop = RunawayStop(task, run, allowed=cfg.allow_runaway)
        self._started = False
        logger.info(f"reward: {self.rewards}; {text}")

    def begin_validation(self, split: str) -> None:
        self._valid_subset = split

    def end_update(self, update: int, log: dict[str, Any]) -> None:
        self._runaway_stop.observe(update, log)

    def _ask_for_untranslated(self, task: Any, seed: int) -> None:
        if not isinstance(task, OurTranslationTask):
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
        if not self._started:
            check_model(inner, self.cfg)
            self.rewards.to(sample["target"].device)
            self._started = True
        engine, training = self._choose_engine(inner, sample), torch.is_grad_enabled()
        step = self._train if training else self._validate
        inputs, dropout = sample["net_input"], self.cfg.scst_dropout if training else 0

        def compute() -> tuple[Tensor, dict[str, Any]]:
            with policy_of(inner, engine, inputs, pad=self.padding_idx, dropout=dropout) as policy:
                return step(inner, policy, sample)

        loss, log = as_forward(model, compute, sample["target"])
        size = len(sample["target"])
        log |= {"ntokens": sample["ntokens"], "nsentences": size, "sample_size": size}
        return loss, size, log | mean_entries("loss", loss.detach().clone(), size)

    def _trial_loss(self, model: Any, engine: Engine | None, sample: dict[str, Any]) -> Tensor:
        """The references' negative log-likelihood, as either kind of policy computes it."""
        batch, pad = self._read(sample), self.padding_idx
        with policy_of(model, engine, sample["net_input"], pad=pad) as policy:
            tokens = batch.references[:, None]
            return -translation_log_probs(
                policy, batch.prompt, tokens, torch.ones(1), pad=pad
            ).sum()

    def _train(
        self, model: Any, policy: Policy, sample: dict[str, Any]
    ) -> tuple[Tensor, dict[str, Any]]:
        cfg, pad, count = self.cfg, self.padding_idx, self.cfg.scst_samples
        batch = self._read(sample)
        logged, against_greedy = sample.get("logged", True), cfg.scst_baseline == "greedy"
        shown = self._sample_log if logged and "update" in sample else None
        with_greedy = against_greedy or shown is not None
        tokens = self._roll_out(model, policy, batch, sample, greedy=with_greedy, samples=count)
        rollouts = self._rewarded(tokens, batch, sample, self._train_subset)
        if shown:
            shown.show(sample["update"], batch, rollouts)
        greedy, samples = rollouts[:1] if against_greedy else None, rollouts[-count:]
        log = _entries(self._diagnostics.of_training(batch, greedy, samples, logged=logged))

        # A greedy translation that was made only to be shown must not change what is learnt.
        compared = rollouts if against_greedy else samples
        rewards = self._scaled_rewards(compared) if cfg.scale_rewards else compared.rewards
        if self._drift:
            on_engine, inputs = not isinstance(policy, GeneralPolicy), sample["net_input"]
            drift = self._drift.log_ratios(model, on_engine, inputs, batch.prompt, compared.tokens)
            rewards = rewards - cfg.kl_weight * drift
            log |= mean_entries("kl", float(drift[:, -count:].sum()), samples.rewards.numel())
        if greedy:
            advantage = advantages.against_greedy(rewards[:, 1:], rewards[:, 0])
        else:
            advantage = advantages.leave_one_out(rewards)

        tokens, weights = samples.tokens, advantage.float() / count
        temperatures = [cfg.scst_temperature] * count
        if cfg.xe_weight:
            # The reference is one more translation, whose weight is fixed.
            tokens = with_references(tokens, batch.references, pad=pad)
            temperatures.append(1.0)
            weights = torch.column_stack([weights, cfg.xe_weight * batch.translated])
        log_probs = translation_log_probs(
            policy, batch.prompt, tokens, torch.tensor(temperatures), weights != 0, pad=pad
        )
        loss = -(upload(weights, log_probs.device) * log_probs).sum()

        pairs = int(batch.translated.sum())
        if cfg.xe_weight:
            log |= mean_entries("xe", -log_probs[:, -1].detach().sum(), pairs)
        if cfg.untranslated_share:
            log |= mean_entries("untranslated", len(batch.ids) - pairs, len(batch.ids))
        return loss, log

    def _scaled_rewards(self, rollouts: Rollouts) -> Tensor:
        scaled = [
            weight * advantages.on_one_scale(rollouts.parts[name])
            for name, weight in self.rewards.weights.items()
        ]
        return torch.stack(scaled).sum(dim=0)

    def _validate(
        self, model: Any, policy: Policy, sample: dict[str, Any]
    ) -> tuple[Tensor, dict[str, Any]]:
        """The validation loss is minus the greedy reward, so lower is better."""
        batch = self._read(sample)
        tokens = self._roll_out(model, policy, batch, sample, greedy=True, samples=0)
        greedy = self._rewarded(tokens, batch, sample, self._valid_subset)
        log = _entries(self._diagnostics.of_validation(batch, greedy))
        log |= self._validation.entries(greedy.tokens[:, 0].tolist(), batch.references.tolist())
        return -greedy.rewards.sum().float(), log

    def _roll_out(
        self,
        model: Any,
        policy: Policy,
        batch: Sentences,
        sample: dict[str, Any],
        *,
        greedy: bool,
        samples: int,
    ) -> Tensor:
        """Each sentence's greedy translation, if that is wanted, and then its samples."""
        cfg = self.cfg
        longest = int(model.max_decoder_positions()) - batch.prompt.size(1) + 1
        limits = (cfg.scst_max_len_a * batch.lengths.double() + cfg.scst_max_len_b).long()
        limits = limits.clamp(max=longest)
        visits = sample["visits"] if "visits" in sample else count_visits([batch.ids])[0]
        steps = int(limits.max())
        uniforms = sampling_uniforms(self._seed, batch.ids, visits, samples=samples, steps=steps)
        rules = SamplingRules(greedy, cfg.scst_temperature, self.dictionary.eos(), self.padding_idx)
        return policy.roll_out(rules, SamplingInputs(batch.prompt, limits, uniforms))

    def _rewarded(
        self, tokens: Tensor, batch: Sentences, sample: dict[str, Any], split: str
    ) -> Rollouts:
        further = self._texts.further_references(split, batch.ids)
        return Rollouts.rewarded(tokens, self.text.output, self.rewards, batch, sample, further)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        log_scores("criterion", logging_outputs)


def _entries(means: Means) -> dict[str, Any]:
    return {key: x for name, mean in means.items() for key, x in mean_entries(name, *mean).items()}
