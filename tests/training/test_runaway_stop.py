"""A run stops when its outputs run away from those at its start."""

from contextlib import nullcontext

import pytest
from fairseq.tasks import FairseqTask

import vmt_fairseq as vmt
from vmt_fairseq.errors import InputError
from vmt_fairseq.training import runaway_stop
from vmt_fairseq.training.runaway_stop import WINDOW_UPDATES, RunawayStop


def observe(*windows, sentences=50, allowed=False):
    stop = RunawayStop(FairseqTask(None), None, allowed=allowed)
    logs = [log for log in windows for _ in range(WINDOW_UPDATES)]
    for update, log in enumerate(logs, start=1):
        stop.observe(update, {"sample_size": sentences, **log})


@pytest.mark.parametrize(
    ("name", "start", "later", "cause"),
    [
        ("length_ratio", 0.6, 1.4, None),
        ("length_ratio", 2.0, 0.9, None),
        ("length_ratio", 0.8, 1.6, "1.60 times as long as their references, against 0.80"),
        ("greedy_length_ratio", 0.8, 0.3, "0.30 times as long"),
        ("untranslated_length_ratio", 2.1, 2.4, None),
        ("untranslated_length_ratio", 1.1, 1.7, "as long as their sources"),
        ("repetition", 0.3, 0.4, None),
        ("repetition", 0.02, 0.2, "20% of the outputs' bigrams are repeats, against 2%"),
    ],
)
def test_only_a_large_move_away_from_the_start_stops_a_run(name, start, later, cause):
    with pytest.raises(InputError, match=f"update 40: .*{cause}") if cause else nullcontext():
        observe({name: start}, {name: later})


def test_slow_growth_is_measured_from_the_start_and_few_sentences_prove_nothing():
    windows = [{"length_ratio": ratio} for ratio in (1, 1.2, 1.4, 1.6)]
    observe(*windows, sentences=10)
    with pytest.raises(InputError, match="update 80"):
        observe(*windows)


def test_an_allowed_runaway_is_named_once(caplog):
    observe(*({"repetition": share} for share in (0, 0.5, 0.6)), allowed=True)
    assert caplog.text.count("has run away") == 1


def test_a_run_that_runs_away_stops_also_when_it_is_resumed(
    toy_data, toy_translator, tmp_path, monkeypatch
):
    monkeypatch.setattr(runaway_stop, "WINDOW_SENTENCES", 1)
    monkeypatch.setattr(runaway_stop, "WINDOW_UPDATES", 2)

    def long(hypotheses):
        return [len(text.split()) for text in hypotheses]

    def tune(**options):
        settings = {"cpu": True, "lr": 0.01, "disable_validation": True, "batch_size": 48}
        settings |= {"max_update": 20, **options}
        vmt.finetune(toy_translator, data=toy_data, out=tmp_path, rewards={long: 1}, **settings)

    with pytest.raises(InputError, match=r"has run away .* times as long"):
        tune()
    tune(allow_runaway=True)
    # By now the outputs have long been as they are, so only the stored start can tell.
    with pytest.raises(InputError, match="has run away by update 22"):
        tune(max_update=30)
