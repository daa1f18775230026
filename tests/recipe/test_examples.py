"""The shipped recipes, on the real commands."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from tests import toy
from vmt_fairseq.cli.main import main
from vmt_fairseq.cli.run import check_vmt
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import write_lines
from vmt_fairseq.recipe import demo_corpus
from vmt_fairseq.recipe.checks import check_commands
from vmt_fairseq.recipe.logs import read_curves
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.records import RewardSettings
from vmt_fairseq.recipe.source import read_recipe
from vmt_fairseq.report.changes import changed_sentences
from vmt_fairseq.report.run import Run

ROOT = Path(__file__).parents[2]
VATEX = ROOT / "examples/vatex/recipe.yaml"
TUNED = ROOT / "examples/vatex/tuned.yaml"
STAND_IN = ROOT / "examples/vatex/stand_in.yaml"
FROM_CHECKPOINT = ROOT / "examples/multi30k/from_checkpoint.yaml"
MULTI30K = ROOT / "examples/multi30k/recipe.yaml"
PICTURES = ROOT / "examples/multi30k/pictures.yaml"
RETRIEVAL = ROOT / "examples/multi30k/retrieval.yaml"
AMBIGUOUS = ROOT / "examples/multi30k/ambiguous.yaml"
UNTRANSLATED = ROOT / "examples/multi30k/untranslated.yaml"
COMMUTE = ROOT / "examples/multi30k/commute.yaml"
FINETUNE = ROOT / "examples/finetune/recipe.yaml"
UNCHECKED_VMT = """
from vmt_fairseq.cli.main import main
from vmt_fairseq.recipe import runner
runner.check_commands = lambda *_: {}
main()
"""
GIVEN = ["data=/d", "features=/f.h5", "start=/s.pt", "matcher=/m.pt"]
SCALED_DOWN = [
    "vocab_size=200",
    "keep=0.95",
    "translation={max_tokens: 512, eval_bleu_args: {beam: 1}}",
    "+training={num_workers: 0, validate_interval: 1000, save_interval: 1000}",
    "+training={log_interval: 10, validate_interval_updates: 50}",
    "xe={arch: vmt_transformer_tiny, lr: 5e-3, warmup_updates: 50, dropout: 0}",
    "+xe={encoder_layers: 1, decoder_layers: 1, encoder_embed_dim: 64, encoder_ffn_embed_dim: 128}",
    "matcher={arch: video_matcher_tiny, batch_size: 32, lr: 5e-3, summed_hinge_updates: 50}",
    "+matcher={word_dim: 32, hidden_dim: 32, joint_dim: 64}",
    "scst.lr=1e-4",
]
PAPERS_ROWS = ["transformer", "visual", "bleu", "both", "ensemble"]
PAPERS_ROWS += ["bt_transformer", "bt_both", "bt_ensemble"]


def small_vatex(corpus, monkeypatch, clips):
    """Overrides for a corpus like the demo's whose test set, as VATEX's, has no Chinese."""
    monkeypatch.setattr(demo_corpus, "CLIPS", {"train": clips, "valid": 4, "test": 2})
    demo_corpus.write_corpus(corpus)
    test = json.loads((corpus / "test.json").read_text(encoding="utf-8"))
    english = [{key: clip[key] for key in ("videoID", "enCap")} for clip in test]
    (corpus / "test.json").write_text(json.dumps(english))
    splits = [f"{split}=${{vatex}}/{split}.json" for split in ("train", "valid", "test")]
    return [f"vatex={corpus}", *splits, *SCALED_DOWN]


def stages(recipe, *overrides):
    plan = make_plan(read_recipe(recipe, overrides))
    return {stage.name: " ".join(stage.arguments(Path("/run"))) for stage in plan.stages}


def test_the_vatex_recipe_runs_every_stage_and_survives_a_kill(tmp_path, monkeypatch, started):
    corpus, out = tmp_path / "my corpus", tmp_path / "my run"
    argv = ["run", str(VATEX), "--out", str(out), *small_vatex(corpus, monkeypatch, 40)]
    argv += ["seeds=1,2", "xe.max_update=45", "+xe.save_interval_updates=15", "scst.max_update=2"]
    argv += ["matcher.max_update=40", "backtranslate.beam=1", "decode.beam=2"]

    def run(*overrides):
        started.clear()
        assert main([*argv, *overrides]) == 0
        return [str(folder.relative_to(out)) for folder in started]

    first = run("seeds=1", "systems=transformer,visual,bleu,both")
    # The second seed is there for the ensembles, so the other fine-tunings can do without it.
    rows = [name for name in PAPERS_ROWS if name not in ("visual", "bleu")]
    argv.append(f"systems={','.join(rows)}")
    training = out / "transformer.seed2"
    killed = subprocess.Popen([sys.executable, "-c", UNCHECKED_VMT, *argv], start_new_session=True)
    while not (training / "checkpoint_last.pt").exists():
        assert killed.poll() is None
        time.sleep(0.005)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    assert not (out / "results.json").exists() and not (out / "report.html").exists()

    rest = run()
    assert rest[0] == "transformer.seed2"
    assert re.search(r"Loaded checkpoint .*_last.pt", (training / "log.txt").read_text())
    assert not set(first) & set(rest) and set(stages(VATEX, *argv[4:])) <= {*first, *rest}
    assert set(read_recipe(VATEX).stages) == {
        name.split(".")[0] for name in first + rest if "/" not in name
    }
    assert [update for update, _ in read_curves(training / "log.txt")["valid/bleu"]] == [15, 30, 45]

    results = json.loads((out / "results.json").read_text())
    assert list(results["systems"]) == rows
    clips = json.loads((corpus / "valid.json").read_text(encoding="utf-8"))
    reference = [caption for clip in clips for caption in clip["chCap"][5:]]
    for name, system in results["systems"].items():
        assert len(system["valid"]["runs"]) == (1 if "ensemble" in name else 2)
        for each in system["valid"]["runs"]:
            lines = (out / each["translations"]).read_text(encoding="utf-8").splitlines()
            assert each["bleu"] == sacrebleu.corpus_bleu(lines, [reference], tokenize="char").score
    assert results["systems"]["transformer"]["valid"]["bleu"] > 0
    assert list(results["systems"]["both"]["valid"]["controls"]) == ["transformer"]
    assert results["recall"]["valid"]["text_to_video"]["r5"] == 100
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "Left out" not in page
    assert results["systems"]["both"]["valid"]["chose_checkpoint"]
    submission = json.loads((out / "submissions/bt_ensemble.json").read_text())
    assert list(submission) == [f"test000{n}_000000_000010&{k}" for n in (0, 1) for k in range(5)]

    assert run() == []
    assert json.loads((out / "results.json").read_text()) == results
    assert run("seeds=2", "systems=both") == []
    assert not (out / "submissions/bt_ensemble.json").exists()


def test_the_vatex_recipe_can_fine_tune_as_the_finetune_recipe_does():
    def options(command):
        pairs = dict(re.findall(r"--(\S+)(?: (?!--)(\S+))?", command))
        return {name: value for name, value in pairs.items() if "/" not in value}

    theirs = options(stages(FINETUNE, "data=d", "start=s", "features=f")["both.seed1"])
    tuned = stages(TUNED, "missing_videos=keep")
    ours = options(tuned["both.seed1"])
    assert {name for name in theirs | ours if theirs.get(name) != ours.get(name)} == {
        *["lr", "num-workers", "log-interval", "max-tokens", "scst-dropout"]
    }
    assert options(stages(MULTI30K)["both.seed1"])["lr"] == theirs["lr"]
    assert "chrf" in tuned["bleu.seed1"] and "chrf" not in tuned["visual.seed1"]
    decoded = [name for name in tuned if "/" in name and "transformer" not in name]
    assert all("_mean.seed" in tuned[name] and "_best" not in tuned[name] for name in decoded)


def test_the_stand_in_recipe_differs_from_its_control_only_in_the_features():
    made = stages(STAND_IN, "features=/classes.npz", "seeds=1,2")
    right, wrong = (set(made[f"{name}.seed2"].split()) for name in ("both", "wrong"))
    assert wrong - right == {"/run/shuffle/features.h5", "--skip-matcher-check", "/run/wrong.seed2"}
    assert {"/run/transformer_mean/model.pt", "--scale-rewards"} <= right
    assert "--corrupted-captions" in made["matcher"] and "--kl-weight" in made["visual.seed1"]


def test_the_stand_in_features_are_equal_for_clips_of_one_class(tmp_path):
    (tmp_path / "actions.tsv").write_bytes(b"\xef\xbb\xbfa\tsurfing\r\nb\tjudo\r\n\r\nc\tsurfing")
    script, out = STAND_IN.with_name("class_features.py"), tmp_path / "classes.npz"
    subprocess.run([sys.executable, script, tmp_path / "actions.tsv", out], check=True)
    written = {clip: row.tolist() for clip, row in np.load(out).items()}
    assert written == {"a": [0, 1], "b": [1, 0], "c": [0, 1]}


def test_no_example_has_more_than_eight_branches():
    branches = [path.read_text().count("if:") for path in ROOT.glob("examples/*/*.yaml")]
    assert 0 < max(branches) <= 8


def test_each_reward_of_the_group_reaches_the_trainings_that_want_it():
    made = stages(TUNED, "rewards.bleu=0", "+rewards.mine=0.25", "visual_weight=3")
    text = "--text-weight 0 --extra-rewards chrf=0.5,mine=0.25"
    assert f"{text} --visual-weight 3" in made["both.seed1"]
    assert f"{text} --visual-weight 0" in made["bleu.seed1"]
    assert "--text-weight 0 --visual-weight 3" in made["visual.seed1"]
    with pytest.raises(InputError, match="must be a number"):
        stages(TUNED, "rewards.bleu=much")


@pytest.mark.parametrize(
    ("recipe", "overrides", "refused"),
    [
        (VATEX, "like=/m", "uses like"),
        (VATEX, "source=zh target=en", "uses source, target"),
        (VATEX, "prepared=/d train=/t.json valid=/v.json", "uses train, valid"),
        (VATEX, "visual_weight=2 rewards.matcher=3", "uses visual_weight"),
        (MULTI30K, "features=f.h5 feature_ids=f.ids", "uses feature_ids"),
        (MULTI30K, "features=null test_split=null", None),
        (FINETUNE, "data=d start=s visual_weight=2", "uses visual_weight"),
        (FINETUNE, "data=d start=s xe.max_update=2 scst.max_update=2", "uses xe.max_update."),
        (FINETUNE, "data=d start=s longer_lenpen=2", "uses longer_lenpen"),
        (FINETUNE, "data=d start=s longer_lenpen=2 systems=start", None),
        (FINETUNE, "data=d start=s metrics=chrf features=null seeds=1", None),
    ],
)
def test_an_override_that_nothing_uses_is_refused(recipe, overrides, refused, capsys):
    status = main(["run", str(recipe), "--out", "run", "--dry-run", *overrides.split()])
    assert status == bool(refused) and (refused or "") in capsys.readouterr().err


def write_multi30k(root):
    """The toy corpus in Multi30K's layout. Its descriptions leave out the colour."""
    german = [[toy.WORDS[word].lower() for word in scene] for scene in toy.SCENES]
    ids = {
        split: [f"{split}{n}" for n in range(len(german))] for split in ("train", "valid", "test")
    }
    files = {
        "task2/raw/train.1.de": [" ".join(words[1:]) for words in german],
        "task2/image_splits/train_images.txt": ids["train"],
    }
    for name, split in (("train", "train"), ("val", "valid"), ("test_2016_flickr", "test")):
        files[f"task1/image_splits/{name}.txt"] = ids[split]
        for lang, rows in (("en", toy.SCENES), ("de", german)):
            files[f"task1/tok/{name}.lc.norm.tok.{lang}"] = map(" ".join, rows)
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_lines(root / name, list(lines))
    return root


def test_the_multi30k_recipe_averages_and_ends_on_real_pairs(toy_features, tmp_path, started):
    out, corpus = tmp_path / "run", write_multi30k(tmp_path / "multi30k")
    argv = ["run", str(MULTI30K), "--out", str(out), f"multi30k={corpus}", "vocab_size=200"]
    argv += [f"features={toy_features}", "seeds=1", "splits=valid", "test_split=null"]
    argv += ["systems=transformer,cross_entropy,bt_transformer,bt_both", "average_last=2"]
    argv += ["+training={num_workers: 0, log_format: json, log_interval: 1}", "decode.beam=1"]
    argv += ["translation={max_tokens: 256, eval_bleu_args: {beam: 1}}", "backtranslate.beam=1"]
    argv += ["+xe={encoder_layers: 1, decoder_layers: 1, warmup_updates: 5, max_update: 20}"]
    argv += ["xe={save_interval_updates: 10, keep_interval_updates: 2}", "more_xe.max_update=10"]
    argv += [f"{name}={{warmup_updates: 2, max_update: 10}}" for name in ("bt_xe", "real_xe")]
    argv += ["matcher={max_update: 40, batch_size: 32, summed_hinge_updates: 50}"]
    argv += ["scst={max_update: 3, save_interval_updates: 1, batch_size: 4}"]
    assert main(argv) == 0

    def weights(path):
        return toy.weights(out / path)["decoder.layers.0.fc1.weight"]

    second, third = (weights(f"bt_both.seed1/checkpoint_1_{n}.pt") for n in (2, 3))
    assert not second.equal(third)
    assert weights("bt_both_mean.seed1/model.pt").allclose((second + third) / 2)
    pairs = {"transformer": 48, "bt_transformer": 3 * 48, "bt_real": 48, "bt_both": 48}
    for stage, count in pairs.items():
        assert f"train en-de {count} examples" in (out / f"{stage}.seed1/log.txt").read_text()
    assert "<BT>" in (out / "backtranslate/data/train.en").read_text()
    shared = toy.weights(out / "bt_both_mean.seed1/model.pt")
    assert shared["encoder.embed_tokens.weight"].equal(shared["decoder.output_projection.weight"])
    changes = changed_sentences(Run(out))
    assert {change.training for change in changes} == {"bt_both.seed1", "cross_entropy.seed1"}
    curves = read_curves(out / "bt_both.seed1/log.txt")
    assert [update for update, _ in curves["train/reward_matcher"]] == [1, 2, 3]
    assert read_curves(out / "transformer.seed1/log.txt")["valid/bleu"][-1][0] == 20


def test_the_vatex_recipe_has_the_papers_settings():
    assert list(make_plan(read_recipe(VATEX)).systems) == PAPERS_ROWS
    made = stages(VATEX)
    expected = {
        "prepare": ["--vocab-size 9594,14305"],
        "filter": ["--keep 100000"],
        "matcher": ["--captions parallel"],
        "transformer.seed1": ["/filter/data", "--label-smoothing 0.1", "--warmup-updates 8000"],
        "visual.seed2": ["--text-weight 0 --visual-weight 1", "/transformer.seed2/"],
        "bleu.seed2": ["--text-weight 2 --visual-weight 0", "--max-tokens 2048"],
        "both.seed3": ["--text-weight 2 --visual-weight 1", "--scst-baseline greedy"],
        "bt_both.seed1": ["/backtranslate/data", "/bt_transformer.seed1/"],
        "submit/bt_ensemble/test": ["--beam 5 --lenpen 0.7", "_best.pt:/run/bt_both.seed2/"],
    }
    for name, parts in expected.items():
        assert all(part in made[name] for part in parts), made[name]


def test_the_vatex_recipe_takes_what_a_user_has():
    made = stages(VATEX, "prepared=/mine", "features=/mine.H5", "test=null", "keep=null")
    assert not {"prepare", "features", "filter"} & set(made)
    assert not any(name.startswith("submit") for name in made)
    assert "train /mine " in made["both.seed1"] and "features /mine.H5" in made["both.seed1"]
    assert "--test" not in stages(VATEX, "test=null")["prepare"]
    given = stages(VATEX, "start=/m/model.pt", "like=/m")
    assert "transformer.seed1" not in given and "model /m/model.pt" in given["both.seed2"]
    assert "--like /m" in given["prepare"] and "--vocab-size" not in given["prepare"]
    assert "/a /b --out" in stages(VATEX, "features=[/a, /b]")["features"]
    # A path given for a derived value would not be watched for changes.
    with pytest.raises(InputError, match="no setting 'filtered'"):
        stages(VATEX, "filtered=/mine")


def test_the_multi30k_recipe_starts_from_scratch_or_from_a_checkpoint():
    whole = make_plan(read_recipe(MULTI30K))
    assert list(whole.systems) == [*PAPERS_ROWS, "longer", "cross_entropy"]
    assert not whole.outputs
    assert "/run/transformer_mean.seed2/model.pt" in stages(MULTI30K)["both.seed2"]
    assert not any("--video" in command for command in stages(MULTI30K, "features=null").values())
    assert "--share-all" not in stages(MULTI30K, "prepared=/d")["transformer.seed1"]
    for group in ("training", "translation"):
        made = stages(MULTI30K, f"+{group}.fp16=true").values()
        assert all("--fp16" in command for command in made if "video_translation" in command)
    given = stages(FROM_CHECKPOINT, "start=/m/model.pt", "like=/m", "features=null", "seeds=1")
    assert [name for name in given if "/" not in name] == [
        "prepare",
        "bleu.seed1",
        "bleu_mean.seed1",
    ]
    assert "--like /m" in given["prepare"] and "model /m/model.pt" in given["bleu.seed1"]
    with pytest.raises(InputError, match="needs like"):
        stages(FROM_CHECKPOINT, "start=/m/model.pt")


def test_the_commands_of_the_other_recipes_are_valid(tmp_path):
    manual = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    (tmp_path / "manual.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    recipes = [
        read_recipe(MULTI30K, ["features=f.npy", "feature_ids=f.ids", "seeds=1"]),
        read_recipe(VATEX, ["seeds=1", "systems=transformer", "alignments=[a, b]"]),
        read_recipe(tmp_path / "manual.yaml", ["data=d", "start=s", "features=f", "seeds=1"]),
    ]
    recipes += [read_recipe(PICTURES, GIVEN), read_recipe(RETRIEVAL, GIVEN[:2])]
    recipes += [read_recipe(AMBIGUOUS, [*GIVEN[:3], "seeds=1"])]
    recipes += [read_recipe(UNTRANSLATED, [*GIVEN[:2], "seeds=1"])]
    recipes += [read_recipe(STAND_IN, ["features=f.npz", "seeds=1", "systems=wrong"])]
    recipes += [read_recipe(COMMUTE, ["commute=/c", GIVEN[0], GIVEN[2]])]
    plans = [make_plan(recipe) for recipe in recipes]
    every_stage = [stage for plan in plans for stage in plan.stages]
    assert sum(stage.trains for stage in every_stage) == 13 + 9 + 7 + 6 + 7 + 3
    rewards = check_commands(plans[0], every_stage, tmp_path, check_vmt)
    # The manual's recipe gives no weights, so these are the criterion's own.
    assert rewards["tune.seed1"] == RewardSettings(2, 1, "exp", None)
    assert rewards["bt_both.seed1"].extra_rewards == "chrf=0.5"
    assert rewards["bleu.seed1"].visual_weight == 0 and "matcher" not in rewards


def test_every_recipe_takes_prepared_data_and_a_matchers_hub_name():
    name = "google/siglip2-base-patch16-224"
    for recipe, *overrides in [
        (FINETUNE, *GIVEN[:3], f"matcher_path={name}"),
        (PICTURES, *GIVEN[:3], f"matcher={name}", "systems=rerank"),
        (FROM_CHECKPOINT, "prepared=/d", *GIVEN[1:3], f"matcher_path={name}"),
        (VATEX, "prepared=/d", "features=/f.h5", "test=null", f"matcher_path={name}"),
    ]:
        made = stages(recipe, *overrides)
        assert not {"prepare", "matcher"} & set(made)
        assert any(f" {name} " in command for command in made.values())
        assert not any(f"/{name}" in command for command in made.values())
    assert (
        "--source-lang de --target-lang en" in stages(VATEX, "prepared=/d", "target=de")["reverse"]
    )


def test_the_pictures_recipe_can_mask_every_word():
    for words in (0, 4):
        masked = stages(PICTURES, *GIVEN, f"keep_first={words}")
        assert (
            f"--keep-first {words}" in masked["mask"] and "/run/mask/data" in masked["text.seed1"]
        )


def test_a_fusion_run_reports_its_gate_and_awareness(toy_data, toy_translator, tmp_path, started):
    features = toy.write_features(tmp_path / "some.h5", without={"train0", "valid0"})
    inputs = [f"data={toy_data}", f"start={toy_translator}", f"features={features}"]
    settings = ["keep_first=1", "systems=text,gated", "splits=valid", "probe_split=valid"]
    out = tmp_path / "run"
    short = "training={max_update: 3, warmup_updates: 1}"
    assert main(["run", str(PICTURES), "--out", str(out), *inputs, *settings, short]) == 0
    results = json.loads((out / "results.json").read_text())
    assert results["systems"]["gated"]["valid"]["sentences"] == 47
    assert list(results["awareness"]["gated"]["measures"]) == ["logprob", "chrf", "bleu"]
    page = (out / "report.html").read_text()
    assert "log-probability" in page and "Gate" in page


def test_the_finetune_recipe_needs_no_features():
    made = stages(FINETUNE, "data=d", "start=s")
    assert "matcher" not in made and "--video" not in made["both.seed1"]
    assert "--extra-rewards chrf=0.5 --visual-weight 0" in made["both.seed1"]


def test_the_finetune_recipe_leaves_an_averaged_model(toy_data, toy_translator, tmp_path, started):
    features = toy.write_features(tmp_path / "some.h5", without={"train0", "valid0"})
    inputs = [f"data={toy_data}", f"start={toy_translator}", "matcher.max_update=1"]
    inputs += [f"features={features}"]
    # The second save falls on the end of an epoch.
    short = "scst={batch_size: 12, max_update: 4, save_interval_updates: 2}"
    assert main(["run", str(FINETUNE), "--out", str(tmp_path / "run"), *inputs, short]) == 0

    assert "matcher" in [folder.name for folder in started]
    training = tmp_path / "run/both.seed1"
    assert "reward_matcher" in (training / "log.txt").read_text()
    assert [update for update, _ in read_curves(training / "log.txt")["valid/bleu"]] == [0, 2, 4]
    key = "decoder.layers.0.fc1.weight"
    second, fourth = (toy.weights(training / f"checkpoint_1_{n}.pt")[key] for n in (2, 4))
    assert not second.equal(fourth)
    assert toy.weights(tmp_path / "run/final.pt")[key].allclose((second + fourth) / 2)


def test_a_split_without_references_stops_the_run_before_training(
    tmp_path, monkeypatch, capsys, started
):
    overrides = [*small_vatex(tmp_path / "corpus", monkeypatch, 4), "splits=valid,test"]
    assert main(["run", str(VATEX), "--out", str(tmp_path / "run"), *overrides]) == 1
    assert "has no zh text" in capsys.readouterr().err
    assert [folder.name for folder in started] == ["prepare"]
