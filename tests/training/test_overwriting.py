import shutil
from pathlib import Path

import pytest
from fairseq import checkpoint_utils

from tests.training.trainers import SCST, trainer_for
from vmt_fairseq.errors import InputError


@pytest.fixture
def begin(toy_data, toy_translator, tmp_path, monkeypatch):
    """Begins a training that saves into `xe`, which holds one checkpoint under the given name."""
    monkeypatch.chdir(tmp_path)
    Path("xe").mkdir()
    Path("linked").symlink_to("xe")
    Path("link.pt").symlink_to("xe/checkpoint_best.pt")

    def begin(name, *options):
        shutil.copy(toy_translator, f"xe/{name}")
        usual = ["--save-dir", "xe", "--optimizer", "adam", "--batch-size", 16]
        trainer = trainer_for(toy_data, *usual, "--disable-validation", *options)
        checkpoint_utils.load_checkpoint(trainer.cfg.checkpoint, trainer)
        return trainer

    yield begin
    vars(checkpoint_utils.save_checkpoint).pop("best", None)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("checkpoint_best.pt", "--finetune-from-model xe/checkpoint_best.pt"),
        ("checkpoint_best.pt", "--finetune-from-model xe/checkpoint_best.pt --task translation"),
        ("checkpoint_best.pt", "--finetune-from-model link.pt"),
        ("checkpoint_best.pt", "--finetune-from-model xe/checkpoint_best.pt --save-dir linked"),
        ("checkpoint9.pt", "--finetune-from-model xe/checkpoint9.pt --keep-last-epochs 1"),
        ("checkpoint_1_9.pt", "--finetune-from-model xe/checkpoint_1_9.pt"),
        ("checkpoint.best_bleu_9.1.pt", "--finetune-from-model xe/checkpoint.best_bleu_9.1.pt"),
        ("checkpoint_best.pt", "--restore-file xe/checkpoint_best.pt --reset-optimizer"),
        ("checkpoint_best.pt", "--continue-once xe/checkpoint_best.pt --reset-meters"),
        ("checkpoint9.pt", "--restore-file xe/checkpoint9.pt --reset-dataloader"),
        ("checkpoint_last.pt", "--reset-optimizer"),
        (
            "checkpoint9a.pt",
            "--restore-file xe/checkpoint9.pt --reset-meters --checkpoint-suffix a",
        ),
    ],
)
def test_a_new_run_never_saves_over_its_start(begin, name, options):
    with pytest.raises(InputError, match=r"starts from, but .* Choose another --save-dir"):
        begin(name, *options.split())


@pytest.mark.parametrize(
    "options", ["--finetune-from-model start.pt", "--restore-file start.pt --reset-optimizer", ""]
)
def test_nor_over_the_best_of_an_earlier_run(begin, toy_translator, options):
    shutil.copy(toy_translator, "start.pt")
    with pytest.raises(InputError, match=r"checkpoint_best\.pt is from an earlier training"):
        begin("checkpoint_best.pt", *options.split())


def test_a_run_resumes_beside_its_best(begin, toy_translator):
    shutil.copy(toy_translator, "xe/checkpoint_best.pt")
    assert begin("checkpoint_last.pt").get_num_updates() == 24


def test_a_fine_tuning_that_only_saved_its_start_may_begin_again(begin):
    options = "--finetune-from-model", "xe/start.pt"
    trainer = begin("start.pt", *options)
    trainer.consolidate_optimizer()
    trainer.save_checkpoint("xe/checkpoint_best.pt", {"best": 1.0})
    assert begin("start.pt", *options).get_num_updates() == 0


def test_nor_over_its_matcher(begin, toy_matcher, toy_features):
    shutil.copy(toy_matcher, "xe/checkpoint_best.pt")
    reward = ["--matcher-path", "xe/checkpoint_best.pt", "--video-features", toy_features]
    reward += ["--visual-weight", 1, "--skip-matcher-check"]
    with pytest.raises(InputError, match="is the matcher"):
        begin("start.pt", *SCST, *reward, "--finetune-from-model", "xe/start.pt")


@pytest.mark.parametrize(
    ("name", "options", "updates"),
    [
        ("start.pt", "--finetune-from-model xe/start.pt", 0),
        ("checkpoint_best.pt", "--finetune-from-model link.pt --checkpoint-suffix tuned", 0),
        ("checkpoint_best.pt", "--finetune-from-model link.pt --no-save", 0),
        ("checkpoint9.pt", "--restore-file xe/checkpoint9.pt", 24),
        ("checkpoint_last.pt", "--reset-dataloader --reset-lr-scheduler", 24),
    ],
)
def test_a_run_may_resume_or_keep_its_start_beside_its_checkpoints(begin, name, options, updates):
    assert begin(name, *options.split()).get_num_updates() == updates
