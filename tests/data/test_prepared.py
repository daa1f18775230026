import json

import pytest

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError

MANIFEST = {
    "format_version": 1,
    "source_lang": "en",
    "target_lang": "de",
    "tokenized": False,
    "bleu_tokenizer": "13a",
    "splits": {
        "train": {"pairs": 2, "has_target": True, "has_ids": True, "captions": {"de": 1}},
        "test": {"pairs": 1, "has_target": False, "has_ids": False},
    },
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(MANIFEST))
    (tmp_path / "train.en").write_text("a dog\n\n")
    (tmp_path / "train.de").write_text("ein Hund\n")
    (tmp_path / "train.ids").write_text("\nv2\n")
    (tmp_path / "train.captions.de.tsv").write_text("v2\teine Katze\n")
    return tmp_path


def test_empty_lines_keep_their_place(folder):
    data = PreparedData(folder)
    assert data.text("train", "en") == ["a dog", ""]
    assert data.ids("train") == ["", "v2"]
    assert data.captions("train", "de") == [("v2", "eine Katze")]
    assert data.captions("train", "en") == []


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("text", ("train", "de"), "has 1 lines, but manifest.json counts 2"),
        ("text", ("test", "de"), "has no de text"),
        ("text", ("val", "en"), "It has: train, test"),
        ("text", ("train", "fr"), "holds en and de"),
        ("ids", ("test",), "has no video ids"),
    ],
)
def test_what_is_absent_or_changed_is_named(folder, method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(PreparedData(folder), method)(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 4}', "Upgrade")],
)
def test_a_bad_manifest_is_refused(folder, text, message):
    (folder / "manifest.json").write_text(text)
    with pytest.raises(InputError, match=message):
        PreparedData(folder)


def test_a_stock_folder_is_not_prepared_data(tmp_path):
    assert PreparedData.find(tmp_path) is None
    with pytest.raises(InputError, match="vmt prepare"):
        PreparedData(tmp_path)


def test_a_released_folder_gets_the_tokenizer_of_its_script_and_its_overlap(folder):
    (folder / "valid.de").write_text("สุนัขกำลังวิ่ง\n")
    (folder / "test.en").write_text("A dog\n")
    data = PreparedData(folder)
    assert data.manifest.bleu_tokenizer == "char"
    assert data.pairs_in_training("test") == 1
