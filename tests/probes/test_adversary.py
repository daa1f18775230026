import json

import pytest
from sacrebleu.metrics import BLEU, CHRF

from tests.commands import refused, run
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.probes.adversary import Adversary
from vmt_fairseq.probes.adversary_rules import RULES, change_sources
from vmt_fairseq.probes.noun_phrases import tag_english

pytest.importorskip("HanTa")

SOURCES = ["two men sit on a bench .", "a dog is running .", "", "three girls are smiling ."]
TARGETS = ["zwei männer sitzen auf einer bank .", "ein hund rennt .", "", "drei mädchen lächeln ."]


def changes(rule, line):
    return set(RULES[rule](line, tag_english(line)))


def write(folder, **options):
    splits = {"train": Split(SOURCES[:2], TARGETS[:2]), "test": Split(SOURCES, TARGETS)}
    options = {"source_lang": "en", "target_lang": "de", "tokenized": True, **options}
    write_data(folder, splits, **options)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("adversary") / "data")


def test_a_numeral_becomes_another_of_its_kind():
    others = ["Three", "Four", "Five", "Six", "Seven", "Eight", "Nine", "Ten"]
    assert changes("numeral", "Two young people walk.") == {
        f"{other} young people walk." for other in others
    }
    assert changes("numeral", "3 boys") == {f"{n} boys" for n in (2, 4, 5, 6, 7, 8, 9, 10)}
    assert not changes("numeral", "one man wears the number 5 .")


def test_the_head_noun_keeps_its_number_and_becomes_something_else():
    assert "A horse sleeps." in changes("noun", "An officer sleeps.")
    assert "a group of cows stand" in changes("noun", "a group of people stand")
    nouns = {line.split()[1] for line in changes("noun", "a pony stands by two trucks")}
    assert nouns == {"bird", "boat", "chair", "cow", "table", "tree"}


def test_a_preposition_is_replaced_whole():
    expected = {"a man stands behind a house", "a man stands under a house"}
    assert changes("preposition", "a man stands in front of a house") == expected
    assert not changes("preposition", "a man picks up a ball")


def test_noun_phrases_are_switched_unless_that_says_the_same():
    assert changes("switch", "Two people walk on the beach.") == {"The beach walk on two people."}
    assert not changes("switch", "a man and a woman are smiling")
    assert not changes("switch", "a dog chases a dog")


def test_a_change_depends_on_the_seed_and_its_own_sentence():
    first = change_sources(SOURCES, 1)
    assert first != change_sources(SOURCES, 2)
    assert {name: lines[::-1] for name, lines in first.items()} == change_sources(SOURCES[::-1], 1)


def test_each_changed_line_is_translated_with_its_own_row(data):
    adversary = Adversary.make(PreparedData(data), "test", 1)
    outputs = adversary.translate(lambda *job: [f"{n} {x}" for x, n in zip(*job, strict=True)])
    assert outputs["original"][3] == f"3 {SOURCES[3]}"
    assert outputs["numeral"][1:] == ["", "", f"3 {adversary.sources['numeral'][3]}"]


def test_another_system_is_scored_on_the_touched_sentences(data, tmp_path):
    folder = tmp_path / "my sources"
    command = "probe", "adversary", data, "--split", "test"
    report = json.loads(run("vmt", *command, "--write-sources", folder, "--json").stdout)
    touched = {name: rule["touched"] for name, rule in report["rules"].items()}
    assert touched == {"numeral": 2, "noun": 3, "preposition": 1, "switch": 1}
    assert read_lines(folder / "numeral.en")[1:3] == SOURCES[1:3]
    assert "lacks original.de" in refused(*command, "--outputs", folder)

    for name in RULES:
        write_lines(folder / f"{name}.de", TARGETS)
    write_lines(folder / "original.de", [TARGETS[0], "falsch", "", TARGETS[3]])
    raw = ["Neun Männer sitzen auf einer Bank.", "unbeachtet", "", "Vier Mädchen lächeln."]
    write_lines(folder / "numeral.de", raw)
    numeral = json.loads(run("vmt", *command, "--outputs", folder, "--json").stdout)["rules"]
    numeral = numeral["numeral"]
    scored = ["neun männer sitzen auf einer bank .", "vier mädchen lächeln ."], [TARGETS[::3]]
    for name, metric in (("bleu", BLEU(tokenize="none")), ("chrf", CHRF())):
        assert numeral[f"baseline_{name}"] == pytest.approx(100)
        assert numeral[f"{name}_change"] == pytest.approx(metric.corpus_score(*scored).score - 100)

    write_lines(folder / "noun.de", TARGETS[:3])
    assert "noun.de has 3 lines" in refused(*command, "--outputs", folder)
    write_lines(folder / "original.en", SOURCES[::-1])
    assert "not the text of 'test'" in refused(*command, "--outputs", folder)


def test_a_checkpoint_scores_as_its_own_output_files_do(real_data, tmp_path):
    data = write(tmp_path / "data", like=real_data / "stock_model")
    model, folder = real_data / "stock_model/model.pt", tmp_path / "sources"
    command = "vmt", "probe", "adversary", data, "--split", "test", "--json"
    run(*command, "--write-sources", folder)
    names = ["original", *RULES]
    write_lines(tmp_path / "all", [x for name in names for x in read_lines(folder / f"{name}.en")])
    lines = run("vmt", "translate", data, "--path", model, "--input", tmp_path / "all").stdout
    for at, name in enumerate(names):
        write_lines(folder / f"{name}.de", lines.splitlines()[4 * at : 4 * at + 4])
    direct = json.loads(run(*command, "--path", model).stdout)
    assert direct == json.loads(run(*command, "--outputs", folder).stdout)
    assert direct["rules"]["numeral"]["chrf_change"] < 0


def test_refusals(data, tmp_path):
    assert "one of --path" in refused("probe", "adversary", data, "--split", "test")
    french = write(tmp_path / "french", source_lang="fr")
    options = "--split", "test", "--write-sources", tmp_path / "out"
    assert "change English" in refused("probe", "adversary", french, *options)
