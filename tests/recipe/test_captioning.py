"""The captioning recipe, on the real commands and the toy scenes."""

import json
from pathlib import Path

import pytest

import vmt_fairseq as vmt
from tests import toy
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.source import read_recipe

RECIPE = Path(__file__).parents[2] / "examples/captioning/recipe.yaml"
SMALL = ["prepare={lang: de, tokenized: false}", "seeds=1", "systems=xe,cider"]
SMALL += ["xe={max_update: 25, warmup_updates: 5, lr: 0.01}", "scst={max_update: 3, lr: 0.005}"]
SMALL += ["+xe={decoder_layers: 1, encoder_embed_dim: 32, encoder_ffn_embed_dim: 32}"]


def test_it_is_scored_swept_judged_and_reported_by_cider(
    toy_features, toy_matcher, tmp_path, started, capsys
):
    texts = [" ".join(toy.WORDS[word] for word in scene) for scene in toy.SCENES]
    for split in ("train", "valid"):
        rows = (f"{split}{n}\t{x}{end}" for n, x in enumerate(texts) for end in ("", " heute"))
        write_lines(tmp_path / split, rows)
    files = {"train": "train", "valid": "valid", "test": "valid"}
    inputs = [f"{split}={tmp_path / name}" for split, name in files.items()]
    inputs += f"features={toy_features}", f"judge={toy_matcher}"
    out, sweep = tmp_path / "run", ["--sweep", "decode.lenpen=0,2"]
    assert main(["run", str(RECIPE), "--out", str(out), *inputs, *SMALL, *sweep]) == 0
    assert "A gain in CIDEr-D" in capsys.readouterr().out

    results = json.loads((out / "results.json").read_text())
    references = PreparedData(out / "prepare/data").references("test")
    winners = {name: each for name, each in results["systems"].items() if "test" in each}
    for name, system in winners.items():
        lines = read_lines(out / system["test"]["runs"][0]["translations"])
        assert system["test"]["cider"] == vmt.score(lines, references, metrics="cider").cider > 0
        rivals = (x for other, x in results["systems"].items() if other[:2] == name[:2])
        assert system["valid"]["cider"] == max(each["valid"]["cider"] for each in rivals)
    assert [each["captions"] for each in results["recall"].values()] == [48] * len(winners)
    assert [name.split(",")[0] for name in results["recall"]] == ["xe", "cider"]
    page = (out / "report.html").read_text()
    assert "CIDEr-D gain" in page and "<dt>Video</dt>" in page and "Left out" not in page


@pytest.mark.parametrize("seed", [1, 2])
def test_the_control_differs_only_in_what_the_matcher_sees(seed):
    given = ["prepared=/d", "features=/f.h5", "matcher_path=/m.pt", "judge=/j", "kl_weight=0.1"]
    stages = {each.name: each for each in make_plan(read_recipe(RECIPE, given)).stages}
    both, wrong = (
        " ".join(stages[f"{name}.seed{seed}"].arguments(Path("/run"))).replace(f"/{name}.seed", "/")
        for name in ("both", "wrong")
    )
    control = " --matcher-features /run/shuffle/wrong.h5 --skip-matcher-check --allow-runaway"
    assert control in wrong and wrong.replace(control, "") == both
    assert not {"prepare", "matcher"} & stages.keys()
    assert stages[f"translate/both/test.recall.seed{seed}"].needs == {
        f"translate/both/test.seed{seed}"
    }
