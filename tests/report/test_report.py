"""The report of runs in every state, and the page in a real browser.

The "models" are files of translations. test_examples.py reports on real trainings.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
import time

import pytest
import sacrebleu

from vmt_fairseq.cli.main import main
from vmt_fairseq.data.prepared import Manifest, SplitCounts
from vmt_fairseq.files import write_lines
from vmt_fairseq.recipe import folder, process, runner, watching
from vmt_fairseq.report import tables, writing
from vmt_fairseq.report.changes import changed_sentences
from vmt_fairseq.report.run import Run

HOSTILE = (
    "</dd></pre></title></svg></style><script>document.title='run'</script>"
    '<img src="pixel.png" onerror="alert(1)"><!-- {{ 7*7 }} &amp; \u202e' + "W" * 150
)
REFERENCE = ["一只狗在草地上跑。", "一个男人在弹吉他。", "两个孩子在玩。", f"猫{HOSTILE}"]
START = ["一只猫在跑。", "一个男人在弹吉他。", "两个孩子在玩。", f"狗和鸟{HOSTILE}"]
TUNED = ["一只狗在草地上跑。", "一个女人在唱歌。", "两个孩子在玩。", f"猫{HOSTILE}"]

TUNE = """
import json, os, shutil, sys
shutil.copy(sys.argv[1], sys.argv[-1] + "/best")
print("warning:", open("hostile", encoding="utf-8").read())
print("t | INFO | vmt_fairseq.training | validation bleu: beam 4; subwords none")
print("t | INFO | valid | epoch 001 | valid on 'valid' subset | bleu 50 | num_updates 0")
for n in (1, 2):
    print(f"t | INFO | train | epoch 001 | gate 0.{n} | reward_mine {n} | num_updates {n}")
with open(sys.argv[-1] + "/samples.jsonl", "w") as file:
    for update in (10, 20, 30):
        text, rewards = open("hostile", encoding="utf-8").read(), {"mine": update, "other": None}
        sample = {"format_version": 1, "update": update, "number": 0, "source": text}
        sample["translations"] = [{"kind": "greedy", "text": text, "rewards": rewards}]
        print(json.dumps(sample | {"reference": None}), file=file)
    file.write('{"cut short by a ki')
sys.exit(os.path.exists("fail-" + os.path.basename(sys.argv[-1])))
"""


@pytest.fixture
def tuning(workspace, monkeypatch):
    here = workspace.folder
    (here / "data").mkdir()
    manifest = Manifest("en", "zh", False, "char", {"valid": SplitCounts(4, True, False)})
    (here / "data/manifest.json").write_text(manifest.to_json())
    texts = {"data/valid.zh": REFERENCE, "data/valid.en": [HOSTILE] * 4, "hostile": [HOSTILE]}
    for name, lines in {**texts, "start": START, "tuned": TUNED, "tune.py": [TUNE]}.items():
        write_lines(here / name, lines)
    measure = {"awareness": 0.1, "p_value_of_mean": 0.04, "differences": [0.5, 0.1, 0, -0.2]}
    probe = {"reads_video": True, "split": "valid", "sentences": 4, "sentences_left_out": 0}
    probe |= {"shuffles": 5, "measures": {"logprob": measure, HOSTILE: measure}}
    (here / "probe").write_text(json.dumps(probe))
    workspace.write("""
        format_version: 1
        inputs: {data: data, start: start, tuned: tuned}
        settings: {seeds: [1, 2], word: first}
        stages:
          tune: >
            python -S tune.py ${tuned} ${word} ${seed} --finetune-from-model=${start}
            --save-dir ${here}
          probe: vmt probe awareness --path ${stage.tune}/best --json
        evaluate: {data: "${data}"}
        systems:
          longer: {model: "${start}", decode: {lenpen: 2}}
          start: {model: "${start}"}
          tuned: {model: "${stage.tune}/best", controls: start}
        awareness: {tuned: "${stage.probe}"}
    """)

    def start(command, stdout, *_):
        if "translate" in command:
            command = ["cp", *(command[command.index(o) + 1] for o in ("--path", "--output"))]
        elif "probe" in command:
            command = ["cat", "probe"]
        return subprocess.Popen(command, stdout=stdout)

    monkeypatch.setattr(process, "start", start)
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    return workspace


def text_of(page):
    return " ".join(re.sub("<[^>]+>", " ", page.read_text(encoding="utf-8")).split())


def report(run):
    assert main(["report", str(run)]) == 0
    return text_of(run / "report.html")


def bleu(lines):
    return f"{sacrebleu.corpus_bleu(lines, [REFERENCE], tokenize='char').score:.2f}"


def test_a_run_ends_with_its_report(tuning):
    tuning.run()
    assert "report.html" in tuning.capsys.readouterr().out
    text = text_of(tuning.out / "report.html")
    tuned = json.loads((tuning.out / "results.json").read_text())["systems"]["tuned"]["valid"]
    assert "tuned {} ± 0.00 {:.2f} to {:.2f}".format(bleu(TUNED), *tuned["bleu_interval"]) in text
    for part in ("my run finished", "Gate", "Reward “mine”", "1 lower, 1 equal, 2 higher"):
        assert part in text
    assert "Update 10" in text and "mine 30" in text and "Update 20" not in text
    assert "Validation BLEU, beam 4" in text and "tune: 50 at update 0" in text
    assert f"sacrebleu {sacrebleu.__version__}" in text and "not finished" not in text


def test_changed_sentences_are_ranked_against_the_same_decoding(tuning):
    tuning.run()
    (change,) = changed_sentences(Run(tuning.out))
    assert (change.before, change.training, change.changed) == ("start", "tune.seed1", 3)
    assert [each.line for each in change.better.shown] == [1, 4]
    (worse,) = change.worse.shown
    expected = sacrebleu.sentence_bleu(TUNED[1], [REFERENCE[1]], tokenize="char").score / 100
    assert worse.scores == pytest.approx([1, expected])


def test_a_failed_run_shows_what_is_done_and_nothing_of_earlier_settings(tuning):
    tuning.run("seeds=1,2,3")
    (tuning.folder / "fail-tune.seed2").touch()
    tuning.refused("seeds=1,2,3", "word=second")
    assert (tuning.out / "translate/tuned/valid.seed3/translations.txt").exists()
    for text in (text_of(tuning.out / "report.html"), report(tuning.out)):
        assert "It failed: stage tune.seed2 failed" in text and "tune.seed3 waiting" in text
        assert f"tuned 1 of 3 seeds {bleu(TUNED)}" in text and f"start {bleu(START)}" in text
        assert "second 1" in text and "first 3" not in text


def test_a_refused_run_leaves_the_last_report(tuning):
    tuning.run()
    before = (tuning.out / "report.html").read_bytes()
    tuning.refused("tuned=nowhere")
    assert (tuning.out / "report.html").read_bytes() == before


def test_a_running_and_then_killed_run(workspace):
    workspace.run()
    (workspace.folder / "hold-b.seed1").touch()
    (workspace.folder / "pid-b.seed1").unlink()
    running = subprocess.Popen([sys.executable, "-m", "vmt_fairseq", *workspace.argv("second=2")])
    try:
        while not (workspace.folder / "pid-b.seed1").exists():
            assert running.poll() is None
            time.sleep(0.02)
        assert not (workspace.out / "report.html").exists()
        text = report(workspace.out)
        assert "It was running" in text and "b.seed1 running" in text and "c waiting" in text
    finally:
        running.kill()
        running.wait()
        (workspace.folder / "hold-b.seed1").unlink()
    with folder.claim(workspace.out):
        pass
    text = report(workspace.out)
    assert "interrupted or killed" in text and "b.seed1 stopped" in text


def test_a_progress_file_of_the_first_version_still_gives_the_report(tuning):
    tuning.run()
    path = tuning.out / ".vmt-run/progress.json"
    progress = json.loads(path.read_text()) | {"format_version": 1}
    del progress["scoring"]["settings"], progress["scoring"]["winners"]
    path.write_text(json.dumps(progress))
    assert f"tuned {bleu(TUNED)}" in report(tuning.out)


def test_a_fault_in_the_report_loses_no_results(tuning, monkeypatch, caplog):
    monkeypatch.setattr(writing, "write_report", lambda *_, **__: 1 / 0)
    tuning.run()
    shown = tuning.capsys.readouterr().out
    assert bleu(TUNED) in shown and "report.html" not in shown
    assert (tuning.out / "results.json").exists() and "no report was written" in caplog.text


def test_a_moved_run_and_inputs_that_changed_or_went(tuning, monkeypatch):
    monkeypatch.setattr(watching, "_SETTLED_NANOSECONDS", -(10**12))
    tuning.run()
    moved = tuning.out.rename(tuning.folder / "moved")
    assert "start → tuned" in report(moved)
    write_lines(tuning.folder / "data/valid.zh", REFERENCE[::-1])
    text = report(moved)
    assert "valid.zh has changed" in text and "start → tuned" not in text and bleu(TUNED) in text
    shutil.rmtree(tuning.folder / "data")
    text = report(moved)
    assert "data is not there" in text and bleu(TUNED) in text


def test_tables_hold_the_seeds_intervals_and_tests_of_the_results(tuning):
    recipe = tuning.folder / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("longer:", "更长_1--2:"), encoding="utf-8")
    tuning.run()
    stored = json.loads((tuning.out / "results.json").read_text())["systems"]["tuned"]["valid"]
    test = stored["controls"]["start"]
    assert main(["report", str(tuning.out), "--out", "table.CSV"]) == 0
    with open("table.CSV", encoding="utf-8-sig", newline="") as file:
        longer, _, tuned = csv.DictReader(file)
    assert (longer["system"], longer["control"], tuned["seeds"]) == ("更长_1--2", "", "1 2")
    columns = "bleu bleu_low bleu_high bleu_gain_low bleu_gain_high chrf_p_value"
    assert [float(tuned[column]) for column in columns.split()] == [
        *[
            stored["bleu"],
            *stored["bleu_interval"],
            *test["bleu_gain_interval"],
            test["chrf_p_value"],
        ]
    ]
    tuning.capsys.readouterr()
    assert main(["report", str(tuning.out), "--format", "latex"]) == 0
    latex = tuning.capsys.readouterr().out
    low, high = stored["bleu_interval"]
    assert rf"tuned & 2 & ${bleu(TUNED)} \pm 0.00$ $[{low:.2f}, {high:.2f}]$ &" in latex
    assert f"tuned & start & BLEU & ${test['bleu_gain']:+.2f}$ &" in latex
    assert r"更长\_1{-}{-}2 & -- &" in latex


def test_in_tables_text_stays_text_and_an_unfinished_run_says_so(tuning):
    (tuning.folder / "fail-tune.seed2").touch()
    tuning.refused()
    progress = tuning.out / ".vmt-run/progress.json"
    note = "=cmd()\n\\input{x} 5% & $a_b^c# ~<|>"
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"note": note}))
    run = Run(tuning.out)
    row = next(csv.DictReader(tables.as_csv(run).splitlines(keepends=True)))
    assert row["notes"] == f"'{note} The run is not finished."
    latex = tables.as_latex(run)
    assert "tuned & 1 of 2 &" in latex and "not finished" in latex
    assert r"=cmd() \textbackslash{}input\{x\} 5\% \& \$a\_b\textasciicircum{}c\# " in latex
    assert r"\textasciitilde{}\textless{}\textbar{}\textgreater{}" in latex


def test_bad_folders_and_outputs_are_refused(tuning):
    def refused(*words):
        assert main(["report", *map(str, words)]) == 1
        return tuning.capsys.readouterr().err

    assert "holds no stage" in refused("data") and "holds no stage" in refused("nowhere")
    tuning.run()
    assert "exists already" in refused(tuning.out, "--out", "hostile")
    assert main(["report", str(tuning.out), "--out", "hostile", "--overwrite"]) == 0
    for own in (
        "start",
        "data/valid.zh",
        "recipe.yaml",
        "my run/results.json",
        "my run/tune.seed1/best",
    ):
        assert "would destroy the input" in refused(tuning.out, "--out", own, "--overwrite")
    (tuning.out / "results.json").write_text('{"format_version": 1, "systems": {"a": 3}}')
    assert "not as `vmt run` writes it" in refused(tuning.out)


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("there is no chromium on PATH")
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=[f"--disable-{name}" for name in quiet]
        )


def test_in_a_browser_text_stays_text_and_nothing_is_fetched(tuning, browser):
    tuning.out = tuning.folder / "<b>run & co"
    (tuning.folder / "fail-tune.seed3").touch()
    tuning.refused("seeds=1,2,3", f"word={HOSTILE}")
    failed = shutil.copy(tuning.out / "report.html", tuning.folder / "failed.html")
    tuning.run(f"word={HOSTILE}")

    page, requests, complaints = browser.new_page(viewport={"width": 340, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    for file in (failed, tuning.out / "report.html"):
        requests.clear()
        page.goto(file.as_uri())
        for summary in page.locator("details:not([open]) > summary").element_handles():
            summary.click()
        assert len(requests) == 1 and not complaints
        assert page.title() == "<b>run & co: vmt report"
        assert page.locator("script, img, link, iframe, [href]:not([href^='#'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        sentence = page.locator(".better .sentence").nth(1).locator("dd").all_text_contents()
        assert sentence == [HOSTILE, REFERENCE[3], START[3], TUNED[3]]
        assert HOSTILE in page.locator("#warnings").text_content()
        assert page.locator("#commands").text_content().count("<script>") >= 3
    assert page.locator(".worse ins").all_text_contents() == ["女", "唱歌"]
    assert page.locator("#curves polyline").last.bounding_box()["width"] > 50

    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 27)")):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colour
    # Were escaping ever to fail, the page's policy would still stop a script.
    page.evaluate("""() => {
        const script = document.createElement("script");
        script.textContent = "document.title = 'run'";
        document.body.append(script);
    }""")
    assert page.title() != "run"
