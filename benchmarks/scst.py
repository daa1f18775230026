"""Time and peak memory of an update, in separate `fairseq-train` runs on all of Multi30K.

    python benchmarks/scst.py DATA --start model.pt [--matcher M.pt --features F.h5] [--case NAME]

Every arm gets the same batches of 2,048 tokens, and a learning rate of zero. Two arms run
without the plugin: fairseq's cross-entropy, and SCST the usual way. `stock` starts from the
checkpoint, and decodes up to twice the length plus ten: the source's the usual way, and the
reference's in ours. `paper` is synthetic: random weights of the paper's size, and outputs of
16 tokens.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from setups import paper_sized_data

#: The first updates build the optimizer and fill the allocator, and are not timed.
WARM_UP = 2
UPDATES = {"stock": 40, "paper": 3}
FAIRSEQ_ALONE = [sys.executable, Path(__file__).with_name("usual_scst.py")]
WITH_PLUGIN = [sys.executable, "-m", "fairseq_cli.train", "--user-dir", "vmt_fairseq"]
CROSS_ENTROPY = ["--criterion", "label_smoothed_cross_entropy", "--label-smoothing", 0.1]
TINY = """--encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256
--encoder-attention-heads 4 --decoder-attention-heads 4 --encoder-normalize-before
--decoder-normalize-before --share-all-embeddings --dropout 0.15"""


def commands(case, args, scratch):
    ours = ["--criterion", "multimodal_scst"]
    if case == "stock":
        common = [args.data, *TINY.split(), "--finetune-from-model", args.start]
        lengths = {"max_len_a": 2, "max_len_b": 10}
    else:
        common = [paper_sized_data(args.data, scratch), "--share-decoder-input-output-embed"]
        lengths = {"min_len": 15, "max_len_b": 15}
        # Random weights score zero BLEU, and a zero advantage would skip the gradient pass.
        ours += ["--scst-max-len-a", 0, "--scst-max-len-b", 16, "--extra-rewards", "chrf=1"]
    common += ["--arch", "transformer", "--optimizer", "adam", "--lr", 0, "--max-tokens", 2048]
    common += ["--required-batch-size-multiple", 1, "--max-update", WARM_UP + UPDATES[case]]
    common += ["--log-format", "json", "--log-interval", 1, "--disable-validation"]
    common += ["--no-save", "--save-dir", scratch / "unused", "--distributed-world-size", 1]
    usual = ["--criterion", "usual_scst", "--lengths", json.dumps(lengths)]
    arms = {
        "cross-entropy, fairseq alone": [*FAIRSEQ_ALONE, *common, *CROSS_ENTROPY],
        "cross-entropy": [*WITH_PLUGIN, *common, "--task", "video_translation", *CROSS_ENTROPY],
        "SCST, the usual way": [*FAIRSEQ_ALONE, *common, *usual],
        "SCST": [*WITH_PLUGIN, *common, *ours, "--visual-weight", 0],
    }
    if args.matcher and case == "stock":
        visual = ["--task", "video_translation", "--matcher-path", args.matcher]
        visual += ["--video-features", args.features, "--missing-videos", "keep"]
        arms["SCST, both rewards"] = [*WITH_PLUGIN, *common, *ours, *visual]
    return arms


def measure(command):
    """Mean seconds between two updates' log lines, and the peak MiB of the training process."""
    process = subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    lines = [(time.perf_counter(), line) for line in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("".join(line for _, line in lines[-20:]))
    times = [moment for moment, line in lines if "train_inner" in line][WARM_UP - 1 :]
    return (times[-1] - times[0]) / (len(times) - 1), usage.ru_maxrss // 2**10


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="Multi30K, prepared like the checkpoint")
    parser.add_argument("--start", type=Path, required=True, help="the stock model")
    parser.add_argument("--matcher", type=Path)
    parser.add_argument("--features", type=Path)
    parser.add_argument("--case", choices=UPDATES, action="append")
    args = parser.parse_args()
    print("| case | update | seconds | peak MiB |\n|---|---|---|---|")
    for case in args.case or UPDATES:
        with tempfile.TemporaryDirectory() as folder:
            for arm, command in commands(case, args, Path(folder)).items():
                seconds, peak = measure(command)
                print(f"| {case} | {arm} | {seconds:.3f} | {peak:,} |", flush=True)


if __name__ == "__main__":
    main()
