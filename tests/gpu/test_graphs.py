"""Whole trainings on replayed graphs, and what happens when a graph cannot be trusted."""

import contextlib
import gc
import inspect
import os
import shutil
import weakref
from unittest import mock

import pytest
import torch
from fairseq import utils
from fairseq.optim.adam import Adam
from fairseq.optim.fp16_optimizer import FP16Optimizer

from tests import toy
from tests.gpu.updates import PRECISIONS, count_update, flat_weights, fresh_graphs, trainer_on
from vmt_fairseq.engine import graphs
from vmt_fairseq.engine.engine import DirectTransformer, Engine

START = "--task video_translation --finetune-from-model {translator}"
TEXT = f"{START} --arch from_checkpoint"
FUSION = (
    f"{START} --video-features {{features}} --missing-videos keep --arch fusion_from_checkpoint"
)
SMOOTHED = "--criterion label_smoothed_cross_entropy --label-smoothing 0.1"
RDROP = "--criterion label_smoothed_cross_entropy_with_rdrop --rdrop-alpha 2"
SCST = "--criterion multimodal_scst --visual-weight 0 --scst-samples 2 --scst-temperature 2"
#: Updates of one or two batches, whose shapes come back with other sentences in them.
UPDATES = [[range(0, 27, 3)], [range(2, 48, 3), range(3, 30, 3)], [range(1, 46, 3)]]


@pytest.fixture(scope="module")
def job(toy_data, toy_translator, gappy_features):
    paths = {"translator": toy_translator, "features": gappy_features}
    return lambda options: (toy_data, *(word.format(**paths) for word in options.split()))


def train(arguments, precision, *replaced):
    """How the weights moved, what was logged, the number of recordings, and the warnings."""
    with fresh_graphs() as (cache, warnings), contextlib.ExitStack() as stack:
        trainer = trainer_on(arguments, precision)
        for each in replaced:
            stack.enter_context(each)
        before, logs = flat_weights(trainer), []
        for batches in UPDATES:
            log = trainer.train_step([toy.batch(trainer.task, rows) for rows in batches])
            logs += [float(value) for _, value in sorted(log.items())]
        messages = [record.getMessage() for record in warnings]
        return flat_weights(trainer) - before, logs, len(cache.recordings()), messages


def assert_same_training(found, expected, tolerance):
    assert (found[0] - expected[0]).norm() < tolerance * expected[0].norm()
    assert found[1] == pytest.approx(expected[1], rel=tolerance, abs=0.002)


def ours_and_fairseqs(arguments, precision):
    ours = train(arguments, precision)
    loops = [(Adam, "step"), (utils, "clip_grad_norm_")]
    loops += [(FP16Optimizer, f"_sync_{x}") for x in ("fp16_grads_to_fp32", "fp32_params_to_fp16")]
    originals = [mock.patch.object(*each, inspect.unwrap(getattr(*each))) for each in loops]
    general = mock.patch("vmt_fairseq.engine.engine.obstacle", return_value="this is the control")
    return ours, train(arguments, precision, general, *originals)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_updates_equal_fairseqs_own_loops(gpu, job, precision):
    # A large epsilon keeps Adam from blowing up the rounding of gradients that are near zero.
    adam = "--optimizer adam --lr 0.03 --adam-eps 1e-2 --weight-decay 0.02 --clip-norm 0.5"
    ours, fairseqs = gpu(ours_and_fairseqs, job(f"{TEXT} {SMOOTHED} {adam}"), precision)
    assert_same_training(ours, fairseqs, 1e-3 if precision == "float32" else 0.05)
    assert ours[2:] == (2, []) and fairseqs[2] == 0


def test_so_do_those_of_a_model_whose_stacks_share_their_embeddings(gpu, toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    shutil.copy(data / "dict.de.txt", data / "dict.en.txt")
    options = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
    options += ["--share-all-embeddings", "--lr", 0.05]
    ours, fairseqs = gpu(ours_and_fairseqs, (data, *options), "float32")
    assert_same_training(ours, fairseqs, 1e-3)
    assert ours[2:] == (2, [])


def with_and_without_graphs(arguments):
    return [train((*arguments, *more), "float32") for more in ([], ["--no-cuda-graphs"])]


@pytest.mark.parametrize(
    "options",
    [
        f"{FUSION} --fusion gated {RDROP} --dropout 0.2 --attention-dropout 0.2",
        f"{FUSION} --fusion hierarchical {SCST} --scst-dropout 0.2 --xe-weight 0.1 --kl-weight 0.1",
    ],
    ids=["rdrop", "scst"],
)
def test_graphs_change_nothing_even_with_dropout(gpu, job, options):
    replayed, plain = gpu(with_and_without_graphs, job(f"{options} --lr 0.05"))
    assert_same_training(replayed, plain, 1e-3)
    assert replayed[2] >= 2 and plain[2] == 0 and not replayed[3]


def encodings_of_an_update(arguments):
    found, encode = [], DirectTransformer.encode

    def recording(*args):
        source = encode(*args)
        found.append(source.keys_values[0][0].detach().cpu())
        return source

    with fresh_graphs(), mock.patch.object(DirectTransformer, "encode", recording):
        trainer = trainer_on(arguments, "float32")
        trainer.train_step([toy.batch(trainer.task, range(3))])
    return found


def test_sampling_and_scoring_see_the_same_encoder_dropout(gpu, job):
    options = f"{TEXT} {SCST} --lr 0 --no-cuda-graphs --scst-dropout"
    *_, sampled, scored = gpu(encodings_of_an_update, job(f"{options} 0.3"))
    torch.testing.assert_close(sampled, scored)
    assert not torch.allclose(scored, gpu(encodings_of_an_update, job(f"{options} 0"))[-1])


def train_with_fault(arguments, fault):
    full = torch.cuda.OutOfMemoryError("CUDA out of memory")
    faults = {
        "recording": mock.patch.object(graphs.GraphCache, "_capturing", side_effect=full),
        "replay": mock.patch.object(graphs.GraphCache, "_replay_stage"),
        "memory": mock.patch.object(graphs, "available_memory", return_value=-1),
        "shapes": mock.patch.object(graphs, "MAX_SHAPES", 1),
    }
    return train(arguments, "float32", *([faults[fault]] if fault else []))


@pytest.mark.parametrize(
    ("fault", "recordings", "message"),
    [
        ("recording", 0, "CUDA out of memory"),
        ("replay", 0, "a replay gave other results than an eager run"),
        ("memory", 0, "they would hold more than half of the GPU's free memory"),
        ("shapes", 1, None),
    ],
)
def test_training_goes_on_without_a_graph_and_says_why(gpu, job, fault, recordings, message):
    arguments = job(f"{TEXT} {SMOOTHED} --lr 0.05")
    found, expected = (gpu(train_with_fault, arguments, each) for each in (fault, None))
    assert_same_training(found, expected, 1e-3)
    assert found[2:] == (recordings, [f"going on without CUDA graphs: {message}"] * bool(message))


def recordings_after_a_failure(arguments):
    """`finetune` restores `enabled` when it ends, which must not bring failed graphs back."""
    with fresh_graphs() as (cache, warnings):
        trainer = trainer_on(arguments, "float32")
        batch = toy.batch(trainer.task, range(4))
        with (
            mock.patch.object(cache, "enabled", True),
            mock.patch.object(graphs, "available_memory", return_value=-1),
        ):
            trainer.train_step([batch])
        trainer.train_step([batch])
        return len(cache.recordings()), len(warnings)


def test_graphs_that_failed_are_not_tried_again(gpu, job):
    assert gpu(recordings_after_a_failure, job(f"{TEXT} {SMOOTHED}")) == (0, 1)


def two_passes_before_a_backward_one(arguments):
    with fresh_graphs():
        trainer = trainer_on(arguments, "float32")
        criterion = trainer.task._on_engine(trainer.criterion)
        batches = (utils.move_to_cuda(toy.batch(trainer.task, x)) for x in (range(4), range(9)))
        sum(criterion(trainer.model, batch)[0] for batch in batches).backward()


def test_a_backward_pass_on_overwritten_memory_is_refused(gpu, job):
    with pytest.raises(RuntimeError, match="Pass --no-cuda-graphs"):
        gpu(two_passes_before_a_backward_one, job(f"{TEXT} {SMOOTHED}"))


def lives_of_a_graph(arguments):
    """Whether it survives its model: in a forked worker, and in the process itself."""
    with fresh_graphs() as (cache, _):
        trainer = trainer_on(arguments, "float32")
        trainer.train_step([toy.batch(trainer.task, range(4))])
        graph = weakref.ref(cache.recordings()[0].graphs[0])
        engine = weakref.ref(Engine.of(trainer.get_model()))
        child = os.fork()
        if not child:
            cache._recordings.clear()
            os._exit(graph() is None)
        survived = os.waitpid(child, 0)[1] == 0
        del trainer
        gc.collect()
        return survived, graph() is not None or engine() is not None


def test_graphs_end_with_their_model_but_never_in_a_forked_worker(gpu, job):
    assert gpu(lives_of_a_graph, job(f"{TEXT} {SMOOTHED}")) == (True, False)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("criterion", "most"), [(SMOOTHED, 100), (SCST, 300)], ids=["xe", "scst"])
def test_the_host_starts_few_operators_in_an_update(gpu, job, criterion, most, precision):
    options = f"{TEXT} {criterion} --optimizer adam --clip-norm 1"
    operators = gpu(count_update, job(options), precision).operators
    assert operators.total() <= most, operators
