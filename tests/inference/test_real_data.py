import json
import shutil

import pytest

import vmt_fairseq as vmt
from tests.commands import run
from tests.inference import toy
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.inference.translator import PreprocessedLines


def test_vatex_goes_through_prepare_training_translate_and_score(real_data, tmp_path):
    clips = {}
    for name, count in (("train", 100), ("valid", 6)):
        clips[name] = json.loads((real_data / f"vatex/{name}.json").read_text("utf-8"))[:count]
        (tmp_path / f"{name}.json").write_text(json.dumps(clips[name]))
    prepare = "prepare vatex --train train.json --valid valid.json --vocab-size 1200 --out data"
    run("vmt", *prepare.split(), cwd=tmp_path)
    training = (
        "data --user-dir vmt_fairseq --task video_translation --arch vmt_transformer_tiny "
        "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 32 "
        "--criterion cross_entropy --optimizer adam --lr 0.01 --batch-size 32 --max-epoch 4 "
        "--validate-interval 4 --save-interval 4 --num-workers 0 --cpu"
    )
    run("fairseq-train", *training.split(), cwd=tmp_path)
    translate = "translate data --path checkpoints/checkpoint_best.pt --split valid --output hyp"
    run("vmt", *translate.split(), "--submission", "submission.json", cwd=tmp_path)
    scoring = "score hyp --reference data/valid.zh --lang zh --json"
    result = json.loads(run("vmt", *scoring.split(), cwd=tmp_path).stdout)

    references = [caption for clip in clips["valid"] for caption in clip["chCap"]]
    assert read_lines(tmp_path / "data/valid.zh") == references
    assert result["sentences"] == 30
    assert result["bleu"] > 0.5
    submission = json.loads((tmp_path / "submission.json").read_text())
    assert [*submission] == [f"{clip['videoID']}&{n}" for clip in clips["valid"] for n in range(5)]


@pytest.fixture(scope="module")
def data(real_data, tmp_path_factory):
    tokenized = real_data / "multi30k/task1/tok"
    sides = [read_lines(tokenized / f"val.lc.norm.tok.{lang}")[:30] for lang in ("en", "de")]
    stock = real_data / "stock_model"
    options = {"target_lang": "de", "tokenized": True, "like": stock}
    return toy.write(
        tmp_path_factory.mktemp("real") / "data", {"valid": toy.Split(*sides)}, **options
    )


def test_the_stock_model_equals_fairseq_generate(real_data, data):
    stock = real_data / "stock_model"
    expected = [text for _, text in toy.generate(data, "--path", stock / "model.pt")]
    assert len(expected) == 30
    assert toy.translate(data, "--path", stock / "model.pt", "--split", "valid") == expected


def test_another_dictionary_of_the_same_size_is_refused(real_data, data, tmp_path):
    # As if counted on other text: the commonest symbols stay, and the rest swap with a neighbour.
    other, path = shutil.copytree(data, tmp_path / "data"), real_data / "stock_model/model.pt"
    for lang in ("en", "de"):
        rows = read_lines(other / f"dict.{lang}.txt")
        rows[10::2], rows[11::2] = rows[11::2], rows[10::2]
        write_lines(other / f"dict.{lang}.txt", rows)
    with pytest.raises(vmt.InputError, match=r"model\.pt scores at chance on this data"):
        vmt.Translator.load(path, other)
    assert vmt.Translator.load(path, other, check_chance=False).target_lang == "de"


def test_every_sentence_of_an_overlong_line_is_translated(real_data, data):
    translator = vmt.Translator.load(real_data / "stock_model/model.pt", data)
    sentences = ["A dog runs on the beach.", "Two men play the guitar.", "A girl is sleeping."]
    # The model has positions for the second, but it was trained on single sentences.
    lines = [" ".join(sentences * 60), " ".join(sentences * 12), " ".join(sentences * 4)]
    *alone, beyond, within, short = translator.translate([*sentences, *lines], beam=1)
    assert (beyond, within) == (" ".join(alone * 60), " ".join(alone * 12))
    assert short == " ".join(alone * 4)
    with pytest.raises(vmt.InputError, match="@@ subword marks"):
        translator.translate(["a do@@ g run@@ s ."])


def test_only_raw_lines_are_cut_into_sentences_and_copied_if_wordless(real_data, data):
    translator = vmt.Translator.load(real_data / "stock_model/model.pt", data)
    first, second = translator.nbest(["A dog runs.", "A man sits."], 2)
    both, music = translator.nbest(["A dog runs. A man sits.", " ♪ ... "], 2)
    assert both[0].text == f"{first[0].text} {second[0].text}" != both[1].text
    assert both[0].score == pytest.approx((first[0].score + second[0].score) / 2, abs=1e-4)
    assert [one.text for one in music] == ["♪ ..."] * 2
    kept = translator.translate(["A dog runs. A man sits."], keep_lines=True)
    assert (
        kept
        == translator.translate(PreprocessedLines(["a dog runs. a man sits ."]))
        != [both[0].text]
    )


def test_a_line_as_long_as_those_of_training_stays_whole(real_data, data, tmp_path, caplog):
    line = "a dog runs . " * 60
    train = {"train": toy.Split([line], ["ein hund ."])}
    documents = toy.write(tmp_path / "data", train, target_lang="de", tokenized=True, like=data)
    translator = vmt.Translator.load(real_data / "stock_model/model.pt", documents)
    for extra, in_parts in (("", False), ("yes", True)):
        translator.translate([line + extra], keep_lines=True, beam=1, max_len_a=0)
        assert ("translated in parts" in caplog.text) is in_parts
