"""A fine-tuning whose best checkpoint is still its start, in every table."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

from tests import toy
from vmt_fairseq.recipe.facts import StageFacts
from vmt_fairseq.recipe.kept_start import KeptStart, kept_starts, read_kept_start
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.source import read_recipe
from vmt_fairseq.report.writing import render

RELEASED = Path(__file__).parents[1] / "released/files/run"


def log_of(folder, start, *saves, highest=True):
    """A log with the lines of a real one that matter. `saves` are scores, ten updates apart."""
    lines = [
        f"{{'checkpoint': {{'maximize_best_checkpoint_metric': {highest}}}}}",
        f"Saved checkpoint checkpoint_best.pt (epoch 1 @ 0 updates, score {start}) (writing took",
        f"the starting model has bleu {start}, and stays the best checkpoint until a later one",
    ]
    lines += [
        f"Saved checkpoint checkpoint1.pt (epoch 1 @ {10 * n} updates, score {score}) (writing took"
        for n, score in enumerate(saves, 1)
    ]
    folder.mkdir(exist_ok=True)
    with open(folder / "log.txt", "a") as log:
        log.writelines(f"t | INFO | name | {line}\n" for line in lines)
    return folder


def test_a_real_collapse_shows_in_every_table_of_a_new_run_and_of_a_released_one(
    workspace, started
):
    workspace.write(f"""
        format_version: 1
        inputs: {{data: "{RELEASED}/prepare/data", start: "{RELEASED}/start/checkpoint_best.pt"}}
        stages:
          tune: >
            fairseq-train ${{data}} --task video_translation --arch from_checkpoint --cpu
            --finetune-from-model ${{start}} --optimizer adam --lr 5 --batch-size 12
            --max-update 1 --num-workers 0
        evaluate: {{data: "${{data}}"}}
        systems:
          last: {{model: "${{stage.tune}}/checkpoint_last.pt", controls: tuned}}
          tuned: {{model: "${{stage.tune}}/checkpoint_best.pt"}}
    """)
    workspace.run()
    out, shown = workspace.out, workspace.capsys.readouterr().out
    best, last = (
        torch.load(out / f"tune/checkpoint_{name}.pt", weights_only=False)
        for name in ("best", "last")
    )
    score = last["extra_state"]["val_loss"]
    assert best["optimizer_history"][-1]["num_updates"] == 0 and score < 50
    said = f"the start scored 100, and the last checkpoint scored {score:g} at update 1."
    assert "tuned (start kept in tune)" in shown and "last (" not in shown and said in shown

    results = json.loads((out / "results.json").read_text())
    systems = {name: splits["valid"] for name, splits in results["systems"].items()}
    assert systems["last"]["kept_starts"] == [] and said in results["warnings"]["tune"][-1]
    assert systems["tuned"]["kept_starts"] == [
        {"stage": "tune", "metric": "bleu", "start_score": 100, "last_score": score}
        | {"last_update": 1}
    ]

    def check_reports():
        page, latex = render(out, "html"), render(out, "latex")
        assert page.count('tuned <span class="state">start kept in tune</span>') == 2
        assert latex.count(r"tuned$^{\dagger}$ &") == 3 and "tuned: start kept in tune." in latex
        rows = list(csv.DictReader(render(out, "csv").splitlines()))
        assert [row["kept_starts"] for row in rows] == ["", "tune"]
        assert all(said in text for text in (page, latex, rows[1]["notes"]))

    check_reports()
    # An earlier release stored none of this, and its user may have deleted the checkpoints.
    for scores in systems.values():
        del scores["kept_starts"]
    (out / "results.json").write_text(json.dumps(results | {"warnings": {}}))
    for checkpoint in out.rglob("*.pt"):
        checkpoint.unlink()
    check_reports()


def test_the_direction_and_the_last_score_of_a_real_training_that_saves_only_its_best(tmp_path):
    options = (
        "--task video_translation --arch from_checkpoint --optimizer adam --lr 5 --batch-size 12 "
        "--max-update 1 --best-checkpoint-metric ter --no-last-checkpoints --no-epoch-checkpoints"
    )
    start = "--finetune-from-model", RELEASED / "start/checkpoint_best.pt"
    finished = toy.train(RELEASED / "prepare/data", tmp_path, *options.split(), *start)
    (tmp_path / "log.txt").write_text(finished.output)
    last = toy.logged(finished, "valid")[-1]["ter"]
    assert read_kept_start(tmp_path) == KeptStart(tmp_path.name, "ter", 0, last, 1)


@pytest.mark.parametrize(
    ("saves", "highest", "last"),
    [
        ([29, 3], True, (3, 20)),
        ([29, None], True, (29, 10)),
        ([], True, (None, None)),
        ([31, 40], False, (40, 20)),
        ([31, 3], True, None),
        ([30], True, None),
        ([29, 40], False, None),
    ],
)
def test_the_start_is_kept_only_if_every_saved_checkpoint_is_worse(tmp_path, saves, highest, last):
    found = read_kept_start(log_of(tmp_path / "tune", 30, *saves, highest=highest))
    assert found == (last and KeptStart("tune", "bleu", 30, *last))


def test_what_was_never_saved_or_was_begun_again_does_not_count(tmp_path):
    log_of(tmp_path, 30, 35)
    log_of(tmp_path, 30)
    with open(tmp_path / "log.txt", "a") as log:
        for update, score in ((5, 33), (10, 2)):
            log.write(f"t | INFO | valid | epoch 001 | bleu {score} | num_updates {update}\n")
    assert read_kept_start(tmp_path).last_score == 2


def test_a_released_training_that_never_validated_its_start(tmp_path):
    assert read_kept_start(shutil.copytree(RELEASED / "tuned", tmp_path / "tuned")) is None


def test_it_is_traced_through_seeds_ensembles_averages_copies_and_further_training(workspace):
    workspace.write("""
        format_version: 1
        inputs: {data: data, start: start}
        settings: {seeds: [1, 2]}
        derived: {best: "${stage.tune}/checkpoint_best.pt"}
        stages:
          tune: fairseq-train ${data} --finetune-from-model ${start} --seed ${seed}
          mean: vmt average ${best} ${stage.tune}/checkpoint_last.pt --out ${here}/model.pt
          latest: vmt average ${stage.tune} --last 2 --out ${here}/model.pt
          copy: cp ${best} ${here}/model.pt
          further: fairseq-train ${data} --finetune-from-model ${best}
        evaluate: {data: "${data}"}
        systems:
          best: {model: "${best}"}
          ensemble: {model: "${every_seed.tune}/checkpoint_best.pt"}
          mean: {model: "${stage.mean}/model.pt"}
          latest: {model: "${stage.latest}/model.pt"}
          copy: {model: "${stage.copy}/model.pt"}
          further: {model: "${stage.further}/checkpoint_last.pt"}
    """)
    facts = {
        stage.name: StageFacts.of(stage)
        for stage in make_plan(read_recipe(Path("recipe.yaml"))).stages
    }
    log_of(Path("tune.seed1"), 30, 31)
    log_of(Path("tune.seed2"), 30, 1)
    marked = [
        name.removeprefix("translate/")
        for name in facts
        if kept_starts([f"{name}/translations.txt"], facts, Path())
        == [KeptStart("tune.seed2", "bleu", 30, 1, 10)]
        and name.startswith("translate/")
    ]
    seeded = [f"{name}/valid.seed2" for name in ("best", "mean", "copy", "further")]
    assert sorted(marked) == sorted([*seeded, "ensemble/valid"])
