"""What a recipe and its overrides turn into."""

import json
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.source import read_recipe

FINETUNE = """\
format_version: 1
inputs:
  data: /data
  start: ???
  features: null
settings:
  systems: [start, longer, tuned]
  scst:
    lr: 1e-4
    fp16: false
    update_freq: [2, 4]
    eval_bleu_args: {beam: 1, lenpen: 7e-1}
    visual_weight: {if: "${features}", then: 1, else: 0}
stages:
  matcher: fairseq-train ${data} --video-features ${features}
  recall: vmt retrieve ${data} --path ${stage.matcher}/checkpoint_best.pt --json
  tune:
    - fairseq-train ${data} ${scst} --seed ${seed} --video-features=${features}
    - finetune_from_model: ${start}
    - if: ${features}
      then: --matcher-path ${stage.matcher}/checkpoint_best.pt
  average: vmt average ${stage.tune} --last 3 --out ${here}/model.pt
evaluate:
  data: ${data}
  decode: {beam: 5, lenpen: 0.7}
systems:
  start:
    model: ${start}
  longer:
    model: ${start}
    decode: {lenpen: 1.5}
  tuned:
    model: ${stage.average}/model.pt
    controls: [start, longer]
    outputs:
      final.pt: ${stage.average}/model.pt
  ensemble:
    model: ${every_seed.average}/model.pt
recall:
  valid: ${stage.recall}
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "recipe.yaml"

    def make(*overrides, text=FINETUNE):
        path.write_bytes(textwrap.dedent(text).encode())
        return make_plan(read_recipe(path, ["start=/m.pt"] * ("start:" in text) + [*overrides]))

    return make


def commands(plan):
    return {stage.name: stage.arguments(Path("/run")) for stage in plan.stages}


def test_a_group_becomes_options_and_an_unset_input_leaves_its_stages_out(plan):
    made = commands(plan())
    assert made["tune.seed1"] == [
        *["fairseq-train", "/data", "--lr", "0.0001", "--update-freq", "2", "4"],
        *["--eval-bleu-args", '{"beam": 1, "lenpen": 0.7}', "--visual-weight", "0", "--seed", "1"],
        *["--finetune-from-model", "/m.pt", "--user-dir", "vmt_fairseq"],
        *["--save-dir", "/run/tune.seed1"],
    ]
    assert "matcher" not in made and "recall" not in made


def test_an_optional_input_brings_its_stages_in(plan):
    made = plan("features=/my clips/f.h5")
    assert [stage.name for stage in made.stages] == [
        *["translate/start/valid", "translate/longer/valid", "matcher", "recall"],
        *["tune.seed1", "average.seed1", "translate/tuned/valid.seed1"],
    ]
    tune = commands(made)["tune.seed1"]
    assert {"--video-features=/my clips/f.h5", "/run/matcher/checkpoint_best.pt"} <= set(tune)
    assert tune[tune.index("--visual-weight") + 1] == "1"
    assert list(made.recall) == ["valid"]


def test_systems_seeds_ensembles_and_outputs(plan):
    made = plan("seeds=[3, 5]", "systems=longer, tuned,ensemble")
    words = commands(made)
    assert list(made.systems["tuned"].translations["valid"]) == [3, 5]
    assert list(made.systems["longer"].translations["valid"]) == [None]
    assert words["translate/longer/valid"][-4:] == ["--beam", "5", "--lenpen", "1.5"]
    ensemble = "/run/average.seed3/model.pt:/run/average.seed5/model.pt"
    assert ensemble in words["translate/ensemble/valid"]
    assert made.outputs["final.pt"].locate(Path("/run")) == Path("/run/average.seed3/model.pt")
    assert list(plan("systems=null").systems) == ["start", "longer", "tuned"]
    assert list(commands(plan("systems=start", "features=/f.h5"))) == ["translate/start/valid"]


def test_overrides_reach_nested_keys_and_can_add_an_option(plan):
    overrides = "scst={fp16: True}", "scst.eval_bleu_args.beam=2", "+scst.x_y=no", "scst.lr=null"
    tune = commands(plan(*overrides))["tune.seed1"]
    assert "--fp16" in tune and "--lr" not in tune
    assert tune[tune.index("--x-y") + 1] == "no"
    assert json.loads(tune[tune.index("--eval-bleu-args") + 1]) == {"beam": 2, "lenpen": 0.7}


@given(st.text("a1 .'\"#$&*=é-{", min_size=1).map(lambda name: f"/x/{name}y"))
def test_any_path_stays_one_word(plan, path):
    if "${" not in path:
        assert commands(plan(f"data={path}"))["tune.seed1"][1] == path


def test_a_recipe_saved_on_windows_means_the_same(plan):
    saved = "\ufeff" + FINETUNE.replace("\n", "\r\n").rstrip()
    assert commands(plan(text=saved)) == commands(plan())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scst.lrr=1", "no setting 'scst.lrr'. Did you mean scst.lr?"),
        ("lr=1", "Did you mean scst.lr?"),
        ("featurs=f.h5", "Did you mean features?"),
        ("+typo=1", "no setting 'typo'"),
        ("scst={fp61: true}", "Did you mean scst.fp16?"),
        ("scst=1", "scst is a group"),
        ("clips/f.h5", "is not key=value"),
        ("systems=tunde", "Did you mean tuned?"),
        ("seeds=1,1", "different whole numbers"),
        ("seeds=[1", "not valid YAML"),
        ("jobs=0", "from 1 up"),
        ("start=???", "needs start"),
        ("scst.lr=${scst.lr}", "refers to itself"),
        ("scst.lr=${stage.average}", "refers to itself"),
        ("+scst.save_dir=x", "leave out --save-dir"),
    ],
)
def test_a_bad_override_is_named(plan, override, message):
    with pytest.raises(InputError) as error:
        plan(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    fp16: false", "    lr: 2", "line 10: the key 'lr' is repeated"),
        ("stages:", "stagse:", "Did you mean stages?"),
        ("controls:", "control:", "Did you mean controls?"),
        ("[start, longer]", "[strat]", "Did you mean start?"),
        ("${stage.tune}", "${stage.tuen}", "in stage.average: unknown stage 'tuen'"),
        ("${scst}", "${sct}", "Did you mean scst?"),
        ("${scst}", "${scst", "unfinished"),
        ("--last 3", "--last '3", "No closing quotation"),
        ("else: 0", "els: 0", "Did you mean else?"),
        ("{lenpen: 1.5}", "{nbest: 1}", "leave `nbest` out of `decode`"),
        ("{lenpen: 1.5}", "{split: train}", "leave `split` out of `decode`"),
        ("final.pt:", "../final.pt:", "names a file"),
        ("final.pt:", "results.json:", "is taken"),
        ("  features: null", "  scst: x", "is taken"),
        ("format_version: 1", "format_version: 2", "format_version: 1"),
        ("[2, 4]", "[&a 2, *a]", "no YAML aliases"),
        ("[2, 4]", "[" * 600 + "]" * 600, "nested over"),
        ("    lr", "\tlr", "line 9"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_recipe_is_named(plan, old, new, message):
    with pytest.raises(InputError) as error:
        plan(text=FINETUNE.replace(old, new))
    assert message in str(error.value)


def test_references_cannot_blow_up(plan):
    doubling = "".join(f"  s{n}: ${{s{n + 1}}}${{s{n + 1}}}\n" for n in range(40))
    text = f"format_version: 1\nsettings:\n{doubling}  s40: null\nstages:\n  a: echo ${{s0}}"
    with pytest.raises(InputError, match="references"):
        plan(text=text)


@pytest.mark.parametrize("double", ["${{s{0}}}${{s{0}}}", '["${{s{0}}}", "${{s{0}}}"]'])
def test_a_few_references_cannot_fill_the_memory(plan, double):
    doubling = "".join(f"  s{n}: {double.format(n + 1)}\n" for n in range(16))
    text = f"format_version: 1\nsettings:\n{doubling}  s16: {'x' * 50_000}\n"
    with pytest.raises(InputError, match="expand to over"):
        plan(text=text + "stages:\n  a: echo ${s0}")


@pytest.mark.parametrize(
    ("value", "chosen"),
    [
        *((off, "text") for off in ("no", "No", "off", "None", "0")),
        ("yes", "video"),
        ("'no'", "video"),
    ],
)
def test_no_is_off_in_a_condition(plan, value, chosen):
    text = """
        format_version: 1
        settings: {use_video: VALUE}
        stages: {a: [echo, {if: "${use_video}", then: video, else: text}]}
    """
    assert commands(plan(text=text.replace("VALUE", value)))["a"] == ["echo", chosen]
    assert commands(plan(f"use_video={value}", text=text))["a"] == ["echo", chosen]


def test_srun_takes_every_stage_and_torchrun_only_the_trainings(plan):
    def launched(*overrides):
        made = plan("systems=tuned", *overrides)
        return [" ".join(made.launchers.words(stage)) for stage in made.stages]

    assert launched("launcher=torchrun --standalone") == ["torchrun --standalone", "", ""]
    training, *others = launched("launcher=srun -N 2 torchrun --nnodes 2")
    assert training == "srun -N 2 torchrun --nnodes 2"
    assert all(each.startswith("srun -N 2 sh -c") and "torchrun" not in each for each in others)
    assert launched("launcher=srun -N 2", "other_launcher=srun") == ["srun -N 2", "srun", "srun"]


def test_a_switch_takes_yes_and_no(plan):
    assert commands(plan("scst.fp16=no")) == commands(plan())
    assert commands(plan("scst.fp16=Yes")) == commands(plan("scst.fp16=true")) != commands(plan())


def test_a_matcher_may_be_a_hub_name_unless_it_is_a_path(plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    text = """
        format_version: 1
        inputs: {name: null}
        stages: {a: "vmt translate --rerank=${name}", b: "vmt translate --path ${name}"}
    """
    for name, prefix in [("org/clip", ""), *((n, f"{tmp_path}/") for n in ("models/x", "a/b.pt"))]:
        made = commands(plan(f"name={name}", text=text))
        assert (made["a"][-1], made["b"][-1]) == (f"--rerank={prefix}{name}", f"{tmp_path}/{name}")


def test_a_recipe_extends_another_key_by_key(tmp_path, monkeypatch):
    (tmp_path / "base.yaml").write_text(FINETUNE)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/recipe.yaml").write_text(
        """
        format_version: 1
        extends: ../base.yaml
        inputs: {start: /mine.pt}
        settings:
          systems: {if: "${features}", then: [start], else: [tuned]}
          scst: {lr: 3, update_freq: [8], visual_weight: 5, eval_bleu_args: {beam: 2}, seed: null}
        stages: {average: "vmt average ${stage.tune} --last 9 --out ${here}/model.pt"}
        """
    )
    # The other recipe is found from this one, not from the current folder.
    monkeypatch.chdir("/")
    made = commands(make_plan(read_recipe(tmp_path / "mine/recipe.yaml", ["scst.fp16=yes"])))
    assert list(made) == ["tune.seed1", "average.seed1", "translate/tuned/valid.seed1"]
    assert " ".join(made["tune.seed1"]).startswith(
        'fairseq-train /data --lr 3 --fp16 --update-freq 8 --eval-bleu-args {"beam": 2, '
        '"lenpen": 0.7} --visual-weight 5 --seed 1 --finetune-from-model /mine.pt'
    )
    assert "9" in made["average.seed1"]
    chosen = make_plan(read_recipe(tmp_path / "mine/recipe.yaml", ["systems=start,longer"]))
    assert list(chosen.systems) == ["start", "longer"]


@pytest.mark.parametrize(
    ("other", "message"), [("recipe.yaml", "in a circle"), ("lost.yaml", "no file .*lost.yaml")]
)
def test_a_recipe_cannot_extend_itself_or_nothing(plan, other, message):
    with pytest.raises(InputError, match=message):
        plan(text=f"format_version: 1\nextends: {other}")


def test_in_a_merge_later_groups_win(plan):
    text = """
        format_version: 1
        settings: {all: {a: 1, b: 2, c: 3}, some: {}}
        derived: {options: {merge: ["${all}", "${some}", {c: null}]}}
        stages: {a: "echo ${options}"}
    """
    assert commands(plan(text=text))["a"] == ["echo", "--a", "1", "--b", "2"]
    assert commands(plan("+some.a=7", "all.b=8", text=text))["a"][2::2] == ["7", "8"]
    with pytest.raises(InputError, match="a list of groups"):
        plan(text=text.replace('"${some}"', '"${all.a}"'))
