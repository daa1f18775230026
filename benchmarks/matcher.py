"""The host's work for one update of the matcher, and for one visual reward, at VATEX's size.

    python benchmarks/matcher.py DATA [--float16]

DATA comes from `vmt prepare vatex`. Each of its videos gets 32 x 1,024 random features, which
take 128 KiB of scratch space and are read from the system's cache. Times are medians of CPU time.
Operators and waits are counted on the GPU, or on the tests' simulated one if there is none.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from torch.utils.data import DataLoader

import vmt_fairseq.plugin  # noqa: F401
from vmt_fairseq.data.features.writing import Entry, write_features
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.rl import Candidates, RewardContext
from vmt_fairseq.rl.visual_reward import MatcherCosine

sys.path.append(str(Path(__file__).parents[1]))
from tests.gpu.counting import counting
from tests.gpu.device import provide

VIDEO_SHAPE = (32, 1024)
BATCH, BATCHES, HYPOTHESES = 128, 40, 5
#: The matcher of examples/vatex/recipe.yaml.
RECIPE = f"""--task video_matching --arch video_matcher --criterion contrastive_ranking
--captions parallel --batch-size {BATCH} --optimizer adam --lr 2e-4 --clip-norm 2"""


def write_random_features(data, path, dtype):
    rng = np.random.default_rng(0)
    videos = dict.fromkeys(PreparedData(data).ids("train"))
    entries = (Entry(video, rng.random(VIDEO_SHAPE).astype(dtype), video) for video in videos)
    write_features(path, entries)
    return path


def configure(data, features):
    argv = [data, *RECIPE.split(), "--video-features", features, "--distributed-world-size", 1]
    argv += ["--save-dir", features.with_name("unused"), "--no-save-optimizer-state"]
    args = options.parse_args_and_arch(options.get_training_parser(), [*map(str, argv)])
    return convert_namespace_to_omegaconf(args)


def milliseconds(function, inputs):
    """The median CPU time of `function` over `inputs`."""
    times = []
    for each in inputs:
        start = time.process_time()
        function(each)
        times.append(1000 * (time.process_time() - start))
    return median(times)


def loader_times(dataset, batches):
    """The worker's time includes sending a batch, and the trainer's includes letting go of it."""

    def read(batch):
        for video in {dataset.videos[index] for index in batch}:
            dataset.store[video]

    def collate(batch):
        return dataset.collater(batch), time.process_time()

    workers = {"num_workers": 1, "multiprocessing_context": "fork"}
    loader = iter(DataLoader(dataset, batch_sampler=batches, collate_fn=collate, **workers))
    # On a GPU, a thread copies each batch into pinned memory, which torch uses again and again.
    pinned, worker_clock = torch.zeros(BATCH, *VIDEO_SHAPE), []

    def receive(_):
        sample, clock = next(loader)
        features = sample["video"].features
        pinned[: len(features)] = features
        worker_clock.append(clock)

    receiving = milliseconds(receive, batches)
    return {
        "worker: a whole batch": 1000 * np.median(np.diff(worker_clock)),
        "worker: of that, reading and checking features": milliseconds(read, batches),
        "trainer: receiving a batch and copying it": receiving,
    }


def hypotheses_of(dataset, batch):
    """Other captions stand for the hypotheses."""
    texts = dataset.captions[0].texts
    return [texts[index - number] for index in batch for number in range(HYPOTHESES)]


def reward_times(task, batches):
    [lang], dataset = task.vocabulary.langs, task.dataset("train")
    hypotheses = [hypotheses_of(dataset, batch) for batch in batches]
    splitting = milliseconds(lambda texts: task.vocabulary.encode(texts, lang), hypotheses)
    return {"visual reward: splitting hypotheses into subwords": splitting}


def candidates_of(dataset, batch):
    sample = dataset.collater(batch)
    sample["target"] = sample["net_input"]["tokens"].cuda()
    hypotheses = hypotheses_of(dataset, batch)
    sentences = np.repeat(range(len(batch)), HYPOTHESES).tolist()
    return Candidates(hypotheses, hypotheses, sentences, sample)


def visual_reward(trainer, path):
    trainer.save_checkpoint(str(path), {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}})
    cfg = SimpleNamespace(matcher_path=path, matcher_features=None, skip_matcher_check=True)
    manifest = trainer.task.data.manifest
    return MatcherCosine(
        RewardContext(trainer.task, cfg, "char", manifest.target_lang, manifest.tokenized)
    )


def second_call(function):
    """The first call also moves weights and builds the optimiser."""
    function()
    with counting() as counts:
        function()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="VATEX, prepared")
    parser.add_argument("--float16", action="store_true", help="store features in half precision")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        dtype = np.float16 if args.float16 else np.float32
        cfg = configure(args.data, write_random_features(args.data, Path(folder, "f.h5"), dtype))
        task = tasks.setup_task(cfg.task)
        provide()
        model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
        trainer = Trainer(cfg, task, model, criterion)
        task.load_dataset("train")
        dataset = task.dataset("train")
        np.random.seed(1)
        batches = dataset.ordered_indices()[: BATCH * BATCHES].reshape(-1, BATCH).tolist()
        print("| for a batch | ms of CPU time |\n|---|---|")
        for name, value in (loader_times(dataset, batches) | reward_times(task, batches)).items():
            print(f"| {name} | {value:.1f} |", flush=True)

        sample, candidates = dataset.collater(batches[0]), candidates_of(dataset, batches[0])
        on_gpu, reward = utils.move_to_cuda(sample), visual_reward(trainer, Path(folder, "m.pt"))
        steps = {
            "matcher: forward and backward": lambda: criterion(model, on_gpu)[0].backward(),
            "matcher: a whole update": lambda: trainer.train_step([sample]),
            f"visual reward for {BATCH} x {HYPOTHESES} hypotheses": lambda: reward(candidates),
        }
        print("\n| on the GPU | operators | waits |\n|---|---|---|")
        for name, counts in zip(steps, map(second_call, steps.values()), strict=True):
            print(f"| {name} | {counts.operators.total()} | {counts.waits.total()} |", flush=True)


if __name__ == "__main__":
    main()
