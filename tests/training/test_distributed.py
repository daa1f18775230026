"""Two real processes against one that does the work of both."""

import json
import signal
import socket
import sys

import pytest
import torch

from tests import toy
from tests.commands import Running, run
from tests.launchers import sbatch, srun, torchrun
from tests.training.trainers import TRANSLATION
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data

BACKENDS = ["legacy_ddp", "pytorch_ddp"]
GLOO = ["--distributed-backend", "gloo"]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def start(data, folder, *options):
    folder.mkdir(exist_ok=True)
    argv = [data, "--user-dir", "vmt_fairseq", *toy.QUICK, "--log-interval", 1, *options]
    argv += ["--required-batch-size-multiple", 1]
    return Running("tests.workers:train", *argv, cwd=folder)


def on_two_ranks(data, folder, backend, *options):
    group = ["--distributed-world-size", 2, "--distributed-no-spawn", "--ddp-backend", backend]
    group += [*GLOO, "--distributed-init-method", f"file://{folder}/group"]
    ranks = [start(data, folder, *options, *group, "--distributed-rank", rank) for rank in (0, 1)]
    master, _ = (rank.wait() for rank in ranks)
    return master


@pytest.fixture
def scst(toy_translator, toy_features, toy_matcher):
    return [
        *("--task", "video_translation", "--criterion", "multimodal_scst", "--arch"),
        *("from_checkpoint", "--finetune-from-model", toy_translator, "--optimizer", "sgd"),
        *("--lr", 0.01, "--video-features", toy_features, "--matcher-path", toy_matcher),
    ]


@pytest.fixture
def matcher(toy_features):
    options = ["--video-features", toy_features, "--captions", "parallel", "--dropout", 0]
    return [*toy.MATCHER, *options, "--optimizer", "sgd"]


@pytest.fixture
def linked(matcher):
    return [*matcher, "--langs", "en,de", "--caption-to-caption", 0.5]


@pytest.fixture
def tuning(toy_translator, tmp_path):
    # Whole batches lack a video.
    features = toy.write_features(tmp_path / "f.h5", without={f"train{n}" for n in range(40)})
    options = ["--task", "video_translation", "--finetune-from-model", toy_translator]
    return [
        *options,
        "--video-features",
        features,
        "--missing-videos",
        "keep",
        "--optimizer",
        "sgd",
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["--arch", "imagination_from_checkpoint", "--criterion", "imagination"],
        [
            "--arch",
            "imagination_from_checkpoint",
            "--criterion",
            "multimodal_scst",
            *("--visual-weight", 0, "--xe-weight", 0.1, "--checkpoint-activations"),
        ],
        ["--arch", "fusion_from_checkpoint", "--fusion", "hierarchical"],
        ["--arch", "fusion_from_checkpoint", "--fusion", "gated"],
        [],
    ],
    ids=["imagination", "imagination-scst", "hierarchical", "gated", "caption-to-caption"],
)
def test_ranks_stay_in_step_when_a_batch_leaves_weights_unused(
    toy_data, tuning, linked, tmp_path, options
):
    options = [*(tuning if options else linked), *options, "--batch-size", 4, "--max-update", 6]
    on_two_ranks(toy_data, tmp_path, "pytorch_ddp", *options, "--disable-validation", "--no-save")
    first, second = (torch.load(tmp_path / f"weights{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("job", ["scst", "matcher"])
def test_two_ranks_equal_one_that_accumulates(toy_data, tmp_path, request, job):
    # Seven batches, the last one short: rank 1 ends each epoch on a real batch and a dummy.
    options = [*request.getfixturevalue(job), "--batch-size", 7, "--max-epoch", 2]
    alone = start(toy_data, tmp_path / "alone", *options, "--update-freq", 4).wait()
    expected = torch.load(tmp_path / "alone/weights0.pt")
    # The heartbeat adds one more wrapper round the model.
    ranks = ["--update-freq", 2, "--heartbeat-timeout", 100]
    for backend in BACKENDS:
        together = on_two_ranks(toy_data, tmp_path / backend, backend, *options, *ranks)
        first, second = (torch.load(tmp_path / backend / f"weights{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(first, expected, rtol=0, atol=1e-5)
        # A fine-tuning also validates its start.
        for tag, count in (("train_inner", 4), ("valid", 3 if job == "scst" else 2)):
            records = list(zip(toy.logged(together, tag), toy.logged(alone, tag), strict=True))
            assert len(records) == count
            for ours, theirs in records:
                timings = {"wps", "ups", "wall", "train_wall"}
                skipped = timings | ({"wpb", "bsz"} if tag == "valid" else {"epoch", "update"})
                for name in theirs.keys() - skipped:
                    assert ours[name] == pytest.approx(theirs[name], abs=2e-3), name


def test_ranks_average_the_gradients_that_a_gpu_hands_over(toy_data, tmp_path, monkeypatch):
    options = [*TRANSLATION, "--optimizer", "sgd", "--lr", 0.1, "--dropout", 0, "--no-save"]
    options += ["--batch-size", 7, "--max-update", 2, "--disable-validation"]
    start(toy_data, tmp_path / "alone", *options, "--update-freq", 4).wait()
    monkeypatch.setenv("AS_IF_REPLAYED", "1")
    expected = torch.load(tmp_path / "alone/weights0.pt")
    for backend in BACKENDS:
        on_two_ranks(toy_data, tmp_path / backend, backend, *options, "--update-freq", 2)
        for rank in (0, 1):
            found = torch.load(tmp_path / backend / f"weights{rank}.pt")
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
            assert (tmp_path / backend / f"replayed{rank}").exists()


def test_ranks_draw_the_samples_of_one_that_accumulates_even_for_one_id(
    toy_data, toy_translator, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONE_ID", "1")
    same = Split(["red dog runs"] * 16, ["rot Hund läuft"] * 16)
    data, langs = tmp_path / "data", {"source_lang": "en", "target_lang": "de"}
    write_data(data, {"train": same, "valid": same}, **langs, tokenized=False, like=toy_data)
    options = ["--arch", "from_checkpoint", "--finetune-from-model", toy_translator]
    options += ["--criterion", "multimodal_scst", "--visual-weight", 0, "--extra-rewards", "spy=1"]
    options += ["--optimizer", "sgd", "--batch-size", 8, "--max-update", 1, "--disable-validation"]
    options += ["--scst-temperature", 2]
    on_two_ranks(data, tmp_path, "legacy_ddp", *options)
    start(data, tmp_path / "alone", *options, "--update-freq", 2).wait()
    first, second = (json.loads((tmp_path / f"hypotheses{r}.jsonl").read_text()) for r in (0, 1))
    # The greedy translation comes first.
    assert first[0] == second[0] and first[1:] != second[1:]
    alone = (tmp_path / "alone/hypotheses0.jsonl").read_text().splitlines()
    assert [*map(json.loads, alone)] == [first, second]


@pytest.mark.parametrize("job", ["scst", "matcher", "linked"])
def test_killed_run_ends_with_the_same_weights(toy_data, tmp_path, monkeypatch, request, job):
    options = [*request.getfixturevalue(job), "--optimizer", "adam", "--lr", 1e-3, "--dropout", 0.2]
    options += [
        "--batch-size",
        24 if job == "linked" else 12,
        "--max-update",
        11,
        "--save-interval-updates",
        3,
    ]
    options += ["--disable-validation", "--num-workers", 1]
    start(toy_data, tmp_path / "whole", *options).wait()

    # The last checkpoint is then from the middle of the second epoch.
    monkeypatch.setenv("KILL_AT_UPDATE", "7")
    killed = start(toy_data, tmp_path / "killed", *options, "--num-workers", 0).wait(check=False)
    assert killed.returncode == -signal.SIGKILL
    monkeypatch.delenv("KILL_AT_UPDATE")
    resumed = start(toy_data, tmp_path / "killed", *options).wait()
    assert toy.logged(resumed, "train_inner")[0]["num_updates"] == 7
    if job == "scst":
        # A kill can also come between the last save and the exit, which is the same for any task.
        assert not toy.logged(start(toy_data, tmp_path / "killed", *options).wait(), "train_inner")
    found = [torch.load(tmp_path / name / "weights0.pt") for name in ("whole", "killed")]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_low_precision_update_follows_the_full_one(toy_data, toy_translator, scst, tmp_path):
    """On a CPU, fairseq cannot flatten gradients, and --amp runs but casts nothing."""
    options = [*scst, "--batch-size", 48, "--max-update", 1, "--disable-validation"]
    before, steps = toy.weights(toy_translator), []
    half = ["--fp16", "--fp16-init-scale", 4, "--fp16-no-flatten-grads"]
    for name, extra in (("full", []), ("fp16", half), ("amp", ["--amp"])):
        start(toy_data, tmp_path / name, *options, "--lr", 1, *extra).wait()
        after = torch.load(tmp_path / name / "weights0.pt")
        trained = [key for key in before if key.endswith(("weight", "bias"))]
        steps.append(torch.cat([(after[key].float() - before[key]).flatten() for key in trained]))
    for low in steps[1:]:
        assert torch.cosine_similarity(steps[0], low, dim=0) > 0.9


@pytest.fixture
def meeting_port(monkeypatch):
    """Hosts the ranks' store, as torchrun does. Rank 0 would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=False,
    )
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("USE_LIBUV", "0")
    yield store.port


# fairseq imports a user's folder before it launches, and again in each rank that it spawns.
TWO_GPUS = """
import torch
import vmt_fairseq.plugin
from tests.workers import instrument

torch.cuda.device_count = lambda: 2
instrument()
"""


def test_fairseqs_own_launch_in_a_batch_script_starts_each_loader_once(
    toy_data, matcher, tmp_path, monkeypatch, meeting_port
):
    options = [*matcher, "--batch-size", 8, "--max-epoch", 3, "--no-save"]
    start(toy_data, tmp_path / "alone", *options, "--update-freq", 2).wait()

    for name, value in sbatch(tasks=4).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "two_gpus").mkdir()
    (tmp_path / "two_gpus/__init__.py").write_text(TWO_GPUS)
    options += [*toy.QUICK, "--num-workers", 1, "--required-batch-size-multiple", 1, *GLOO]
    options += ["--distributed-world-size", 2, "--distributed-port", meeting_port]
    run("fairseq-train", toy_data, "--user-dir", tmp_path / "two_gpus", *options, cwd=tmp_path)

    expected = torch.load(tmp_path / "alone/weights0.pt")
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"weights{rank}.pt"), expected)
        # One loader for training and one for validation, in three epochs.
        assert (tmp_path / f"loaders{rank}.txt").read_text().split() == ["fork", "fork"]


def test_torchrun_needs_no_world_size(toy_data, matcher, tmp_path, monkeypatch, meeting_port):
    options = [*matcher, "--batch-size", 8, "--max-update", 2, "--disable-validation", "--no-save"]
    start(toy_data, tmp_path / "alone", *options, "--update-freq", 2).wait()
    ranks = []
    for rank in (0, 1):
        for name, value in torchrun(rank, of=2, port=meeting_port).items():
            monkeypatch.setenv(name, value)
        ranks.append(start(toy_data, tmp_path, *options, *GLOO))
    for each in ranks:
        each.wait()
    expected = torch.load(tmp_path / "alone/weights0.pt")
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"weights{rank}.pt"), expected)


def test_tasks_that_would_train_separate_copies_stop(toy_data, matcher, tmp_path, monkeypatch):
    for name, value in srun(0, tasks=2, nodes=2).items():
        monkeypatch.setenv(name, value)
    finished = start(toy_data, tmp_path, *matcher, "--max-update", 1).wait(check=False)
    assert finished.returncode and "each would train a separate copy" in finished.stderr
    assert not (tmp_path / "weights0.pt").exists()
