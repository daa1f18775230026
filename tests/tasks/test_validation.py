"""Validation BLEU, and the checkpoint that it chooses."""

import json
import re

import pytest
import sacrebleu

from tests import toy
from tests.commands import run
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.models.checkpoint import load_checkpoint

COLOURS, ACTIONS = ["红色的", "蓝色的", "绿色的", "黑色的"], ["在跑，", "在睡觉。", "在吃东西！"]
CHINESE = dict(zip(toy.WORDS, [*COLOURS, *"狗猫鸟马", *ACTIONS], strict=True))


def test_bleu_is_right_for_chinese_and_chooses_the_best_checkpoint(tmp_path):
    source = [" ".join(scene) for scene in toy.SCENES]
    target = ["".join(CHINESE[word] for word in scene) for scene in toy.SCENES]
    splits = {name: Split(source, target) for name in ("train", "valid")}
    data = tmp_path / "data"
    write_data(data, splits, source_lang="en", target_lang="zh", tokenized=False, vocab_size=40)
    options = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
    options += ["--optimizer", "adam", "--lr", 0.005, "--batch-size", 8, "--max-epoch", 6]
    options += ["--validate-interval", 3, "--save-interval", 3]
    trained = toy.train(data, tmp_path / "xe", *options, "--batch-size-valid", 20)
    history = [record["bleu"] for record in toy.logged(trained, "valid")]
    assert history[0] < max(history) and 10 < max(history) < 100

    generated = run(
        *("fairseq-generate", data, "--user-dir", "vmt_fairseq", "--gen-subset", "valid"),
        *("--path", tmp_path / "xe/checkpoint_best.pt", "--beam", 5, "--lenpen", 0.7),
        *("--remove-bpe", "sentencepiece", "--max-len-b", 30, *toy.QUICK),
    )
    lines = dict(re.findall(r"^D-(\d+)\t\S+\t(.*)$", generated.stdout, re.MULTILINE))
    outputs = [lines[str(index)] for index in range(len(target))]
    expected = sacrebleu.corpus_bleu(outputs, [target], tokenize="char").score
    assert max(history) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ([], "bleu"),
        (["--eval-bleu"], "greedy_bleu"),
        (["--task", "video_translation", "--best-checkpoint-metric", "bleu"], "bleu"),
    ],
)
def test_fine_tuning_never_chooses_by_loss(toy_data, toy_translator, tmp_path, options, metric):
    start = ["--arch", "from_checkpoint", "--finetune-from-model", toy_translator]
    scst = ["--criterion", "multimodal_scst", "--visual-weight", 0, "--optimizer", "adam"]
    scst += ["--lr", 0.003, "--batch-size", 48, "--max-epoch", 3]
    scst += ["--lr-scheduler", "reduce_lr_on_plateau"]
    trained = toy.train(toy_data, tmp_path / "scst", *start, *scst, *options)
    history = [record[metric] for record in toy.logged(trained, "valid")]
    best = load_checkpoint(tmp_path / "scst/checkpoint_best.pt")
    assert min(history) < max(history) == best["extra_state"]["val_loss"]
    assert best["cfg"].lr_scheduler.maximize_best_checkpoint_metric


def test_hydra_runs_choose_by_bleu_too(toy_data, tmp_path):
    config = {
        "common": {"user_dir": "vmt_fairseq", "cpu": True},
        "task": {"_name": "video_translation", "data": str(toy_data)},
        "model": {"_name": "vmt_transformer_tiny", "encoder_layers": 1, "decoder_layers": 1},
        "criterion": {"_name": "cross_entropy"},
        "optimizer": {"_name": "adam"},
        "lr_scheduler": {"_name": "fixed"},
        "dataset": {"batch_size": 8, "num_workers": 0, "max_valid_steps": 0},
        "optimization": {"max_update": 1},
        "checkpoint": {"save_dir": str(tmp_path)},
    }
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    run(
        "fairseq_cli.hydra_train:cli_main",
        "--config-dir",
        ".",
        "--config-name",
        "run",
        cwd=tmp_path,
    )
    settings = load_checkpoint(tmp_path / "checkpoint_best.pt")["cfg"].checkpoint
    assert settings.best_checkpoint_metric == "bleu" and settings.maximize_best_checkpoint_metric
