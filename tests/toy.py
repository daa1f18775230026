"""A synthetic corpus with videos, and helpers for training tiny models on it."""

import copy
import functools
import itertools
import json
import re

import h5py
import numpy as np
import pytest
import torch

from tests.commands import run

COLOURS = {"red": "rot", "blue": "blau", "green": "grün", "black": "schwarz"}
ANIMALS = {"dog": "Hund", "cat": "Katze", "bird": "Vogel", "horse": "Pferd"}
ACTIONS = {"runs": "läuft", "sleeps": "schläft gern", "eats": "frisst sehr viel"}
SCENES = list(itertools.product(COLOURS, ANIMALS, ACTIONS))
WORDS = COLOURS | ANIMALS | ACTIONS

TINY = [
    *("--encoder-layers", 1, "--decoder-layers", 2, "--encoder-embed-dim", 32),
    *("--encoder-ffn-embed-dim", 32, "--encoder-attention-heads", 4),
    *("--decoder-attention-heads", 4),
]
MATCHER = [
    *("--task", "video_matching", "--arch", "video_matcher_tiny", "--hidden-dim", 16),
    *("--word-dim", 16, "--joint-dim", 16, "--criterion", "contrastive_ranking"),
    *("--summed-hinge-updates", 30, "--optimizer", "adam", "--lr", 0.02, "--batch-size", 32),
]
CAPTIONER = ["--task", "video_captioning", "--arch", "video_captioner_tiny", *TINY]
QUICK = ["--cpu", "--num-workers", 0, "--log-format", "json"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def write_data(folder, *, vocab_size=200, tokenized=False):
    """48 scenes. Validation describes the same scenes in other videos."""
    from vmt_fairseq.data.corpus import Split
    from vmt_fairseq.data.text.form import to_form
    from vmt_fairseq.data.writing import write_data

    source = [" ".join(scene) for scene in SCENES]
    target = [" ".join(WORDS[word] for word in scene) for scene in SCENES]
    target = to_form(target, "de", tokenized=tokenized)
    splits = {
        split: Split(source, target, [f"{split}{index}" for index in range(len(SCENES))])
        for split in ("train", "valid")
    }
    splits["train"].captions = {"de": list(zip(splits["train"].ids, target, strict=True))}
    langs = {"source_lang": "en", "target_lang": "de"}
    write_data(folder, splits, **langs, tokenized=tokenized, vocab_size=vocab_size)
    return folder


def write_features(path, *, without=()):
    """One to three noisy segments that show the scene's three words."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for split, (index, scene) in itertools.product(("train", "valid"), enumerate(SCENES)):
            shown = np.array([word in scene for word in WORDS], dtype=np.float32)
            segments = shown + rng.normal(0, 0.05, (1 + index % 3, len(WORDS)))
            if f"{split}{index}" not in without:
                file[f"{split}{index}"] = segments.astype(np.float32)
    return path


def train(data, save_dir, *options, check=True):
    argv = [data, "--user-dir", "vmt_fairseq", "--save-dir", save_dir, *QUICK, *options]
    return run("fairseq-train", *argv, check=check, cwd=save_dir.parent)


def logged(finished, tag):
    """The records that fairseq printed under `tag`, with numbers as floats."""
    lines = re.findall(rf"\| {tag} \| (\{{.*\}})", finished.output)
    return [
        {key.removeprefix(f"{tag}_"): float(value) for key, value in json.loads(line).items()}
        for line in lines
    ]


def weights(path):
    from vmt_fairseq.models.checkpoint import load_checkpoint

    found = load_checkpoint(path)["model"]
    # Meta's fairseq saves a buffer that it never fills.
    for name in (name for name in found if name.endswith("._float_tensor")):
        found[name].zero_()
    return found


def training_config(*argv):
    """fairseq takes half a second to make one, so each is remembered."""
    words = tuple(map(str, argv))
    # What a checkpoint holds may change from one call to the next.
    make = _config.__wrapped__ if "--finetune-from-model" in words else _config
    return copy.deepcopy(make(words))


@functools.cache
def _config(words):
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    import vmt_fairseq.plugin  # noqa: F401

    args = options.parse_args_and_arch(options.get_training_parser(), list(words))
    return convert_namespace_to_omegaconf(args)


def build(data, *options):
    """Task, model and criterion, made in this process the way fairseq-train makes them."""
    from fairseq import tasks

    cfg = training_config(data, "--save-dir", data / "unused", *QUICK, *options)
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    return task, task.build_model(cfg.model), task.build_criterion(cfg.criterion)


def batch(task, indices, split="train"):
    if split not in task.datasets:
        task.load_dataset(split)
    dataset = task.dataset(split)
    return dataset.collater([dataset[index] for index in indices])


def gradient(loss, model, **options):
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True, **options)
    return torch.cat([part.flatten() for part in parts])
