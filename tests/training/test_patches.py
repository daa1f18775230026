"""A test for each row of the table of changes to fairseq."""

import json
import math
import pickle
import re
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils, options, scoring, search, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer
from omegaconf import OmegaConf

from tests import toy
from tests.commands import run
from tests.decoding.helpers import unpadded
from tests.models.test_checkpoint import RunsCode
from tests.training.test_distributed import on_two_ranks
from tests.training.trainers import SCST, TRANSLATION, trainer_for
from vmt_fairseq import plugin  # noqa: F401
from vmt_fairseq.evaluation.scoring import score
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.patches import table

# It reports which jobs' changes are in place after each step, and its threads at exit.
FRESH_PROGRAM = """
import atexit, json, pkgutil, sys, threading
report = {}
atexit.register(lambda: print(json.dumps({**report, "threads": threading.active_count()})))

import vmt_fairseq.inference.translator
from vmt_fairseq.patches.table import PATCHES

def is_applied(patch):
    return pkgutil.resolve_name(patch.target) is not originals[patch.target]

def note(step):
    report[step] = sorted({patch.occasion.name for patch in PATCHES if is_applied(patch)})

report["hook"] = sys.excepthook is sys.__excepthook__
originals = {patch.target: pkgutil.resolve_name(patch.target) for patch in PATCHES}
import vmt_fairseq.plugin
note("plugin")

import fairseq_cli
from fairseq import criterions, utils
utils.import_user_module(None)
note("command")
criterions.build_criterion(None, None)
note("criterion")

from fairseq.data.iterators import BufferedIterator
batches = BufferedIterator(2, range(100))
next(batches)
"""


@pytest.fixture(scope="module")
def fresh_program():
    argv = [sys.executable, "-c", FRESH_PROGRAM]
    finished = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def test_each_row_names_its_test():
    files = Path(__file__).parents[1].rglob("test_*.py")
    tests = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert not {patch.test for patch in table.PATCHES} - tests


def test_each_occasion_gets_only_its_own_changes(fresh_program):
    # A row that `Translator` had applied would be among the originals, and never show.
    assert fresh_program["hook"]
    assert fresh_program["command"] == ["COMMAND", "PLUGIN"]
    assert fresh_program["criterion"] == ["COMMAND", "PLUGIN", "TRAINING"]
    assert fresh_program["plugin"] == ["PLUGIN"]


def test_prefetch_thread_ends_before_the_interpreter(fresh_program):
    assert fresh_program["threads"] == 1


def test_user_dir_accepts_the_package_that_is_imported_already(tmp_path, monkeypatch):
    (tmp_path / "vmt_fairseq").mkdir()
    monkeypatch.chdir(tmp_path)
    utils.import_user_module(Namespace(user_dir="vmt_fairseq"))
    with pytest.raises(ImportError, match="not globally unique"):
        utils.import_user_module(Namespace(user_dir="./vmt_fairseq"))


@pytest.mark.parametrize("limit", [{"max_sentences": 32}, {"max_tokens": 4000}])
def test_last_batch_is_kept_whatever_its_size(toy_data, tmp_path, limit):
    features = toy.write_features(tmp_path / "f.h5", without={"train1", "train2", "train3"})
    options = ["--video-features", features, "--missing-videos", "drop"]
    task, _, _ = toy.build(toy_data, *TRANSLATION, *options)
    task.load_dataset("train")
    batches = task.get_batch_iterator(
        task.dataset("train"), required_batch_size_multiple=8, **limit
    )
    assert sorted(np.concatenate(batches.frozen_batches)) == [0, *range(4, 48)]


def test_generating_refuses_other_dictionaries_without_a_traceback(reordered, toy_translator):
    argv = [reordered, "--user-dir", "vmt_fairseq", "--path", toy_translator]
    generated = run("tests.training.test_patches:generate", *argv, check=False)
    assert generated.returncode and "another target dictionary" in generated.stderr
    assert "Traceback" not in generated.stderr


def generate():
    """fairseq-generate, ended as the interpreter ends it; multiprocessing skips the hook."""
    from fairseq_cli.generate import cli_main

    try:
        cli_main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1


def test_dummy_batches_run_but_do_not_count(toy_data):
    results = []
    for dummies in ([], [{}, {}]):
        trainer = trainer_for(toy_data, "--lr", 0.1, "--dropout", 0)
        real, passes = toy.batch(trainer.task, range(5)), []
        trainer.reset_dummy_batch(toy.batch(trainer.task, range(5, 12)))
        trainer.get_model().register_forward_hook(lambda *_, seen=passes: seen.append(1))
        log = trainer.train_step([real, *dummies])
        # Under --base-layers, a rank that made fewer passes would leave the others waiting.
        assert len(passes) == 1 + len(dummies)
        results.append(([*trainer.get_model().parameters()], log["loss"], log["sample_size"]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_later_epoch_has_the_batches_of_the_first(toy_data, toy_features):
    found = []
    for epochs in ([1, 3], [3]):
        task, _, _ = toy.build(toy_data, *toy.MATCHER, "--video-features", toy_features)
        task.load_dataset("train")
        dataset = task.dataset("train")
        dataset.ordered_indices = lambda: np.random.permutation(96)
        task.can_reuse_epoch_itr = lambda _: True
        for epoch in epochs:
            iterator = task.get_batch_iterator(dataset, max_sentences=8, epoch=epoch)
        found.append(np.concatenate(iterator.frozen_batches).tolist())
    assert found[0] == found[1] and iterator.epoch == 3


@pytest.mark.parametrize(("max_update", "epochs"), [(24, -1), (25, 0)])
def test_every_rank_reads_the_checkpoint_and_a_finished_run_stops(
    toy_data, toy_translator, monkeypatch, max_update, epochs
):
    trainer = trainer_for(toy_data, "--optimizer", "adam", "--max-update", max_update)
    assert trainer.model and trainer.optimizer
    # As the second of two ranks, with no first one that could send it anything.
    monkeypatch.setattr(Trainer, "data_parallel_world_size", 2)
    monkeypatch.setattr(Trainer, "data_parallel_rank", 1)
    trainer.load_checkpoint(str(toy_translator))
    assert (trainer.get_num_updates(), trainer.cfg.optimization.max_epoch) == (24, epochs)


def test_interrupted_copy_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def dies_halfway(source, destination):
        with open(destination, "w") as file:
            file.write("ne")
        raise KeyboardInterrupt

    table.apply(table.Occasion.TRAINING)
    new, last = tmp_path / "checkpoint2.pt", tmp_path / "checkpoint_last.pt"
    new.write_text("new")
    last.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", dies_halfway)
        PathManager.copy(str(new), str(last), overwrite=True)
    assert last.read_text() == "old"
    assert PathManager.copy(str(new), str(last), overwrite=True) and last.read_text() == "new"


def test_fairseq_loads_old_checkpoints_and_never_unsafely(toy_translator, tmp_path, monkeypatch):
    # Many users of fairseq have this set, to get round torch's refusals.
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    state = load_checkpoint(toy_translator) | {"cfg": OmegaConf.create({"common": {"seed": 7}})}
    torch.save(state, tmp_path / "old.pt")
    assert checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "old.pt"))["cfg"].common.seed == 7
    torch.save(state | {"extra": RunsCode(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "bad.pt"))
    assert not (tmp_path / "ran").exists()


def test_sampling_ends_at_the_length_cap(toy_data, toy_translator):
    cold = '{"sampling": true, "beam": 2, "temperature": 0.001, "max_len_a": 0, "max_len_b": 2}'
    trainer = trainer_for(toy_data, "--eval-bleu-args", cold)
    trainer.get_model().load_state_dict(toy.weights(toy_translator))
    assert "bleu" in trainer.valid_step(toy.batch(trainer.task, range(8), "valid"))

    lprobs = torch.full((1, 2, 5), -math.inf)
    lprobs[0, :, 2] = torch.tensor([-500.0, -1.0])
    so_far = torch.tensor([[[-3.0], [-4.0]]])
    scores, tokens, _ = search.Sampling(trainer.task.tgt_dict).step(1, lprobs, so_far)
    assert tokens.tolist() == [[2, 2]] and scores[0].tolist() == pytest.approx([-503, -5])


def test_mbart_task_trains_on_rewards(toy_data):
    mbart = ["--task", "translation_from_pretrained_bart", "--langs", "en,de", "-s", "en"]
    trainer = trainer_for(toy_data, *mbart, "-t", "de", *SCST, "--xe-weight", 1)
    sample, dictionary = toy.batch(trainer.task, range(4)), trainer.task.tgt_dict
    assert {dictionary[row[0]] for row in sample["net_input"]["prev_output_tokens"]} == {"[de]"}
    references = unpadded(trainer.criterion._read(sample).references)
    assert {row[-1] for row in references} == {dictionary.eos()}
    log = trainer.train_step([sample])
    assert 0 < log["xe"] < math.inf and log["sample_size"] == 4


def test_bart_trains_on_rewards_after_a_beam_search(toy_data, tmp_path):
    # BART shares its embeddings, so both sides need one dictionary.
    data = shutil.copytree(toy_data, tmp_path / "data")
    longer, shorter = sorted(data.glob("dict.*"), key=lambda path: -path.read_text().count("\n"))
    shutil.copy(longer, shorter)
    trainer = trainer_for(data, "--arch", "bart_base", *SCST, "--xe-weight", 1)
    trainer.task.build_generator([trainer.get_model()], Namespace(beam=5))
    assert trainer.train_step([toy.batch(trainer.task, range(4))])["sample_size"] == 4


def test_generating_reports_the_bleu_of_vmt_score(chinese, chinese_generated):
    expected = score(chinese_generated.outputs, [chinese_generated.references], lang="zh").bleu
    reported = re.search(r"^Generate test .*BLEU4 = ([\d.]+),", chinese_generated.stdout, re.M)
    assert float(reported[1]) == pytest.approx(expected, abs=0.006) and expected > 10

    table.apply(table.Occasion.COMMAND)
    argv = [str(chinese.data), "--scoring", "bleu"]
    args = options.parse_args_and_arch(options.get_generation_parser(), argv)
    task = tasks.setup_task((cfg := convert_namespace_to_omegaconf(args)).task)
    assert type(scoring.build_scorer(cfg.scoring, task.tgt_dict)) is scoring.bleu.Scorer


@pytest.mark.parametrize("criterion", [SCST, []])
def test_stock_eval_bleu_is_sound_for_chinese(chinese, criterion):
    as_ours = '{"lenpen": 0.7, "max_len_a": 3, "max_len_b": 20}'
    stock = ["--task", "translation", "--eval-bleu", "--eval-bleu-args", as_ours]
    trainer = trainer_for(chinese.data, *stock, *criterion)
    best = load_checkpoint(chinese.best)
    trainer.get_model().load_state_dict(best["model"])
    logged = trainer.valid_step(toy.batch(trainer.task, range(48), "valid"))
    assert logged["bleu"] == pytest.approx(best["extra_state"]["val_loss"], abs=0.011)


def test_the_start_competes_once_for_the_best_checkpoint(toy_data, toy_translator, tmp_path):
    ruinous = ["--task", "video_translation", "--arch", "from_checkpoint", "--optimizer", "sgd"]
    ruinous += ["--finetune-from-model", toy_translator, "--lr", 3, "--batch-size", 8]
    ruinous += ["--save-interval-updates", 1, "--eval-bleu-args", '{"beam": 1, "max_len_a": 0}']
    folder, validated = tmp_path / "resumed", []
    for updates in (1, 2):
        (folder / "group").unlink(missing_ok=True)
        finished = on_two_ranks(toy_data, folder, "pytorch_ddp", *ruinous, "--max-update", updates)
        validated += toy.logged(finished, "valid")
    assert [record["num_updates"] for record in validated] == [0, 1, 2]
    start, *later = validated
    assert all(record["bleu"] < start["bleu"] == record["best_bleu"] for record in later)
    best = toy.weights(folder / "checkpoints/checkpoint_best.pt")
    torch.testing.assert_close(best, toy.weights(toy_translator), rtol=0, atol=0, equal_nan=True)
    assert not list(folder.glob("checkpoints/checkpoint_*_0.pt"))

    whole = [*ruinous, "--max-update", 2, "--disable-validation"]
    on_two_ranks(toy_data, tmp_path / "whole", "pytorch_ddp", *whole)
    found = [torch.load(tmp_path / run / "weights0.pt") for run in ("whole", "resumed")]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_save_at_the_end_of_an_epoch_is_numbered(toy_data, tmp_path):
    saves = ["--save-dir", tmp_path, "--save-interval-updates", 2, "--no-epoch-checkpoints"]
    trainer = trainer_for(toy_data, *saves, "--batch-size", 24)
    batches = trainer.get_train_iterator(1)
    for batch in batches.next_epoch_itr():
        trainer.train_step([batch])
    checkpoint_utils.save_checkpoint(trainer.cfg.checkpoint, trainer, batches, None)
    place = load_checkpoint(tmp_path / "checkpoint_1_2.pt")["extra_state"]["train_iterator"]
    assert (place["epoch"], place["iterations_in_epoch"]) == (2, 0)
