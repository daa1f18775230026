import json
import sys

import h5py
import numpy as np
import pytest
from fairseq.data import data_utils
from hypothesis import given
from hypothesis import strategies as st

from tests.commands import refused, run
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import to_form
from vmt_fairseq.data.text.vocabulary import MASK, Vocabulary
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.errors import InputError
from vmt_fairseq.probes import mask_rules, tagging
from vmt_fairseq.probes.gender import gender
from vmt_fairseq.probes.mask_rules import MaskSpan
from vmt_fairseq.probes.masking import mask_spans

TRAIN = ["a red dog runs on turquoise grass .", "two men", "<BT> a blue car stops here", ""]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    captions = {"en": [("a", "a crimson hound")], "de": [("a", "ein hund"), ("z", "ein auto")]}
    splits = {
        "train": Split(TRAIN, ["eins", "zwei", "drei", "vier"], [*"abcd"], captions, synthetic=2),
        "valid": Split(["a red cat sits"], ["fünf"], ["e"]),
        "test": Split(["men on a blue car"], None, ["f"]),
    }
    folder = tmp_path_factory.mktemp("mask") / "my data"
    write_data(folder, splits, source_lang="en", target_lang="de", tokenized=True, vocab_size=30)
    return folder


def mask(data, out, *options):
    report = json.loads(run("vmt", "probe", "mask", data, "--out", out, "--json", *options).stdout)
    return PreparedData(out), report


def shown(lines):
    return [line.replace(MASK, "_") for line in lines]


def masked(rule, text, spaced=False):
    return mask_spans(text, rule("train", 0, text), spaced=spaced).replace(MASK, "_")


def features(path, ids):
    with h5py.File(path, "w") as file:
        for video in ids:
            file[video] = np.ones((1, 4))
    return path


def test_keep_first_masks_words_and_not_pieces(data, tmp_path):
    out, report = mask(data, tmp_path / "out", "--keep-first", 2)
    train = ["a red _ _ _ _ _ _", "two men", "<BT> a blue _ _ _", ""]
    assert shown(out.text("train", "en")) == train
    assert shown(out.text("test", "en")) == ["men on _ _ _"]
    counts = {"sentences": 4, "masked_sentences": 2, "words": 15, "masked_words": 9, "dropped": 0}
    assert report["train"] == counts

    vocabulary = Vocabulary.load(data, "en")
    assert len(vocabulary.encode("turquoise")) > 3
    binary = data_utils.load_indexed_dataset(str(out.folder / "train.en-de.en"))
    *kept, end = vocabulary.encode("a red")
    assert binary[0].tolist() == [*kept, *[vocabulary.dictionary.unk()] * 6, end]
    assert [row.tolist() for row in binary] == [*map(vocabulary.encode, out.text("train", "en"))]

    for name in ("dict.en.txt", "dict.de.txt", "spm.en.model", "train.en-de.de.bin", "train.ids"):
        assert (out.folder / name).read_bytes() == (data / name).read_bytes()
    assert out.counts("train").synthetic == 2
    assert out.counts("train").captions == {"de": 2}
    assert not any(b"crimson" in path.read_bytes() for path in out.folder.iterdir())


@given(st.lists(st.sampled_from([MASK, "dog", "grass", "a", "."]), max_size=8))
def test_a_mask_is_one_token_and_changes_no_other(data, words):
    vocabulary = Vocabulary.load(data, "en")
    unknown = [vocabulary.dictionary.unk()]
    alone = [unknown if word == MASK else vocabulary.encode(word)[:-1] for word in words]
    line = " ".join(words)
    assert vocabulary.encode(line)[:-1] == [token for tokens in alone for token in tokens]


def test_masks_without_spaces_stay_apart(data):
    vocabulary = Vocabulary.load(data, "en")
    pieces = [vocabulary.dictionary[token] for token in vocabulary.encode(f"{MASK}{MASK}.")]
    assert pieces == ["<unk>", "<unk>", ".", "</s>"]


def test_a_mask_is_one_token_for_the_stock_model(real_data):
    vocabulary = Vocabulary.load(real_data / "stock_model", "en")
    tokens = vocabulary.encode(f"a {MASK} {MASK} man")
    assert vocabulary.dictionary.string(tokens) == "▁a <unk> <unk> ▁man"


def test_only_pairs_with_features_are_kept(data, tmp_path):
    store = features(tmp_path / "f.h5", "acf")
    out, report = mask(data, tmp_path / "out", "--colours", "--video-features", store)
    assert list(out.manifest.splits) == ["train", "test"]
    assert shown(out.text("train", "en")) == [
        "a _ dog runs on _ grass .",
        "<BT> a _ car stops here",
    ]
    assert (out.text("train", "de"), out.ids("train")) == (["eins", "drei"], ["a", "c"])
    assert out.counts("train").synthetic == 1
    assert out.captions("train", "de") == [("a", "ein hund")]
    assert [report[name]["dropped"] for name in ("train", "valid", "test")] == [2, 1, 0]


def test_spans_follow_their_rows_past_dropped_pairs(data, tmp_path):
    files = {"train": "\ufeff1\r\n2\r\n4-5, 1 4\r\n\r\n", "valid": "\n", "test": "5"}
    for split, text in files.items():
        (tmp_path / split).write_text(text)
    spans = [f"{split}={tmp_path / split}" for split in files]
    store = features(tmp_path / "f.h5", "cef")
    out, _ = mask(data, tmp_path / "out", "--spans", *spans, "--video-features", store)
    assert shown(out.text("train", "en")) == ["<BT> _ blue car _ _"]
    assert shown(out.text("valid", "en") + out.text("test", "en")) == [
        "a red cat sits",
        "men on a blue _",
    ]


@pytest.mark.parametrize("item", ["0", "5", "3-2", "red", "1:2"])
def test_a_span_outside_its_sentence_is_refused(data, tmp_path, item):
    files = {"train": "\n" * 4, "valid": item, "test": "\n"}
    for split, text in files.items():
        (tmp_path / split).write_text(text)
    with pytest.raises(InputError, match=f"valid, line 1: '{item}'.*from 1 to 4"):
        mask_rules.given_spans(PreparedData(data), [(name, tmp_path / name) for name in files])


def test_refusals_write_nothing(data, tmp_path):
    command = "probe", "mask", data, "--out", tmp_path / "out"
    assert "valid=FILE" in refused(*command, "--spans", "train=x")
    assert "give --gender, --colours" in refused(*command)
    assert "no word" in refused(*command, "--keep-first", 50)
    store = features(tmp_path / "f.h5", "e")
    assert "no training pair" in refused(*command, "--colours", "--video-features", store)
    assert not (tmp_path / "out").exists()


def test_a_word_list_as_users_save_it(data, tmp_path):
    (tmp_path / "list").write_text("\ufeffDog, cat\r\n\r\n Blue Car ")
    out, _ = mask(data, tmp_path / "out", "--words", tmp_path / "list")
    assert shown(out.text("train", "en"))[::2] == [
        "a red _ runs on turquoise grass .",
        "<BT> a _ _ stops here",
    ]


def test_colours_are_whole_words_in_raw_and_tokenised_text():
    rule = mask_rules.colours("en-GB")
    assert masked(rule, 'Red, (blue) and "GREEN" tired reds.') == '_, (_) and "_" tired reds.'
    assert masked(rule, "a red-haired man", spaced=True) == "a _ -haired man"
    assert masked(mask_rules.colours("de"), "Hellblaue, weisse Brote") == "_, _ Brote"
    line = mask_spans("a red-and-white hat", [MaskSpan(2, 5), MaskSpan(10, 15)], spaced=True)
    assert to_form([line], "en", tokenized=True) == [line]


@pytest.mark.parametrize(
    ("his", "hers", "neutral"),
    [
        (
            "A man's dog licks his hand.",
            "A woman's dog licks her hand.",
            "A person's dog licks their hand.",
        ),
        (
            "Boys follow him to a male nurse",
            "Girls follow her to a female nurse",
            "Children follow them to a _ nurse",
        ),
        ("MEN watch him, a human", "WOMEN watch her, a human", "PEOPLE watch them, a human"),
        (
            "a guy &apos;s son makes him laugh",
            "a lady &apos;s daughter makes her laugh",
            "a person &apos;s child makes their laugh",
        ),
    ],
)
def test_gender_cannot_be_told_from_what_is_left(his, hers, neutral):
    assert masked(gender("en"), his) == masked(gender("en-US"), hers) == neutral


def test_gender_combines_with_another_rule(data, tmp_path):
    out, report = mask(data, tmp_path / "out", "--gender", "--colours")
    assert shown(out.text("test", "en")) == ["people on a _ car"]
    assert out.text("train", "en")[1] == "two people" and report["test"]["masked_words"] == 2
    rule = mask_rules.both(mask_rules.after_first(2, "en"), gender("en"))
    assert masked(rule, "a girl and a boy", spaced=True) == "a child _ _ _"
    with pytest.raises(InputError, match="--gender knows English"):
        gender("de")


def test_listed_words_and_moses_escapes():
    rule = mask_rules.listed(["amp", "o'clock"], "en")
    assert masked(rule, "bass &amp; amp at 5 o &apos;clock") == "bass &amp; _ at 5 _ _"


def test_languages_with_other_scripts():
    assert masked(mask_rules.after_first(3, "zh"), "穿T恤的NBA球员。") == "穿T恤_____"
    assert masked(mask_rules.listed(["红", "红色"], "zh"), "红色的红花") == "_的_花"
    assert masked(mask_rules.listed(["लाल"], "hi"), "लाल लाला") == "_ लाला"
    with pytest.raises(InputError, match="--words"):
        mask_rules.colours("zh")


def test_entities_are_the_heads_of_noun_phrases():
    pytest.importorskip("HanTa")
    rule = mask_rules.entities("en")
    text = "A lady in a blue dress sings in front of a brick wall."
    assert masked(rule, text) == "A _ in a blue _ sings in front of a brick _."
    assert masked(mask_rules.entities("de"), "ein mann mit hut lacht") == "ein _ mit _ lacht"


def test_a_missing_tagger_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "HanTa", None)
    tagging.tagger.cache_clear()
    with pytest.raises(InputError, match=r"\[probes\]"):
        masked(mask_rules.entities("en"), "a dog")
    assert masked(mask_rules.colours("en"), "a red dog") == "a _ dog"
