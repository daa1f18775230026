"""Means, spreads and paired tests, against sacreBLEU used directly."""

import dataclasses
import json
import random
import statistics
import subprocess

import h5py
import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

from vmt_fairseq.data.prepared import Manifest, SplitCounts, reference_name
from vmt_fairseq.evaluation.metrics import Bleu, MetricSettings
from vmt_fairseq.evaluation.scoring import score
from vmt_fairseq.evaluation.significance import Bootstrap, Resampled
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.recipe import process, runner, scoring
from vmt_fairseq.recipe.stored import read_results
from vmt_fairseq.report.writing import render

_chance = random.Random(0)
REFERENCE = [" ".join(_chance.choices("abcdefghijklmnop", k=9)) for _ in range(40)]
BOOTSTRAP = Bootstrap(len(REFERENCE))


def spoilt(share, seed):
    chance = random.Random(seed)
    return [
        " ".join("x" if chance.random() < share else word for word in line.split())
        for line in REFERENCE
    ]


def resampled(run):
    bleu = Bleu(MetricSettings("none"))
    return BOOTSTRAP.resample([(bleu, bleu.statistics(run, [REFERENCE]))])[0]


def compare(*sides):
    by_seed = ({seed: resampled(run) for seed, run in side.items()} for side in sides)
    return scoring.compare(*by_seed, BOOTSTRAP)


def p_alone(system, control):
    return score(system, [REFERENCE], tokenize="none", baseline=control, metrics="bleu").p_value


def test_each_seed_is_tested_as_vmt_score_does():
    ours, theirs = {1: spoilt(0.2, 1), 2: spoilt(0.2, 2)}, {2: spoilt(0.2, 3), 1: spoilt(0.25, 4)}
    by_seed = compare(ours, theirs).p_value_by_seed
    assert by_seed == {str(seed): p_alone(ours[seed], theirs[seed]) for seed in (1, 2)}


def test_copies_of_a_run_add_no_evidence():
    ours, theirs = spoilt(0.2, 1), spoilt(0.23, 4)
    alone = p_alone(ours, theirs)
    assert 0.02 < alone < 0.9
    assert compare(dict.fromkeys([1, 2, 3], ours), {None: theirs}).p_value == alone


def test_seeds_that_cancel_out_and_equal_outputs_are_not_significant():
    good, bad = spoilt(0.1, 1), spoilt(0.5, 2)
    crossed = compare({1: good, 2: bad}, {1: bad, 2: good})
    assert crossed.p_value == 1 and max(crossed.p_value_by_seed.values()) < 0.01
    assert compare({None: good}, {None: good}).p_value == 1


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
        settings: {seeds: [1, 2], splits: [valid], metrics: []}
        stages:
          tune: cp ${model}${seed} ${here}/best
          start: vmt probe awareness ${probe} --path ${model}0 --json
          tuned: vmt probe awareness ${probe} --path ${stage.tune}/best --json
        awareness:
          start: {if: "${probe}", then: "${stage.start}"}
          tuned: {if: "${probe}", then: "${stage.tuned}"}
        evaluate:
          data: ${data}
          splits: ${splits}
          video_features: ${features}
          metrics: ${metrics}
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
    assert f"+{mean - start:.2f} on start (p = 0.00" in table and "tok:none" in table


def test_named_test_sets_references_metrics_and_videos_reach_the_results(scored):
    data, second = scored.folder / "data", spoilt(0.3, 9)
    splits = {"train": SplitCounts(2, True, False), "coco": SplitCounts(40, True, True)}
    splits["coco"] = dataclasses.replace(splits["coco"], more_references=1)
    (data / "manifest.json").write_text(Manifest("en", "de", True, "none", splits).to_json())
    ids = read_lines((data / "valid.ids").rename(data / "coco.ids"))
    texts = {"coco.de": REFERENCE, reference_name("coco", "de", 2): second, "coco.en": second}
    for name, lines in {**texts, "train.de": REFERENCE[:2], "train.en": [second[0], "x"]}.items():
        write_lines(data / name, lines)
    settings = "splits=coco", "metrics=TER", "seeds=2"
    scored.run(*settings)
    assert "also stand in the training data: 1." in scored.capsys.readouterr().out
    stored = json.loads((scored.out / "results.json").read_text())
    assert read_results(scored.out, {}).as_json() == stored
    tuned, ours, references = (
        stored["systems"]["tuned"]["coco"],
        spoilt(0.2, 2),
        [REFERENCE, second],
    )
    assert tuned["ter"] == pytest.approx(TER().corpus_score(ours, references).score)
    assert (
        tuned["pairs_in_training"] == 1 and "nrefs:2" in tuned["signature"] and "chrf" not in tuned
    )
    alone = score(
        ours, references, tokenize="none", baseline=spoilt(0.4, 0), ids=ids, metrics="ter"
    )
    test = tuned["controls"]["start"]
    assert test["signature"].endswith("videos:21") and test["ter_gain"] < 0
    assert test["bleu_gain_interval"] == alone.bleu_gain_interval
    assert test["ter_p_value"] == alone.metrics["ter"].p_value

    scored.run(*settings, "--dry-run")
    last_command = scored.capsys.readouterr().out.splitlines()[-1]
    printed = subprocess.check_output(last_command, shell=True, text=True)
    assert f"{tuned['bleu']:.2f}  nrefs:2" in printed and f"{tuned['ter']:.2f}" in printed


def test_a_metric_that_cannot_run_is_refused_before_the_first_stage(scored, monkeypatch):
    monkeypatch.delenv("METEOR_JAR", raising=False)
    assert "METEOR_JAR" in scored.refused("metrics=meteor")
    assert "unknown metric 'blue'" in scored.refused("metrics=blue")
    assert not scored.out.exists()


def test_a_named_output_follows_the_last_run_and_replaces_no_file_of_the_user(scored):
    final = scored.out / "final.pt"
    scored.run("seeds=2,1")
    assert final.read_text() == (scored.folder / "model2").read_text()
    for given in ("my run/final.pt", "my run/final", "link"):
        (scored.folder / "link").unlink(missing_ok=True)
        (scored.folder / "link").symlink_to(final)
        assert "the run may replace" in scored.refused("systems=start", f"probe={given}")
    assert final.exists()
    scored.run("systems=start")
    assert not final.exists()
    final.write_text("mine")
    assert "final.pt is in the way" in scored.refused()
    assert final.read_text() == "mine"


def test_an_output_that_is_worse_than_its_control_is_named_everywhere(scored):
    scored.run("--json")
    assert json.loads(scored.capsys.readouterr().out)["worse_outputs"] == []
    # The mean of the two seeds is still above the start, but final.pt is the first seed's.
    write_lines(scored.folder / "model2", spoilt(0.5, 2))
    scored.run("seeds=2,1")
    bleu = BLEU(tokenize="none")
    ours, start = (bleu.corpus_score(spoilt(*of), [REFERENCE]).score for of in [(0.5, 2), (0.4, 0)])
    said = (
        "The model of final.pt (tuned, seed 2) is worse than start on the validation split: "
        f"it scores {ours:.2f} BLEU, against {start:.2f}."
    )
    assert scored.capsys.readouterr().out.splitlines()[-1] == said
    results = json.loads((scored.out / "results.json").read_text())
    assert results["worse_outputs"] == [said]
    assert results["systems"]["tuned"]["valid"]["controls"]["start"]["bleu_gain"] > 0
    assert all(said in render(scored.out, form) for form in ("html", "latex", "csv"))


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
    low, high = BOOTSTRAP.interval(resampled(run).draws)
    theirs = BLEU(tokenize="none").corpus_score(run, [REFERENCE], n_bootstrap=1000)
    assert (high - low) / 2 == pytest.approx(theirs._ci, rel=0.08)
    thrice = Resampled.over_seeds([resampled(run)] * 3)
    assert BOOTSTRAP.interval(thrice.draws) == pytest.approx([low, high])
    better = [REFERENCE[0], *run[1:]]
    low, high = compare({None: better}, {None: run}).interval
    assert low == 0 and 0 < high < theirs._ci


@pytest.mark.parametrize("reads_video", [True, False])
def test_awareness_is_measured_for_the_chosen_systems(scored, monkeypatch, reads_video):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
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
