"""`vmt.finetune`, and the rewards that users write."""

import logging
import re
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import vmt_fairseq as vmt
from tests import toy
from tests.commands import run
from tests.training.trainers import SCST, TRANSLATION, trainer_for
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.finetuning.settings_file import check_and_store_settings
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.rl import Reward, register_reward
from vmt_fairseq.rl.rewards import own_definitions, registered_for_now
from vmt_fairseq.rl.sample_file import read_samples

QUICK = {"cpu": True, "batch_size": 48, "eval_bleu_args": {"beam": 1}, "validate_interval": 100}
QUICK |= {"save_interval": 100}


def short(hypotheses):
    return [-len(text) / 10 for text in hypotheses]


def run_manuals_example():
    """The manual's file, with a second reward beside its own and with the toy's size."""
    manual = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    code = code.replace("fits: 1}", "fits: 1, (lambda hypotheses: [0] * len(hypotheses)): 1}")
    code = re.sub(r"max_update=\d+", f"max_update=20, log_interval=10, **{QUICK}", code)
    exec(code.replace("xe/checkpoint_best.pt", sys.argv[1]), {"__name__": "__main__"})


def test_the_manuals_first_example_raises_its_reward(toy_data, toy_translator, tmp_path):
    (tmp_path / "data").symlink_to(toy_data)
    finished = run("tests.test_finetune:run_manuals_example", toy_translator, cwd=tmp_path)
    assert "20/20" in finished.stderr and "samples of update 20" in finished.stderr
    assert "INFO" not in finished.output and re.fullmatch(r"\['\w.*'\]\n", finished.stdout)
    finished.stdout = (tmp_path / "tuned/train.log").read_text()
    first, *_, last = toy.logged(finished, "valid")
    assert last["greedy_reward"] > first["greedy_reward"] + 0.05
    assert last["best_greedy_reward"] == last["greedy_reward"] and "greedy_reward_lambda" in last


def test_a_function_reward_resumes_exactly_and_each_call_starts_afresh(
    toy_data, toy_translator, tmp_path, capsys
):
    def tune(out, rewards=None, **options):
        settings = QUICK | {"batch_size": 8, "kl_weight": 0.1, "lr": 1e-3} | options
        rewards = rewards or {short: 1}
        return vmt.finetune(
            toy_translator, data=toy_data, out=tmp_path / out, rewards=rewards, **settings
        )

    handlers = logging.root.handlers.copy()
    # Its best score is far above any later one's, which must still get a best checkpoint.
    tune("high", {(lambda hypotheses: [99] * len(hypotheses)): 1}, max_update=1)
    whole = tune("whole", max_update=4, log_samples=2, log_interval=2)
    for updates in (2, 4):
        tune("broken", max_update=updates)
    weights = [toy.weights(tmp_path / f"{out}/checkpoint_last.pt") for out in ("whole", "broken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (tmp_path / "whole/checkpoint_best.pt").is_file() and whole.translate(["red dog runs"])
    assert logging.root.handlers == handlers

    samples = read_samples(tmp_path / "whole")
    assert {update: len(sentences) for update, sentences in samples.items()} == {2: 2, 4: 2}
    greedy, *sampled = samples[4][0]["translations"]
    assert (greedy["kind"], len(sampled)) == ("greedy", 4)
    assert greedy["rewards"]["reward_short"] == pytest.approx(-len(greedy["text"]) / 10)

    with pytest.raises(vmt.InputError, match="differs in the weight of short"):
        tune("whole", {short: 2}, max_update=4)
    with pytest.raises(vmt.InputError, match="differs in the code of lambda"):
        tune("high", {(lambda hypotheses: [98] * len(hypotheses)): 1}, max_update=1)
    capsys.readouterr()
    tune("ruined", {"bleu": 1}, max_update=1, lr=1)
    assert "so the result is the starting model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_updates": 3}, "unrecognized arguments: --max-updates=3"),
        ({"fp61": False}, "unrecognized arguments: fp61"),
        ({"save_dir": "elsewhere"}, "set through out="),
        ({"rewards": [short]}, "each reward with its weight"),
        ({"rewards": {(lambda outputs: 1): 1}}, "takes 'outputs', which nothing can give it"),
        ({"rewards": {(lambda **all: 1): 1}}, "must take an argument named 'hypotheses'"),
        ({"best_checkpoint_metric": "reward_ter"}, "names 'ter', but the reward is"),
        (
            {"rewards": {short: 1}, "distributed_init_method": "file://unused"},
            "'short' exists only in this process",
        ),
    ],
)
def test_bad_calls_are_refused(toy_data, toy_translator, tmp_path, arguments, message):
    with pytest.raises(vmt.InputError, match=message):
        vmt.finetune(toy_translator, data=toy_data, out=tmp_path, cpu=True, **arguments)


def within(hypotheses, limit):
    return [len(text) <= limit for text in hypotheses]


def test_other_data_or_another_argument_of_a_reward_is_not_resumed(toy_data, punctuated, tmp_path):
    def check(data, limit):
        with registered_for_now(partial(within, limit=limit)) as name:
            definitions = own_definitions([name, "bleu", "chrf"])
            assert list(definitions) == [name]
            check_and_store_settings(tmp_path, data, {}, {name: 1}, definitions)

    check(toy_data, 10)
    (tmp_path / "checkpoint_last.pt").touch()
    check(toy_data, 10)
    for arguments, message in (((punctuated, 10), "in data"), ((toy_data, 11), "in the code of")):
        with pytest.raises(vmt.InputError, match=message):
            check(*arguments)


@pytest.fixture(scope="module")
def punctuated(tmp_path_factory):
    """Tokenised text. Each split has other further references."""
    folder = tmp_path_factory.mktemp("punctuated") / "data"
    pair = ["a women &apos;s team , at home ."], ["ein &quot; frauenteam &quot; , daheim ."]
    further = {"train": [], "valid": ["eine mannschaft ."], "dev": ["ein team ."]}
    splits = {name: Split(*pair, more_references=[x] if x else []) for name, x in further.items()}
    splits["train"] = Split(*pair, more_references=[["die frauen ."], ["eine elf ."]])
    write_data(folder, splits, source_lang="en", target_lang="de", tokenized=True, vocab_size=100)
    return folder


def test_rewards_see_every_reference_of_the_split_at_hand(punctuated):
    seen = {}

    def notes(hypotheses, sources, references, all_references):
        seen.update(source=sources[0], first=references[0], all=all_references[0])
        return [0] * len(hypotheses)

    class Tokens(Reward):
        def to(self, device):
            seen["device"] = device

        def __call__(self, candidates):
            seen["tokens"] = candidates.sources[0]
            return [0] * len(candidates.hypotheses)

    with registered_for_now(notes) as name, registered_for_now(Tokens):
        options = ["--extra-rewards", f"{name}=1,Tokens=1", "--batch-size", 1]
        trainer = trainer_for(punctuated, *SCST, *options)
    trainer.train_step([toy.batch(trainer.task, [0])])
    first = 'Ein "frauenteam", daheim.'
    assert seen == {
        "source": "A women's team, at home.",
        "first": first,
        "all": [first, "Die frauen.", "Eine elf."],
        "tokens": "a women &apos;s team , at home .",
        "device": torch.device("cpu"),
    }
    for split, further in (("dev", "Ein team."), ("valid", "Eine mannschaft.")):
        batch = toy.batch(trainer.task, [0], split)
        trainer.get_valid_iterator(split)
        trainer.valid_step(batch)
        assert seen["all"] == [first, further]


def test_a_registered_function_is_a_reward_and_may_be_defined_again(toy_data):
    for value in (1, 2):

        @register_reward
        def constant(hypotheses, value=value):
            return [value] * len(hypotheses)

    task, model, criterion = toy.build(
        toy_data, *TRANSLATION, *SCST, "--extra-rewards", "constant=1"
    )
    assert criterion(model, toy.batch(task, range(3)))[2]["total/reward_constant"] == 6
    with pytest.raises(vmt.InputError, match="registered already"):
        register_reward("bleu")(short)


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ([], "bleu"),
        (["--extra-rewards", "chrf=1"], "bleu"),
        (["--text-weight", 0, "--extra-rewards", "ter=1"], "greedy_reward"),
        (["--best-checkpoint-metric", "reward"], "greedy_reward"),
        (
            ["--text-weight", 0, "--extra-rewards", "ter=1", "--best-checkpoint-metric", "bleu"],
            "bleu",
        ),
    ],
)
def test_the_best_checkpoint_follows_the_objective(toy_data, options, metric):
    chosen = trainer_for(toy_data, *SCST, *options).cfg.checkpoint
    assert (chosen.best_checkpoint_metric, chosen.maximize_best_checkpoint_metric) == (metric, True)


def test_a_resumed_run_keeps_the_metric_of_its_best_score(toy_data, toy_translator):
    options = ["--text-weight", 0, "--extra-rewards", "ter=1", "--save-dir", toy_translator.parent]
    assert load_checkpoint(toy_translator)["cfg"].checkpoint.best_checkpoint_metric == "bleu"
    assert trainer_for(toy_data, *SCST, *options).cfg.checkpoint.best_checkpoint_metric == "bleu"
