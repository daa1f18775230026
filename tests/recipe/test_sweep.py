"""Sweeps, on "models" that are files of translations, and a decoder that copies them."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import sacrebleu

from vmt_fairseq.data.prepared import Manifest, SplitCounts
from vmt_fairseq.files import write_lines
from vmt_fairseq.recipe import process, runner

REFERENCE = ["a b c d e f g h", "i j k l m n o p"]


def with_errors(count):
    return [" ".join(["x"] * count + line.split()[count:]) for line in REFERENCE]


@pytest.fixture
def sweep(workspace, monkeypatch):
    """On valid, the weight 1 is best. On test, 2 would be."""
    Path("data").mkdir()
    splits = dict.fromkeys(["valid", "test"], SplitCounts(2, True, False))
    Path("data/manifest.json").write_text(Manifest("en", "de", True, "none", splits).to_json())
    errors = {"start": (4, 4), "0.5": (3, 3), "1": (1, 2), "2": (2, 0)}
    for split, place in (("valid", 0), ("test", 1)):
        write_lines(Path(f"data/{split}.de"), REFERENCE)
        for model, counts in errors.items():
            write_lines(Path(f"{model}.{split}"), with_errors(counts[place]))
    workspace.write("""
        format_version: 1
        inputs: {data: data}
        settings: {weight: 1, rate: slow, splits: [test], unused: 0}
        stages:
          base: python -S join.py ${here}/out start
          judge: python -S join.py ${here}/out ${rate}
          tune: python -S join.py ${here}/out ${weight} ${stage.base}/out ${stage.judge}/out
        evaluate: {data: "${data}", splits: "${splits}"}
        systems:
          start: {model: "${stage.base}/out"}
          tuned:
            model: ${stage.tune}/out
            controls: start
            outputs: {final.pt: "${stage.tune}/out"}
          again: {model: "${stage.tune}/out", controls: tuned}
    """)

    def start(command, stdout, *_):
        if "translate" in command:
            model, split, output = (
                command[command.index(option) + 1] for option in ("--path", "--split", "--output")
            )
            command = ["cp", f"{Path(model).read_text().split()[0]}.{split}", output]
        return subprocess.Popen(command, stdout=stdout)

    monkeypatch.setattr(process, "start", start)
    return workspace


def test_a_sweep_shares_stages_and_only_the_winner_on_valid_sees_the_test_split(sweep):
    ran = sweep.run("--sweep", "weight=2,0.5,1")
    assert ran == ["base", "judge", "tune@weight_2", "tune@weight_0.5", "tune@weight_1"]
    assert "tuned@weight=1 (winner)" in sweep.capsys.readouterr().out
    systems = json.loads((sweep.out / "results.json").read_text())["systems"]
    tested = [name for name in systems if "test" in systems[name]]
    assert tested == ["start", "tuned@weight=1", "again@weight=1"]
    assert [path.name for path in sweep.out.glob("translate/tuned/test*")] == ["test@weight_1"]
    winner = systems["tuned@weight=1"]
    assert winner["valid"]["won_sweep"] and winner["valid"]["settings"] == {"weight": "1"}
    expected = sacrebleu.corpus_bleu(with_errors(2), [REFERENCE]).score
    assert winner["test"]["bleu"] == pytest.approx(expected)
    assert list(winner["test"]["controls"]) == ["start"]
    assert list(systems["again@weight=2"]["valid"]["controls"]) == ["tuned@weight=2"]
    assert (sweep.out / "final.pt").read_text() == "1 start slow"

    plot = (sweep.out / "report.html").read_text().split('id="sweep"')[1].split("</section>")[0]
    assert re.findall('middle">(.*?)<', plot) == ["0.5", "1", "2"]
    points = re.findall(r'cy="(\S+)" r="(\S+)"><title>tuned', plot)
    assert [size for _, size in points] == ["2.5", "4.5", "2.5"]
    assert float(points[1][0]) < float(points[2][0]) < float(points[0][0])

    assert sweep.run("--sweep", "weight=0.5,2") == []
    assert (sweep.out / "final.pt").read_text() == "2 start slow"
    assert not (sweep.out / "superseded").exists()


def test_a_sweep_copies_the_training_that_a_plain_run_has_made(sweep, monkeypatch):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    Path("launch.sh").write_text(
        'for to; do :; done; echo $2 > "$to/out"; basename "$to" >> ran.txt'
    )
    sweep.write("""
        format_version: 1
        inputs: {data: data}
        settings: {weight: 1, launcher: sh launch.sh}
        stages: {tune: "fairseq-train ${weight}"}
        evaluate: {data: "${data}"}
        systems: {tuned: {model: "${stage.tune}/out"}}
    """)
    assert sweep.run() == ["tune"]
    assert sweep.run("--sweep", "weight=1,2") == ["tune@weight_2"]
    assert sweep.run("weight=2") == []
    assert (sweep.out / "tune/out").read_text() == "2\n"


def test_two_sweeps_give_every_combination_and_the_first_wins_a_tie(sweep):
    ran = sweep.run("--sweep", "weight=1,2", "systems=tuned", "--sweep", "rate=slow,very/fast")
    assert [name.partition("@")[0] for name in sorted(ran)] == [
        "base",
        *["judge"] * 2,
        *["tune"] * 4,
    ]
    assert len(list(sweep.out.glob("tune@*/out"))) == 4
    assert "tuned@weight=1@rate=slow (winner)" in sweep.capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sweep weight=1", "two or more different values"),
        ("--sweep weight=1,2,1", "two or more different values"),
        ("--sweep wieght=1,2", "Did you mean weight?"),
        ("--sweep weight=1,2 weight=3", "given twice"),
        ("--sweep weight=1,2 unused=3", "uses unused"),
        ("--sweep weight=1,2 systems=start", "no chosen system changes"),
        ("--sweep seeds=1,2", "cannot be swept"),
        ("--sweep data=data,other", "one table cannot compare"),
    ],
)
def test_a_sweep_that_compares_nothing_is_refused(sweep, words, message):
    assert message in sweep.refused(*words.split())
    assert not sweep.out.exists()
