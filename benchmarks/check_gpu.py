"""Run the GPU's tests, then time whole `fairseq-train` runs and beam search on it.

    python -m benchmarks.check_gpu [--data DATA]

It needs no network. Weights are random, and every output runs to the length of its source or its
reference. The corpus is synthetic, with lengths like Multi30K's, and fairseq batches it as it would
any other. `--data` takes prepared English-German data instead. The table goes to standard
output, and all else to standard error.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from fairseq.data import indexed_dataset
from tqdm import tqdm

from tests.commands import Running

TEST_SECONDS, JOB_SECONDS = 420, 180
GPU_TESTS = ["tests", "-k", "gpu or cuda or cudnn"]
SPECIAL_SYMBOLS, END_MARK = 4, 2


@dataclass(frozen=True)
class Size:
    options: str
    vocabularies: tuple[int, int]
    pairs: int = 29_000
    mean_length: int = 16
    updates: int = 400


SIZES = {
    "paper": Size("--arch vmt_transformer --max-tokens 2048", (9594, 14305)),
    "tiny": Size("--arch vmt_transformer_tiny --max-tokens 4096", (5000, 5000)),
    "toy": Size(
        "--arch vmt_transformer_tiny --max-tokens 16 --encoder-layers 1 --decoder-layers 1",
        (40, 50),
        pairs=16,
        mean_length=3,
        updates=2,
    ),
}
#: fairseq alone lacks the names of our architectures.
STOCK = {
    "vmt_transformer": "transformer --share-decoder-input-output-embed",
    "vmt_transformer_tiny": "transformer --share-decoder-input-output-embed --encoder-layers 4 "
    "--decoder-layers 4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4 --encoder-normalize-before "
    "--decoder-normalize-before",
}
TRAINING = "--fp16 --fp16-init-scale 1 --optimizer adam --lr 0 --distributed-world-size 1 --no-save"
TRAINING += " --disable-validation --log-format json"
PLUGIN = "--user-dir vmt_fairseq --task video_translation"
CROSS_ENTROPY = "--criterion label_smoothed_cross_entropy --label-smoothing 0.1"
USUAL_SCST = '--criterion usual_scst --lengths {"max_len_a":1,"max_len_b":0}'
SCST = "--criterion multimodal_scst --visual-weight 0 --bleu-tokenizer none --scst-max-len-a 1"
SCST += " --scst-max-len-b 1"


def run_tests(selection):
    """Whether they passed, in a few words."""
    command = [sys.executable, "-m", "pytest", "-q", *selection]
    try:
        finished = subprocess.run(command, stdout=sys.stderr, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired:
        return f"did not end in {TEST_SECONDS} s"
    return "FAILED" if finished.returncode else "passed"


def write_corpus(folder, size):
    rng = np.random.default_rng(0)
    # In Multi30K a source's length varies by a third, and its target's by a sixth more.
    sources = rng.gamma(9, size.mean_length / 9, size.pairs)
    targets = sources * rng.lognormal(0, 0.17, size.pairs)
    for lang, symbols, lengths in zip(
        ("en", "de"), size.vocabularies, (sources, targets), strict=True
    ):
        lines = [f"▁w{number} 1\n" for number in range(symbols - SPECIAL_SYMBOLS)]
        (folder / f"dict.{lang}.txt").write_text("".join(lines), encoding="utf-8")
        rows = indexed_dataset.make_builder(f"{folder}/train.en-de.{lang}.bin", "mmap", symbols)
        for length in lengths.astype(int).clip(min=1):
            rows.add_item(torch.tensor([*rng.integers(SPECIAL_SYMBOLS, symbols, length), END_MARK]))
        rows.finalize(f"{folder}/train.en-de.{lang}.idx")
    return folder


def jobs(data, size, scratch):
    """For each row of the table, the commands of the usual way and of ours."""
    model = re.sub(r"vmt_\w+", lambda name: STOCK[name[0]], size.options)
    common = [data, "-s", "en", "-t", "de", "--save-dir", scratch, *model.split()]

    def train(options, updates=size.updates):
        return [
            "benchmarks.gpu_jobs:train",
            *common,
            *f"{TRAINING} {options}".split(),
            "--max-update",
            updates,
        ]

    def searches(sentences):
        options = [sentences, *common, "--max-update", size.updates]
        return [["benchmarks.gpu_jobs:search", whose, *options] for whose in ("fairseq", "ours")]

    return {
        "cross-entropy update": [train(CROSS_ENTROPY), train(f"{PLUGIN} {CROSS_ENTROPY}")],
        # The usual way has nothing to record, and takes a second an update.
        "SCST update": [train(USUAL_SCST, max(size.updates // 20, 2)), train(f"{PLUGIN} {SCST}")],
        "beam search, 128 sentences": searches(128),
        "beam search, one sentence": searches(1),
    }


def figures(command):
    finished = Running("tests.gpu.device:command", *command).wait(timeout=JOB_SECONDS)
    for line in re.findall(r".*(?:without CUDA graphs|on the general path).*", finished.output):
        print(line, file=sys.stderr)
    return json.loads(re.findall(r'^\{"ms".*', finished.stdout, re.M)[-1])


def table(sizes, data):
    lines = [
        "| size | | ms, the usual way | ms, ours | speed-up | MiB, the usual way | MiB, ours |"
    ]
    lines.append("|---|---|--:|--:|--:|--:|--:|")
    for name in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            corpus = data or write_corpus(Path(scratch), SIZES[name])
            for job, commands in tqdm(
                jobs(corpus, SIZES[name], scratch).items(), name, disable=None
            ):
                usual, ours = map(figures, commands)
                times = f"{usual['ms']:.1f} | {ours['ms']:.1f} | {usual['ms'] / ours['ms']:.1f}×"
                lines.append(f"| {name} | {job} | {times} | {usual['MiB']:,} | {ours['MiB']:,} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES, nargs="+", default=["paper", "tiny"])
    parser.add_argument("--data", type=Path)
    parser.add_argument(
        "--tests", nargs="*", default=GPU_TESTS, help="the tests to run; give none to skip them"
    )
    args = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    # Tests and jobs fork, which fails once anything has asked CUDA itself whether it is there.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. `make test` uses a simulated one.")
    outcome = run_tests(args.tests) if args.tests else "were skipped"
    timings = table(args.size, args.data)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, `--fp16`, "
        f"{args.data or 'a synthetic corpus'}. The tests {outcome}.\n\n{timings}"
    )
    sys.exit(outcome not in ("passed", "were skipped"))


if __name__ == "__main__":
    main()
