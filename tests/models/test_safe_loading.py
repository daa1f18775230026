"""Checkpoints of older fairseq, and settings that would act when they are read."""

import collections
import threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fairseq import checkpoint_utils, models
from fairseq.dataclass.configs import CheckpointConfig
from fairseq.logging import meters
from omegaconf import OmegaConf

from tests import toy
from vmt_fairseq.errors import InputError
from vmt_fairseq.models import translator  # noqa: F401  (registers the architecture)
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.models.safe_loading import read_safely, with_safe_reading


@pytest.fixture
def saved(toy_translator):
    return read_safely(toy_translator)


def save_as_fairseq_0_9(state, path, task="translation"):
    kinds = meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter
    extra = {
        "train_iterator": {"epoch": 2, "iterations_in_epoch": 0},
        "train_meters": collections.OrderedDict((kind.__name__, kind()) for kind in kinds),
    }
    state["cfg"]["model"].task = task
    old = {key: state[key] for key in ("model", "optimizer_history")}
    old |= {"args": state["cfg"]["model"], "extra_state": extra}
    with pytest.MonkeyPatch.context() as patch:
        for kind in kinds:
            patch.setattr(kind, "__module__", "fairseq.meters")
        torch.save(old, path, _use_new_zipfile_serialization=False)
    return path


def test_fairseq_0_9_loads_without_its_meters(saved, tmp_path):
    state = load_checkpoint(save_as_fairseq_0_9(saved, tmp_path / "old.pt"))
    torch.testing.assert_close(state["model"], saved["model"], rtol=0, atol=0, equal_nan=True)
    assert state["cfg"].model.decoder_layers == 2 and "train_meters" not in state["extra_state"]


def test_threads_load_at_once_and_leave_torch_as_it_was(saved, tmp_path):
    path, own_load = save_as_fairseq_0_9(saved, tmp_path / "old.pt"), torch.load
    with ThreadPoolExecutor(2) as threads:
        states = list(threads.map(load_checkpoint, [path] * 4))
    assert all(state["model"].keys() == saved["model"].keys() for state in states)
    assert torch.load is own_load and checkpoint_utils.torch is torch


def test_another_thread_keeps_torchs_own_load_meanwhile(tmp_path):
    torch.save({"cfg": "${mine}"}, tmp_path / "own.pt")
    found = []

    def load_elsewhere():
        thread = threading.Thread(target=lambda: found.append(torch.load(tmp_path / "own.pt")))
        thread.start()
        thread.join()

    with_safe_reading(load_elsewhere)
    assert found == [{"cfg": "${mine}"}]


def test_an_old_checkpoint_of_another_plugin_names_what_is_missing(saved, tmp_path):
    with pytest.raises(InputError, match=r"'our_lab'.*--user-dir"):
        load_checkpoint(save_as_fairseq_0_9(saved, tmp_path / "old.pt", task="our_lab"))


def test_pickled_configuration_reads_as_omegaconf_reads_it(tmp_path):
    config = OmegaConf.create(
        {
            "common": {"seed": 7},
            "checkpoint": OmegaConf.structured(CheckpointConfig(model_parallel_size=1)),
            "optimization": {"lr": [0.5], "again": "${optimizer.lr}", "none": None},
            "optimizer": {
                "lr": "${optimization.lr}",
                "seed": "${common.seed}",
                "betas": "(0.9, 1)",
            },
        }
    )
    torch.save({"cfg": config}, tmp_path / "x.pt")
    assert read_safely(tmp_path / "x.pt")["cfg"] == OmegaConf.to_container(config, resolve=True)
    with pytest.raises(Exception, match="DictConfig"):
        torch.load(tmp_path / "x.pt", weights_only=True)


@pytest.mark.parametrize("layout", ["plain", "pickled", "old"])
@pytest.mark.parametrize(
    "text", ["${oc.env:HIDDEN}", "a$${oc.env:HIDDEN}", "'$' '{oc.env:HIDDEN}'"]
)
def test_settings_cannot_read_the_environment(saved, tmp_path, monkeypatch, layout, text):
    monkeypatch.setenv("HIDDEN", "the value")
    path = tmp_path / "x.pt"
    if layout == "old":
        saved["cfg"]["model"].wandb_project = text
        save_as_fairseq_0_9(saved, path)
    else:
        common = {"wandb_project": text}
        saved["cfg"]["common"] = OmegaConf.create(common) if layout == "pickled" else common
        torch.save(saved, path)
    found = load_checkpoint(path)["cfg"].common.wandb_project
    assert "oc.env:HIDDEN" in found and "${" not in found


def test_a_setting_that_fairseq_evaluates_runs_no_code(saved, toy_data, tmp_path):
    marker = tmp_path / "ran"
    saved["cfg"]["model"].adaptive_softmax_cutoff = f"__import__('os').mkdir({str(marker)!r})"
    torch.save(saved, tmp_path / "x.pt")
    task, _, _ = toy.build(toy_data, "--arch", "vmt_transformer_tiny", *toy.TINY)
    with pytest.raises(ValueError):
        models.build_model(load_checkpoint(tmp_path / "x.pt")["cfg"].model, task)
    assert not marker.exists()


def test_settings_that_never_end_are_refused(tmp_path):
    circle = []
    circle.append(circle)
    torch.save({"args": Namespace(circle=circle)}, tmp_path / "x.pt")
    with pytest.raises(InputError, match="not a fairseq checkpoint"):
        load_checkpoint(tmp_path / "x.pt")
    torch.save({"cfg": {"a": "${b}", "b": "${a}", "c": {"d": "${c}"}}}, tmp_path / "x.pt")
    assert read_safely(tmp_path / "x.pt")["cfg"] == {"a": "{b}", "b": "{a}", "c": {"d": "{c}"}}
