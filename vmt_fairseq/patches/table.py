"""The one table of changes to fairseq.

Each row wraps one function, and its wrapper gets the original as its first argument. The changes
apply under fairseq's own tasks too, since `multimodal_scst` and our checkpoints are used with
those.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from vmt_fairseq.models import safe_loading
from vmt_fairseq.patches import (
    batching,
    commands,
    crashes,
    first_validation,
    launch,
    mixed_precision,
    overwriting,
    pruning,
    quick_updates,
    resuming,
    saving,
    speed,
    stock_bleu,
    update_marks,
)


class Occasion(Enum):
    """When a change is made. Translating and scoring from Python need none."""

    #: As soon as the plugin is loaded.
    PLUGIN = auto()
    #: Once one of fairseq's commands runs.
    COMMAND = auto()
    #: Once a criterion is built, which comes before any trainer.
    TRAINING = auto()


@dataclass(frozen=True)
class Patch:
    #: The function that is wrapped, as `module:name` or `module:Class.name`.
    target: str
    wrapper: Callable[..., Any]
    occasion: Occasion
    #: What goes wrong without the change.
    reason: str
    #: The name of its test.
    test: str

    def install(self) -> None:
        module, _, path = self.target.partition(":")
        parent, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(f"{module}:{parent}")
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return self.wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)


def _notice_command(load: Any, args: Any) -> None:
    _apply_if_command()
    load(args)


def _notice_training(build: Any, *args: Any, **kwargs: Any) -> Any:
    apply(Occasion.TRAINING)
    return build(*args, **kwargs)


PATCHES = (
    Patch(
        "fairseq.utils:import_user_module",
        commands.import_us_once,
        Occasion.PLUGIN,
        "--user-dir vmt_fairseq fails if a program has imported the package by another path.",
        "test_user_dir_accepts_the_package_that_is_imported_already",
    ),
    Patch(
        "fairseq.utils:import_user_module",
        _notice_command,
        Occasion.PLUGIN,
        "Nothing else tells a plugin that a command has started.",
        "test_each_occasion_gets_only_its_own_changes",
    ),
    Patch(
        "fairseq.criterions:build_criterion",
        _notice_training,
        Occasion.PLUGIN,
        "Nothing else tells a plugin that training is about to start.",
        "test_each_occasion_gets_only_its_own_changes",
    ),
    Patch(
        "fairseq.data.data_utils:batch_by_size",
        batching.keep_last_batch,
        Occasion.PLUGIN,
        "fairseq-fixed drops the last batch of any split unless its size is a multiple of 8.",
        "test_last_batch_is_kept_whatever_its_size",
    ),
    Patch(
        "fairseq.data.iterators:BackgroundConsumer.start",
        batching.stop_prefetching_at_exit,
        Occasion.PLUGIN,
        "At exit Python ends the prefetch thread wherever it is, and hangs if that is in h5py.",
        "test_prefetch_thread_ends_before_the_interpreter",
    ),
    Patch(
        "fairseq.checkpoint_utils:load_checkpoint_to_cpu",
        safe_loading.with_safe_reading,
        Occasion.PLUGIN,
        "Torch refuses what fairseq saved, and a checkpoint's settings could run code.",
        "test_fairseq_loads_old_checkpoints_and_never_unsafely",
    ),
    Patch(
        "fairseq.tasks:FairseqTask.load_state_dict",
        commands.check_checkpoint,
        Occasion.PLUGIN,
        "A checkpoint loads with any dictionary of the right size, or without its language tags.",
        "test_generating_refuses_other_dictionaries_without_a_traceback",
    ),
    Patch(
        "fairseq.search:Sampling.step",
        crashes.sample_without_underflow,
        Occasion.PLUGIN,
        "Sampling crashes at the maximum length if the probability of ending rounds to zero.",
        "test_sampling_ends_at_the_length_cap",
    ),
    Patch(
        "fairseq.tasks.translation_from_pretrained_bart:TranslationFromPretrainedBARTTask.__init__",
        crashes.give_mbart_its_options,
        Occasion.PLUGIN,
        "mBART's task reads its options from an attribute that it never sets.",
        "test_mbart_task_trains_on_rewards",
    ),
    Patch(
        "fairseq.models.bart:BARTModel.set_beam_size",
        crashes.leave_bart_unchanged,
        Occasion.TRAINING,
        "After one beam search, BART's cross-attention fails on any other number of rows.",
        "test_bart_trains_on_rewards_after_a_beam_search",
    ),
    Patch(
        "sys:excepthook",
        commands.print_input_errors,
        Occasion.COMMAND,
        "A message about bad input is buried under a traceback.",
        "test_generating_refuses_other_dictionaries_without_a_traceback",
    ),
    Patch(
        "fairseq.distributed.utils:infer_init_method",
        launch.recognize_launcher,
        Occasion.COMMAND,
        "Several GPUs crash or hang in a SLURM script, and torchrun's processes may never meet.",
        "test_torchrun_needs_no_world_size",
    ),
    Patch(
        "fairseq.scoring:build_scorer",
        stock_bleu.choose_scorer,
        Occasion.COMMAND,
        "fairseq-generate scores subwords, or words between spaces, which Chinese lacks.",
        "test_generating_reports_the_bleu_of_vmt_score",
    ),
    Patch(
        "fairseq.options:parse_args_and_arch",
        stock_bleu.unset_default_scoring,
        Occasion.COMMAND,
        "The default scorer cannot be told from one that --scoring asks for.",
        "test_generating_reports_the_bleu_of_vmt_score",
    ),
    Patch(
        "fairseq.tasks:setup_task",
        stock_bleu.remember_task,
        Occasion.COMMAND,
        "A scorer cannot find the task's data.",
        "test_generating_reports_the_bleu_of_vmt_score",
    ),
    Patch(
        "fairseq.tasks.translation:TranslationTask._inference_with_bleu",
        stock_bleu.validate_on_detokenized_text,
        Occasion.TRAINING,
        "--eval-bleu gives Chinese a score near zero, and picks the best checkpoint by it.",
        "test_stock_eval_bleu_is_sound_for_chinese",
    ),
    Patch(
        "fairseq.checkpoint_utils:load_checkpoint",
        first_validation.validate_start,
        Occasion.TRAINING,
        "checkpoint_best.pt can be worse than the model that fine-tuning began with.",
        "test_the_start_competes_once_for_the_best_checkpoint",
    ),
    Patch(
        "fairseq.checkpoint_utils:load_checkpoint",
        overwriting.refuse_overwriting_inputs,
        Occasion.TRAINING,
        "A fine-tuning that saves into the folder of its start replaces or deletes that start.",
        "test_a_new_run_never_saves_over_its_start",
    ),
    Patch(
        "fairseq.trainer:Trainer.__init__",
        launch.refuse_separate_copies,
        Occasion.TRAINING,
        "Processes that were not joined each train a copy, into the same folder.",
        "test_tasks_that_would_train_separate_copies_stop",
    ),
    Patch(
        "fairseq.trainer:Trainer.__init__",
        launch.fork_loader_workers,
        Occasion.TRAINING,
        "Under fairseq's own launch, each loader worker imports torch and fairseq anew.",
        "test_fairseqs_own_launch_in_a_batch_script_starts_each_loader_once",
    ),
    Patch(
        "fairseq.optim.amp_optimizer:AMPOptimizer.step",
        mixed_precision.unscale_once,
        Occasion.TRAINING,
        "Under --amp on a GPU, gradients are divided by the loss scale twice.",
        "test_validation_and_update_agree_with_the_cpu",
    ),
    Patch(
        "fairseq.trainer:Trainer.train_step",
        batching.count_real_batches,
        Occasion.TRAINING,
        "If a rank's last batch is a dummy, its real ones are left out of the sample size.",
        "test_dummy_batches_run_but_do_not_count",
    ),
    Patch(
        "fairseq.tasks:FairseqTask.get_batch_iterator",
        resuming.batch_as_in_first_epoch,
        Occasion.TRAINING,
        "Batches are seeded by the epoch that a process starts in, so a resumed run gets others.",
        "test_a_later_epoch_has_the_batches_of_the_first",
    ),
    Patch(
        "fairseq.trainer:Trainer.load_checkpoint",
        resuming.load_on_every_rank,
        Occasion.TRAINING,
        "Rank 0 sends the checkpoint as pickled objects, which torch's safe loader refuses.",
        "test_every_rank_reads_the_checkpoint_and_a_finished_run_stops",
    ),
    Patch(
        "fairseq.trainer:Trainer.load_checkpoint",
        resuming.stop_if_finished,
        Occasion.TRAINING,
        "A run that is resumed at --max-update makes one update more before it notices.",
        "test_every_rank_reads_the_checkpoint_and_a_finished_run_stops",
    ),
    Patch(
        "fairseq.checkpoint_utils:save_checkpoint",
        saving.number_every_save,
        Occasion.TRAINING,
        "A save by --save-interval-updates that falls on an epoch's end gets no numbered file.",
        "test_a_save_at_the_end_of_an_epoch_is_numbered",
    ),
    Patch(
        "fairseq.file_io:PathManager.copy",
        resuming.copy_atomically,
        Occasion.TRAINING,
        "checkpoint_last.pt is a plain copy, which a kill leaves truncated.",
        "test_interrupted_copy_leaves_the_last_checkpoint_whole",
    ),
    Patch(
        "fairseq.trainer:Trainer.__init__",
        speed.tune_for_device,
        Occasion.TRAINING,
        "Freed memory is zeroed at each reuse, and cuDNN's attention is slow on each new shape.",
        "test_trainer_keeps_freed_memory",
    ),
    Patch(
        "fairseq.modules.fairseq_dropout:FairseqDropout.forward",
        speed.quick_dropout,
        Occasion.TRAINING,
        "On a CPU, drawing dropout masks takes a tenth of a small update.",
        "test_dropout_has_the_right_rate_and_follows_torchs_seed",
    ),
    Patch(
        "fairseq.criterions.label_smoothed_cross_entropy:label_smoothed_nll_loss",
        speed.quick_label_smoothing,
        Occasion.TRAINING,
        "The loss's gradient is built as the sum of two tensors of the logits' size.",
        "test_label_smoothing_equals_fairseqs",
    ),
    Patch(
        "fairseq.trainer:Trainer.load_checkpoint",
        resuming.start_moving_average,
        Occasion.TRAINING,
        "--store-ema crashes on a checkpoint that has no moving average.",
        "test_a_pruned_fine_tuning_keeps_an_average_and_resumes",
    ),
    Patch(
        "fairseq.models:build_model",
        pruning.read_layers_as_text,
        Occasion.PLUGIN,
        "--decoder-layers-to-keep crashes, since it is parsed as a list and read as text.",
        "test_a_pruned_fine_tuning_keeps_an_average_and_resumes",
    ),
    Patch(
        "fairseq.checkpoint_utils:prune_state_dict",
        pruning.prune_once,
        Occasion.PLUGIN,
        "Pruning one stack drops the other's layers, and a resumed run would prune again.",
        "test_a_pruned_fine_tuning_keeps_an_average_and_resumes",
    ),
    Patch(
        "fairseq.criterions.label_smoothed_cross_entropy_with_rdrop:duplicate_input",
        crashes.duplicate_without_mutating,
        Occasion.TRAINING,
        "R-Drop doubles the batch in place, which crashes validation, and omits the video.",
        "test_fairseqs_criterions_train_and_validate",
    ),
    Patch(
        "fairseq.trainer:Trainer.train_step",
        update_marks.mark_batches,
        Occasion.TRAINING,
        "An id that comes in two batches of an update would get the same random numbers in both.",
        "test_an_id_that_repeats_in_an_update_gets_other_samples",
    ),
    Patch(
        "fairseq.trainer:Trainer.train_step",
        update_marks.report_update,
        Occasion.TRAINING,
        "A criterion sees only its own worker's batches, so it could not stop all workers at once.",
        "test_a_run_that_runs_away_stops_also_when_it_is_resumed",
    ),
    Patch(
        "fairseq.trainer:Trainer.get_valid_iterator",
        update_marks.note_valid_subset,
        Occasion.TRAINING,
        "Nothing else tells a criterion which split's further references its rewards should see.",
        "test_rewards_see_every_reference_of_the_split_at_hand",
    ),
    Patch(
        "fairseq.models:BaseFairseqModel.train",
        quick_updates.keep_training_mode,
        Occasion.TRAINING,
        "Setting every module's mode again takes milliseconds, twice an update.",
        "test_training_mode_reaches_every_module",
    ),
    Patch(
        "fairseq.models:BaseFairseqModel.set_num_updates",
        quick_updates.skip_unused_update_count,
        Occasion.TRAINING,
        "Offering the number of updates to every module takes milliseconds, and few use it.",
        "test_training_mode_reaches_every_module",
    ),
    Patch(
        "fairseq.optim.fp16_optimizer:FP16Optimizer._sync_fp16_grads_to_fp32",
        quick_updates.gradients_to_float,
        Occasion.TRAINING,
        "--fp16 starts one kernel for each gradient that it copies.",
        "test_updates_equal_fairseqs_own_loops",
    ),
    Patch(
        "fairseq.optim.fp16_optimizer:FP16Optimizer._sync_fp32_params_to_fp16",
        quick_updates.weights_to_half,
        Occasion.TRAINING,
        "--fp16 starts one kernel for each weight that it copies.",
        "test_updates_equal_fairseqs_own_loops",
    ),
    Patch(
        "fairseq.utils:clip_grad_norm_",
        quick_updates.clip_all_at_once,
        Occasion.TRAINING,
        "The gradient's norm starts one kernel for each weight.",
        "test_updates_equal_fairseqs_own_loops",
    ),
    Patch(
        "fairseq.optim.adam:Adam.step",
        quick_updates.adam_all_at_once,
        Occasion.TRAINING,
        "Without --fp16, Adam starts seven kernels for each weight.",
        "test_updates_equal_fairseqs_own_loops",
    ),
)


@functools.cache
def apply(occasion: Occasion) -> None:
    """Make the changes of `occasion`, once."""
    for patch in PATCHES:
        if patch.occasion is occasion:
            patch.install()
    if occasion is Occasion.PLUGIN:
        _apply_if_command()


def _apply_if_command() -> None:
    if "fairseq_cli" in sys.modules:
        apply(Occasion.COMMAND)
