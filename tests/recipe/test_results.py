"""Means, spreads and paired tests, against sacreBLEU used directly."""

import json
import random
import statistics
import subprocess

import h5py
import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from vmt_fairseq.data.prepared import Manifest, SplitCounts
from vmt_fairseq.evaluation.scores import Bootstrap, interval
from vmt_fairseq.files import write_lines
from vmt_fairseq.recipe import process, runner
from vmt_fairseq.recipe.results import compare

_chance = random.Random(0)
REFERENCE = [" ".join(_chance.choices("abcdefghijklmnop", k=9)) for _ in range(40)]
BOOTSTRAP = Bootstrap([REFERENCE], "none")


def spoilt(share, seed):
    chance = random.Random(seed)
    return [
        " ".join("x" if chance.random() < share else word for word in line.split())
        for line in REFERENCE
    ]


def sacrebleus_p(system, control):
    pair = [("control", control), ("system", system)]
    _, table = PairedTest(pair, {"BLEU": BLEU(tokenize="none")}, [REFERENCE], test_type="bs")()
    return table["BLEU"][1].p_value


def test_each_seed_is_tested_as_sacrebleu_does():
    ours, theirs = {1: spoilt(0.2, 1), 2: spoilt(0.2, 2)}, {2: spoilt(0.2, 3), 1: spoilt(0.25, 4)}
    by_seed = compare(ours, theirs, BOOTSTRAP)["p_value_by_seed"]
    assert by_seed == {str(seed): sacrebleus_p(ours[seed], theirs[seed]) for seed in (1, 2)}


def test_copies_of_a_run_add_no_evidence():
    ours, theirs = spoilt(0.2, 1), spoilt(0.23, 4)
    alone = sacrebleus_p(ours, theirs)
    assert 0.02 < alone < 0.5
    copies = compare(dict.fromkeys([1, 2, 3], ours), {None: theirs}, BOOTSTRAP)
    assert copies["p_value"] == alone


def test_seeds_that_cancel_out_and_equal_outputs_are_not_significant():
    good, bad = spoilt(0.1, 1), spoilt(0.5, 2)
    crossed = compare({1: good, 2: bad}, {1: bad, 2: good}, BOOTSTRAP)
    assert crossed["p_value"] == 1 and max(crossed["p_value_by_seed"].values()) < 0.01
    assert compare({None: good}, {None: good}, BOOTSTRAP)["p_value"] == 1


@pytest.fixture
def scored(workspace, monkeypatch):
    """A recipe whose "models" are files of translations, and whose decoder copies them."""
    folder = workspace.folder
    (folder / "data").mkdir()
    splits = {"valid": SplitCounts(40, True, True), "test": SplitCounts(40, False, False)}
    (folder / "data/manifest.json").write_text(Manifest("en", "de", True, "none", splits).to_json())
    write_lines(folder / "data/valid.de", REFERENCE)
    write_lines(folder / "data/valid.ids", [f"{n // 2}.jpg" if n else "" for n in range(40)])
    for seed, share in enumerate([0.4, 0.1, 0.2]):
        write_lines(folder / f"model{seed}", spoilt(share, seed))
    workspace.write("""
        format_version: 1
        inputs: {data: data, model: model, features: null, probe: null}
        settings: {seeds: [1, 2], splits: [valid]}
        stages:
          tune: cp ${model}${seed} ${here}/best
          start: vmt probe awareness ${probe} --path ${model}0 --json
          tuned: vmt probe awareness ${probe} --path ${stage.tune}/best --json
        awareness:
          start: {if: "${probe}", then: "${stage.start}"}
          tuned: {if: "${probe}", then: "${stage.tuned}"}
        evaluate: {data: "${data}", splits: "${splits}", video_features: "${features}"}
        systems:
          start: {model: "${model}0"}
          tuned:
            model: ${stage.tune}/best
            controls: start
            outputs: {final.pt: "${stage.tune}/best"}
    """)

    def start(command, stdout, *_):
        if "probe" in command:
            command = ["cat", command[command.index("awareness") + 1]]
        if "translate" in command:
            command = ["cp", *(command[command.index(o) + 1] for o in ("--path", "--output"))]
        return subprocess.Popen(command, stdout=stdout)

    monkeypatch.setattr(process, "start", start)
    return workspace


def test_results_hold_the_mean_the_spread_and_the_gain(scored):
    scored.run("--json")
    results = json.loads(scored.capsys.readouterr().out)
    assert results == json.loads((scored.out / "results.json").read_text())
    texts = [spoilt(share, seed) for seed, share in enumerate([0.4, 0.1, 0.2])]
    start, *seeds = [BLEU(tokenize="none").corpus_score(text, [REFERENCE]).score for text in texts]
    chrf = statistics.mean(CHRF().corpus_score(text, [REFERENCE]).score for text in texts[1:])
    mean, spread = sum(seeds) / 2, abs(seeds[0] - seeds[1]) / 2**0.5
    tuned = results["systems"]["tuned"]["valid"]
    assert [tuned[key] for key in ("bleu", "bleu_std", "chrf", "length_ratio")] == pytest.approx(
        [mean, spread, chrf, 1]
    )
    assert tuned["controls"]["start"]["bleu_gain"] == pytest.approx(mean - start)
    assert results["systems"]["start"]["valid"]["bleu_std"] is None

    scored.run()
    table = scored.capsys.readouterr().out
    assert f"{mean:.2f} +- {spread:.2f}" in table and f"{seeds[0]:.2f} {seeds[1]:.2f}" in table
    assert f"+{mean - start:.2f} on start (p = 0.001)" in table and "tok:none" in table


def test_a_named_output_follows_the_last_run_and_replaces_no_file_of_the_user(scored):
    final = scored.out / "final.pt"
    scored.run("seeds=2,1")
    assert final.read_text() == (scored.folder / "model2").read_text()
    scored.run("systems=start")
    assert not final.exists()
    final.write_text("mine")
    assert "final.pt is in the way" in scored.refused()
    assert final.read_text() == "mine"


def test_a_split_that_cannot_be_scored_is_refused_before_the_first_stage(scored):
    assert "has no de text" in scored.refused("splits=valid,test")
    assert "has no split 'dev'" in scored.refused("splits=dev")
    assert not scored.out.exists()


def write_features(path, videos):
    with h5py.File(path, "w") as file:
        for video in videos:
            file[str(video)] = [[1.0]]


def test_sentences_with_features_are_also_scored_alone(scored):
    write_features(scored.folder / "some.h5", range(3, 12))
    scored.run("features=some.h5")
    assert "valid+video: 18 sentences that have features" in scored.capsys.readouterr().out
    tuned = json.loads((scored.out / "results.json").read_text())["systems"]["tuned"]
    assert list(tuned) == ["valid", "valid+video"] and tuned["valid"]["sentences"] == 40
    bleu, reference = BLEU(tokenize="none"), [REFERENCE[6:24]]
    start, first = spoilt(0.4, 0)[6:24], spoilt(0.1, 1)[6:24]
    part = tuned["valid+video"]
    assert part["runs"][0]["bleu"] == bleu.corpus_score(first, reference).score
    gain = part["bleu"] - bleu.corpus_score(start, reference).score
    assert part["controls"]["start"]["bleu_gain"] == pytest.approx(gain)


def test_no_further_entry_when_all_or_no_sentences_have_features(scored):
    write_lines(scored.folder / "data/valid.ids", ["a"] * 40)
    for video in "ab":
        write_features(scored.folder / "f.h5", video)
        scored.run("features=f.h5", "systems=start")
        assert "+video" not in scored.capsys.readouterr().out


def test_bad_features_are_refused_before_the_first_stage(scored):
    assert "does not exist" in scored.refused("features=none.h5")
    assert "as HDF5" in scored.refused("features=model0")
    assert not scored.out.exists()


def test_intervals_are_sacrebleus_and_a_gain_is_paired():
    run = spoilt(0.2, 1)
    low, high = interval(BOOTSTRAP.resampled_bleu([run]))
    theirs = BLEU(tokenize="none").corpus_score(run, [REFERENCE], n_bootstrap=1000)
    assert (high - low) / 2 == pytest.approx(theirs._ci, abs=0.05)
    assert interval(BOOTSTRAP.resampled_bleu([run] * 3)) == pytest.approx([low, high])
    better = [REFERENCE[0], *run[1:]]
    low, high = interval(BOOTSTRAP.resampled_bleu([better]) - BOOTSTRAP.resampled_bleu([run]))
    assert low == 0 and 0 < high < theirs._ci


@pytest.mark.parametrize("reads_video", [True, False])
def test_awareness_is_measured_for_the_chosen_systems(scored, monkeypatch, reads_video):
    monkeypatch.setattr(runner, "check_commands", lambda *_: None)
    measure = {"awareness": 0.25, "p_value": 0.001, "p_value_of_mean": 0.04}
    measures = ["logprob", "similarity"] if reads_video else ["similarity"]
    probe = {"reads_video": reads_video, "split": "valid"}
    lists = {key: {**measure, "differences": [0.2, 0.3]} for key in measures}
    (scored.folder / "probe").write_text(json.dumps({**probe, "measures": lists}))
    for system, stage in (("start", "start"), ("tuned", "tuned.seed2")):
        scored.run("probe=probe", f"systems={system}", "seeds=2,1")
        results = json.loads((scored.out / "results.json").read_text())
        expected = {**probe, "measures": dict.fromkeys(measures, measure)}
        assert results["awareness"] == {system: expected} and (scored.out / stage).is_dir()
    line = scored.capsys.readouterr().out.split("Awareness of tuned on valid: ")[1]
    assert line.startswith("logprob +0.2500 (p = 0.04)" if reads_video else "0 by construction")
    assert "(not awareness): +0.2500" in line
