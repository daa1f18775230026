import json

import pytest

from tests.commands import refused, run
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.probes.german_verbs import verbs
from vmt_fairseq.probes.multisense import IMAGES, REFERENCES, SOURCES, VERBS, MultiSense

pytest.importorskip("HanTa")

GERMAN = ["Eine Frau schaltet das Licht ein.", "Ein Mann reitet ein Pferd.", "Er peitscht es."]
TABLE = "verb,query,verb_translation,notes\nturn, turning on, einschalten\n"
TABLE += "ride, riding, reiten , ?\nbeat, beating, pietschen\n"


@pytest.fixture
def benchmark(tmp_path):
    english = ["A woman turns on the light.", "A man is riding a horse.", "He is beating it."]
    write_lines(tmp_path / SOURCES, english)
    write_lines(tmp_path / REFERENCES, GERMAN)
    write_lines(
        tmp_path / IMAGES, [f"{q}__image__1.jpg" for q in ("turning_on", "riding", "beating")]
    )
    (tmp_path / VERBS).write_text(TABLE)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Eine Frau schaltet das Licht ein.", "einschalten"),
        ("Sie hat das Licht eingeschaltet.", "haben einschalten"),
        ("Sie kommt, um das Licht einzuschalten.", "kommen einschalten"),
        ("Eine eingeschaltete Lampe.", "einschalten"),
        ("Eine von Pferden gezogene Kutsche.", "ziehen"),
        ("Ein weinendes Kind beim Schwimmen.", "weinen schwimmen"),
        ("Er schaut ein Bild, das an der Wand hängt, an.", "anschauen hängen"),
        ("Sie ruft ihn an während sie auf dem Teppich liegt.", "anrufen liegen"),
        ("Er sitzt und hebt ein Baby hoch.", "sitzen hochheben"),
        ("Ein Mann zieht an einem Seil.", "ziehen"),
        ("Ein Kind springt auf und ab.", "springen"),
        ("Sie suchen nach dem Weg.", "suchen"),
        ("Die Leute ziehen um.", "umziehen"),
        ("Zwei Männer räumen Schnee mit einer Schaufel.", "räumen"),
        ("Ein Mann fällt einen Baum.", "fallen fällen"),
        ("Ein Reiter bereitet sich vor.", "vorbereiten"),
        ("Ein Mann mit einem breiten Hut.", ""),
    ],
)
def test_verbs_are_whole_lemmas(line, expected):
    assert verbs(line) == verbs(line.lower()) == set(expected.split())


def test_a_part_of_the_verb_is_no_hit(benchmark):
    wrong = ["Eine Frau schaltet das Licht aus.", "Männer streiten und reiten aus.", "Es ist er."]
    multisense = MultiSense.read(benchmark)
    assert multisense.hits(wrong) == [False, False, False]
    assert multisense.hits(["Eine Frau schaltet.", "Sie bereiten Essen.", ""]) == [False] * 3
    assert multisense.hits(GERMAN) == [True, True, True]


def test_files_score_alike_in_any_form(benchmark):
    raw = [GERMAN[0], "Ein Mann fährt ein Pferd.", GERMAN[2]]
    write_lines(benchmark / "raw", raw)
    (benchmark / "tok").write_text("\ufeff" + "\r\n".join(raw).lower().replace(".", " ."))
    options = "--outputs", benchmark / "raw", benchmark / "tok", "--details", benchmark / "rows"
    printed = run(
        "vmt", "probe", "multisense", "--multisense", benchmark, *options, "--json"
    ).stdout
    report = json.loads(printed)
    first, second = report["systems"]
    assert first | {"system": ""} == second | {"system": ""}
    assert first["accuracy"] == pytest.approx(200 / 3)
    # One wrong word: the precisions of 1-grams to 4-grams, counted from the three lines.
    assert first["bleu"] == pytest.approx(100 * (16 / 17 * 12 / 14 * 8 / 11 * 5 / 8) ** 0.25)
    assert report["reference"]["accuracy"] == 100
    missed = [row for row in map(json.loads, read_lines(benchmark / "rows")) if not row["correct"]]
    assert [(row["line"], row["verb"]) for row in missed] == [(2, "reiten")] * 2


def test_an_output_of_another_length_is_refused(benchmark):
    write_lines(benchmark / "short", GERMAN[:2])
    options = "--multisense", benchmark, "--outputs", benchmark / "short"
    assert "short has 2 lines, but images.txt has 3" in refused("probe", "multisense", *options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace(" riding", " driving"), "line 2: .* no query 'riding'"),
        (TABLE + "ride, riding, fahren", "line 5: 'riding' has 'reiten' and 'fahren'"),
        ("", "no header"),
    ],
)
def test_a_damaged_table_is_refused(benchmark, table, message):
    (benchmark / VERBS).write_text(table)
    with pytest.raises(InputError, match=message):
        MultiSense.read(benchmark)


def test_a_table_as_a_spreadsheet_saves_it(benchmark):
    (benchmark / VERBS).write_text("\ufeffVerbs\n\n" + TABLE.replace(",", ";").title())
    assert MultiSense.read(benchmark).expected == ["einschalten", "reiten", "pietschen"]


def test_a_checkpoint_gets_the_source_in_its_own_form(benchmark, real_data, tmp_path):
    stock, data = real_data / "stock_model", tmp_path / "data"
    splits = {"train": Split(["a"], ["ein"])}
    write_data(data, splits, source_lang="en", target_lang="de", tokenized=True, like=stock)
    options = (
        "--path",
        stock / "model.pt",
        "--multisense",
        benchmark,
        "--details",
        tmp_path / "rows",
    )
    run("vmt", "probe", "multisense", data, *options)
    row = json.loads(read_lines(tmp_path / "rows")[1])
    assert row["translation"].startswith("ein mann reitet")
    assert row["correct"]


def test_the_published_outputs_lie_below_the_reference(real_data):
    folder = real_data / "multisense"
    multisense = MultiSense.read(folder)
    predicted, oracle = (
        sum(multisense.hits(multisense.read_output(folder / f"test-{name}_verb_rnn1.txt")))
        for name in ("predicted", "oracle")
    )
    assert (
        400
        < predicted
        < 500
        < 700
        < oracle
        < 800
        < 930
        < sum(multisense.hits(multisense.references))
    )
