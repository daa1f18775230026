"""Time and peak memory of whole updates inside fairseq's trainer.

    python benchmarks/scst.py DATA --start model.pt --matcher M.pt --features F.h5 [--case NAME]

The arms take turns on the same batches, with dropout off and a learning rate of zero.
`stock` uses the checkpoint and real sentences. The other cases are synthetic: random
weights and random tokens, with every output as long as its reference. On `stock`, decoding
stops at twice the length plus ten: the source's for the baseline, the reference's for ours.
"""

import argparse
import itertools
import json
import logging
import multiprocessing
import resource
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from usual_scst import UsualScst

from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.rl import Reward, register_reward


@dataclass(frozen=True)
class Case:
    arch: str
    updates: int
    tokens: int = 2048
    length: int | None = None
    vocabularies: tuple[int, int] | None = None


CASES = {
    "stock": Case("from_checkpoint", updates=30),
    "paper": Case("vmt_transformer", updates=2, length=16, vocabularies=(9594, 14305)),
    "batch-x10": Case("vmt_transformer_tiny", updates=2, tokens=20480, length=16),
    "length-x10": Case("vmt_transformer_tiny", updates=3, length=160),
    "both-x10": Case("vmt_transformer_tiny", updates=1, tokens=20480, length=160),
}
ARMS = ("cross-entropy", "usual", "bleu", "bleu+visual")


@register_reward("noise")
class Noise(Reward):
    """Random weights score zero BLEU, and a zero advantage would skip the gradient pass."""

    def __call__(self, candidates):
        return torch.rand(len(candidates.hypotheses))


def grown_dictionaries(data, sizes, folder):
    """A data folder whose dictionaries repeat the real ones up to `sizes`."""
    for lang, size in zip(("en", "de"), sizes, strict=True):
        symbols = [line.split()[0] for line in (data / f"dict.{lang}.txt").read_text().splitlines()]
        repeated = itertools.islice(itertools.cycle(symbols), size - 4)
        lines = [f"{symbol} 1 #fairseq:overwrite\n" for symbol in repeated]
        (folder / f"dict.{lang}.txt").write_text("".join(lines))
    return folder


def build_trainer(args, case, arm, scratch):
    data = args.data
    if case.vocabularies:
        data = grown_dictionaries(data, case.vocabularies, scratch)
    argv = [data, "--task", "video_translation", "-s", "en", "-t", "de", "--arch", case.arch]
    argv += ["--video-features", args.features, "--missing-videos", "drop", "--dropout", 0]
    argv += ["--optimizer", "adam", "--lr", 0, "--max-tokens", case.tokens, "--num-workers", 0]
    argv += ["--save-dir", scratch, "--bleu-tokenizer", "none", "--distributed-world-size", 1]
    if case.length is None:
        argv += ["--finetune-from-model", args.start]
    if arm in ("cross-entropy", "usual"):
        argv += ["--criterion", "label_smoothed_cross_entropy", "--label-smoothing", 0.1]
    else:
        argv += ["--criterion", "multimodal_scst", "--matcher-path", args.matcher]
        argv += ["--visual-weight", int(arm == "bleu+visual")]
        if case.length:
            argv += ["--scst-max-len-a", 0, "--scst-max-len-b", case.length]
            argv += ["--extra-rewards", "noise=1"]
    parsed = options.parse_args_and_arch(options.get_training_parser(), [*map(str, argv)])
    cfg = convert_namespace_to_omegaconf(parsed)
    torch.manual_seed(1)
    task = tasks.setup_task(cfg.task)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    if arm == "usual":
        lengths = {"max_len_a": 2, "max_len_b": 10}
        if case.length:
            lengths = {"min_len": case.length - 1, "max_len_b": case.length - 1}
        criterion = UsualScst(task, model, **lengths)
    trainer = Trainer(cfg, task, model, criterion)
    if case.length is None:
        trainer.load_checkpoint(str(args.start), reset_optimizer=True, reset_meters=True)
    return trainer


def make_batches(trainer, case, count):
    if case.length is None:
        # With --missing-videos drop, every sentence has a video to be scored against.
        epoch = trainer.get_train_iterator(epoch=1).next_epoch_itr()
        return list(itertools.islice(epoch, count))
    task, rows = trainer.task, case.tokens // case.length
    eos, store = task.target_dictionary.eos(), task.video_features

    def sentences(dictionary):
        tokens = torch.randint(4, len(dictionary), (rows, case.length))
        tokens[:, -1] = eos
        return tokens

    def batch():
        target = sentences(task.target_dictionary)
        net_input = {
            "src_tokens": sentences(task.source_dictionary),
            "src_lengths": torch.full((rows,), case.length),
            "prev_output_tokens": target.roll(1, dims=1),
        }
        video = VideoBatch.read(store, list(itertools.islice(store, rows)))
        sizes = {"nsentences": rows, "ntokens": target.numel()}
        return {
            "id": torch.arange(rows),
            "net_input": net_input,
            "target": target,
            "video": video,
        } | sizes

    return [batch() for _ in range(count)]


def timed_update(trainer, batch):
    started = time.perf_counter()
    if getattr(trainer.cfg.criterion, "visual_weight", 0):
        # Only this arm needs the features, so it pays for reading them.
        VideoBatch.read(trainer.task.video_features, batch["video"].ids)
    trainer.train_step([batch], raise_oom=True)
    if trainer.cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def measure_time(args, case, scratch):
    """Mean seconds an update, after a small one that builds the optimizer."""
    trainers = {arm: build_trainer(args, case, arm, scratch) for arm in ARMS}
    warm_up = Case(case.arch, 1, tokens=2 * (case.length or 0), length=case.length)
    (first,) = make_batches(trainers["bleu"], warm_up, 1)
    for trainer in trainers.values():
        timed_update(trainer, first)
    seconds = dict.fromkeys(ARMS, 0.0)
    for batch in make_batches(trainers["bleu"], case, case.updates):
        for arm, trainer in trainers.items():
            seconds[arm] += timed_update(trainer, batch) / case.updates
    return seconds


def measure_memory(args, case, arm, scratch):
    """Peak MiB of a process that runs only this arm."""
    quiet()
    trainer = build_trainer(args, case, arm, scratch)
    peak = 0
    for batch in make_batches(trainer, case, max(1, case.updates // 3)):
        timed_update(trainer, batch)
        if trainer.cuda:
            peak = max(peak, torch.cuda.max_memory_reserved() // 2**20)
    return peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10


def quiet():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="Multi30K, prepared like the checkpoint")
    parser.add_argument("--start", type=Path, required=True)
    parser.add_argument("--matcher", type=Path, required=True)
    parser.add_argument("--features", type=Path, required=True)
    parser.add_argument("--case", choices=CASES, action="append")
    args = parser.parse_args()
    quiet()
    # A fork server is small, so its children's peaks do not inherit this process's.
    context = multiprocessing.get_context("forkserver")
    for name in args.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            case, scratch, peaks = CASES[name], Path(folder), {}
            for arm in ("usual", "bleu"):
                with context.Pool(1) as pool:
                    peaks[arm] = pool.apply(measure_memory, (args, case, arm, scratch))
            seconds = measure_time(args, case, scratch)
        result = {
            "case": name,
            "threads": torch.get_num_threads(),
            "seconds": {arm: round(value, 3) for arm, value in seconds.items()},
            "speed_up": round(seconds["usual"] / seconds["bleu"], 2),
            "in_cross_entropy_updates": round(seconds["bleu"] / seconds["cross-entropy"], 2),
            "visual_extra_percent": round(100 * (seconds["bleu+visual"] / seconds["bleu"] - 1), 1),
            "peak_mib": peaks,
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
