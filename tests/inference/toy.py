"""A word-for-word English-Chinese corpus that a one-layer model learns in seconds."""

import random

import torch

from tests.commands import run
from vmt_fairseq import compat
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data

WORDS = [
    {"red": "红", "black": "黑", "small": "小", "big": "大"},
    {"dog": "狗", "cat": "猫", "horse": "马", "bird": "鸟"},
    {"runs": "跑", "jumps": "跳", "sleeps": "睡", "eats": "吃"},
    {"today": "今", "often": "常"},
]
SIZES = (
    "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 64 --encoder-ffn-embed-dim 32 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4 --share-decoder-input-output-embed "
    "--encoder-normalize-before --decoder-normalize-before --encoder-learned-pos "
    "--decoder-learned-pos --max-source-positions 40 --max-target-positions 40"
)
TRAINING = (
    "--cpu --num-workers 0 --optimizer adam --lr 0.01 --adam-betas (0.9,0.98) --dropout 0 "
    "--batch-size 32 --criterion cross_entropy --disable-validation --log-format none"
)
TO_CONVERGENCE = "--max-epoch 15 --lr-scheduler polynomial_decay --total-num-update 150"


def split(name, videos, captions_each=5):
    choose = random.Random(name)
    source, target, ids = [], [], []
    for video in range(videos):
        for _ in range(captions_each):
            words = [choose.choice([*kind.items()]) for kind in WORDS[: choose.randint(2, 4)]]
            source.append(" ".join(english for english, _ in words))
            target.append("".join(chinese for _, chinese in words) + "。")
            ids.append(f"-{name}{video}_000001_000011")
    return Split(source, target, ids)


def write(out, splits, **options):
    options = {"source_lang": "en", "target_lang": "zh", "tokenized": False, **options}
    write_data(out, splits, vocab_size=(120, 20), **options)
    return out


def train(data, save_dir, options):
    run("fairseq-train", data, "--save-dir", save_dir, *f"{TRAINING} {options}".split())
    return save_dir / "checkpoint_last.pt"


def load(path):
    compat.allow_fairseq_checkpoints()
    return torch.load(path)


def edited(path, out, change):
    """A copy of a checkpoint, after `change` has had its contents."""
    state = load(path)
    change(state)
    torch.save(state, out)
    return out


def translate(*argv):
    return run("vmt", "translate", *argv).stdout.splitlines()


def generate(data, *argv, plugin=True):
    """fairseq-generate's (score, text) rows for the valid split, in input order."""
    options = "--gen-subset valid --beam 5 --lenpen 0.7 --remove-bpe sentencepiece --num-workers 0"
    # By default, fairseq-fixed on its own drops a last batch that is no multiple of eight.
    options += " --required-batch-size-multiple 1"
    options += " --user-dir vmt_fairseq" * plugin
    printed = run("fairseq-generate", data, "--cpu", *options.split(), *argv).stdout
    rows = [line[2:].split("\t") for line in printed.splitlines() if line.startswith("D-")]
    return [(float(score), text) for _, score, text in sorted(rows, key=lambda row: int(row[0]))]
