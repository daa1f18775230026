import json
import random

import pytest

from tests.commands import refused, run
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.files import read_lines, write_lines

LEXICON = dict(zip("abcdefghijklmnopqrst", "一二三四五六七八九十甲乙丙丁戊己庚辛壬癸", strict=True))
WRONG = [3, 17, 42, 55]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """60 word-for-word pairs, of which the last ten are synthetic, and WRONG are mistranslated."""
    generator = random.Random(0)
    sentences = [generator.sample(list(LEXICON), 4) for _ in range(60)]
    source = [("<BT> " if row >= 50 else "") + " ".join(s) for row, s in enumerate(sentences)]
    for row in WRONG:
        sentences[row] = generator.sample([w for w in LEXICON if w not in sentences[row]], 4)
    target = ["".join(map(LEXICON.get, sentence)) for sentence in sentences]
    ids = [f"v{row}" for row in range(60)]
    splits = {
        "train": Split(source, target, ids, {"zh": [("v3", "一二")]}, synthetic=10),
        "valid": Split(["a", ""], ["癸", "二"], ["x", "y"], {"en": [("x", "b")]}),
        "test": Split(["a b"]),
    }
    folder = tmp_path_factory.mktemp("filter") / "data"
    write_data(folder, splits, source_lang="en", target_lang="zh", tokenized=False)
    return folder


def dropped(folder):
    return [json.loads(line) for line in read_lines(folder / "dropped.jsonl")]


def test_the_wrong_pairs_go_and_all_else_is_untouched(data, tmp_path):
    out = tmp_path / "out"
    result = json.loads(run("vmt", "filter", data, "--keep", 56, "--out", out, "--json").stdout)
    assert (result["pairs"], result["kept"], result["dropped"]) == (60, 56, 4)

    before, after = (Split.read(PreparedData(folder), "train") for folder in (data, out))
    rows = [row for row in range(60) if row not in WRONG]
    columns = (
        [column[row] for row in rows] for column in (before.source, before.target, before.ids)
    )
    moved = [(f"v{row}", before.target[row]) for row in sorted(WRONG) if row < 50]
    assert after == Split(*columns, {"zh": before.captions["zh"] + moved}, synthetic=9)

    scores = [row["score"] for row in dropped(out)]
    assert scores == sorted(scores)
    assert scores[-1] < result["lowest_kept_score"]
    assert {(row["line"], row["id"], row["source"], row["target"]) for row in dropped(out)} == {
        (row + 1, f"v{row}", before.source[row], before.target[row]) for row in WRONG
    }
    for path in data.iterdir():
        same = path.read_bytes() == (out / path.name).read_bytes()
        pairs = path.name.startswith(("train.", "manifest"))
        assert same != pairs, path.name


def test_pharaoh_links_decide_instead_and_ties_keep_the_earlier_pair(data, tmp_path):
    full = "0-0 1-1 2-2 3-3"
    write_lines(tmp_path / "links", ["0-0", full, "", *[full] * 57])
    run("vmt", "filter", data, "--keep", 0.95, "--alignments", "links", "--out", "o", cwd=tmp_path)
    rows = [(row["line"], row["score"]) for row in dropped(tmp_path / "o")]
    assert rows == [(3, 0), (1, 0.25), (60, 1)]


def test_asking_for_more_than_there_is_keeps_all(data, tmp_path):
    finished = run("vmt", "filter", data, "--keep", 100_000, "--out", tmp_path / "out")
    assert "only 60 training pairs" in finished.stderr
    assert dropped(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "1"], "neither a number"),
        (["--keep", "1.5"], "neither a number"),
        (["--keep", "0.001"], "keeps none"),
        (["--keep", "9", "--alignments", "absent"], "cannot read absent"),
        (["--keep", "9", "--aligned-text", "text"], "goes with --alignments"),
    ],
)
def test_bad_settings_leave_nothing(data, tmp_path, options, message):
    assert message in refused("filter", data, "--out", "out", *options, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(data):
    assert "exists already" in refused("filter", data, "--keep", 9, "--out", data)
