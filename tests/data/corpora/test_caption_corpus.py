import json

import h5py
import pytest

from vmt_fairseq.cli.main import main
from vmt_fairseq.data.caption_data import CaptionData
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.errors import InputError

CAPTIONS = {
    "train": {"1.jpg": ["A dog's ball.", "A\tdog."], "2.jpg": ["A cat."]},
    "valid": {"3.jpg": ["A bird.", "A bird.", "It flies."], "4.jpg": ["A horse."]},
}
ROWS = [
    (split, x, text) for split in CAPTIONS for x, own in CAPTIONS[split].items() for text in own
]


def table(split):
    rows = (f'{video},"{text}",{where}' for where, video, text in ROWS)
    return "\n".join(["image,caption,split", *rows])


def flickr_tokens(split):
    rows = ((n, video, text) for n, (where, video, text) in enumerate(ROWS) if where == split)
    return "\n".join(f"{video}#{n}\t{' '.join(text.split())}" for n, video, text in rows)


def vatex(split):
    clips = CAPTIONS[split].items()
    return json.dumps([{"videoID": x, "enCap": own, "chCap": ["狗。"]} for x, own in clips])


def coco(split):
    images = [{"id": 10 * int(video[0]), "file_name": video} for video in CAPTIONS[split]]
    notes = [{"image_id": 10 * int(x[0]), "caption": text} for at, x, text in ROWS if at == split]
    return json.dumps({"images": images, "annotations": notes})


def karpathy(split):
    labels = {"1.jpg": "train", "2.jpg": "restval", "3.jpg": "val", "4.jpg": "val"}
    images = [
        {"filename": x, "imgid": 0, "cocoid": 10 * int(x[0]), "split": labels[x]}
        | {"sentences": [{"raw": text} for text in own]}
        for videos in CAPTIONS.values()
        for x, own in videos.items()
    ]
    return json.dumps({"images": images, "dataset": "coco"})


def prepare(folder, files, *options, lang="en", status=0):
    argv = ["prepare", "captions", "--lang", lang, "--out", folder / "data", *options]
    for split, content in files.items():
        (folder / split).write_text(content, encoding="utf-8-sig")
        argv += f"--{split}", folder / split
    assert main([*map(str, argv)]) == status
    return None if status else PreparedData(folder / "data")


def both(kind):
    return {split: kind(split) for split in CAPTIONS}


@pytest.mark.parametrize("kind", [table, flickr_tokens, vatex, coco, karpathy])
def test_every_kind_of_file_gives_the_same_folder(tmp_path, capsys, kind):
    data = prepare(tmp_path, both(kind), "--splits", "restval=train")
    assert capsys.readouterr().out == "train: 2 videos, 3 captions\nvalid: 2 videos, 4 captions\n"
    assert (data.manifest.format_version, data.languages) == (3, ["en"])
    assert data.text("train", "en") == ["A dog's ball.", "A cat."]
    assert data.captions("train", "en") == [("1.jpg", "A dog.")]
    assert data.ids("valid") == ["3.jpg", "4.jpg"]
    assert data.references("valid") == [["A bird.", "A horse."], ["A bird.", ""], ["It flies.", ""]]
    numbers = {"3.jpg": 30, "4.jpg": 40} if kind in (coco, karpathy) else {}
    assert data.image_ids("valid") == numbers
    assert {*data.files} == {*data.folder.iterdir()}
    assert CaptionData(data.folder).by_video("valid") == CAPTIONS["valid"]


@pytest.mark.parametrize("others", [{"enCap": ["A dog."]}, {}], ids=["public", "private"])
def test_chinese_is_never_tokenised_and_a_test_set_needs_no_captions(tmp_path, others):
    blind = json.dumps([{"videoID": "-x_1_11"} | others])
    data = prepare(tmp_path, both(vatex) | {"test": blind}, "--tokenized", lang="zh")
    assert (data.text("valid", "zh"), data.manifest.bleu_tokenizer) == (["狗。"] * 2, "char")
    assert CaptionData(data.folder).ids("test") == ["-x_1_11"]
    assert not data.counts("test").has_target


def test_like_gives_the_subwords_and_the_form(tmp_path):
    first = prepare(tmp_path, both(coco), "--tokenized")
    (tmp_path / "more").mkdir()
    files = {"train": "5.jpg\tA Dog!", "valid": coco("valid")}
    second = prepare(tmp_path / "more", files, "--like", first.folder)
    assert second.text("train", "en") == ["a dog !"] and second.manifest.bleu_tokenizer == "none"
    assert second.vocabulary("en").symbols == first.vocabulary("en").symbols


def test_like_refuses_captions_that_its_subwords_cannot_write(tmp_path, capsys):
    like = "--like", prepare(tmp_path, both(coco)).folder
    (tmp_path / "more").mkdir()
    files = {"train": "5.jpg\t一只狗在跑。", "valid": coco("valid")}
    prepare(tmp_path / "more", files, *like, status=1)
    assert "of the training captions are unknown" in capsys.readouterr().err
    prepare(tmp_path / "more", files, *like, "--skip-fit-check")


def test_an_image_that_coco_lists_twice_has_its_captions_once(tmp_path):
    content = json.loads(coco("valid"))
    content["images"] *= 2
    data = prepare(tmp_path, {"train": coco("train"), "valid": json.dumps(content)})
    assert CaptionData(data.folder).by_video("valid") == CAPTIONS["valid"]


def test_videos_that_are_held_out_or_lack_captions_or_features_are_named(tmp_path, caplog):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.update({video: [1.0] for video in ("1", "3", "5")})
    train = "id,caption\n1.jpg,One.\n2.jpg,Two.\n3_0_5,Three.\n5.jpg,\n"
    files = {"train": train, "valid": coco("valid")}
    data = prepare(tmp_path, files, "--only-videos-in", tmp_path / "f.h5")
    assert (data.ids("train"), data.ids("valid")) == (["1.jpg"], ["3.jpg"])
    named = [
        message.split("left out: ")[1] for message in caplog.messages if "left out:" in message
    ]
    assert named == ["5.jpg", "3_0_5", "2.jpg", "4.jpg"]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (coco("valid"), "all 2 videos of train overlap a held-out video"),
        (karpathy("train"), "--splits restval=train"),
        (coco("train").replace('"caption"', '"bbox"'), "looks like COCO's JSON, but is not"),
        (coco("train").replace('"id": 10', '"id": 11'), "image 10, which `images` lacks"),
        (coco("train").replace(": 20", ": 10"), "the id 10 to both 1.jpg and 2.jpg"),
        ("image,caption\n1.jpg,\"['A dog.', 'It runs.']\"", "line 2 has a list of captions"),
        (vatex("train").replace('"A cat."', "7"), "id 2.jpg: `caption` is no text"),
        (vatex("train").replace("enCap", "other"), "have no en caption"),
        (coco("train")[:-5], "is not JSON"),
        ("", "holds no captions"),
    ],
)
def test_bad_files_are_refused(tmp_path, capsys, train, message):
    prepare(tmp_path, {"train": train, "valid": coco("valid")}, status=1)
    assert message in capsys.readouterr().err and not (tmp_path / "data").exists()


def test_what_needs_a_source_is_refused(tmp_path):
    data = prepare(tmp_path, both(coco))
    with pytest.raises(InputError, match="holds captions, and no text to translate"):
        Split.read(data, "train")


def test_a_folder_of_pairs_gives_each_video_once_with_all_its_captions(tmp_path):
    train = Split(
        ["a", "b b b", "no video", "c", "back-translated"],
        ["甲", "乙", "丙", "丁", "戊"],
        ["1.jpg", "1", "", "2.jpg", "2.jpg"],
        {"en": [("1.jpg", "a"), ("1.jpg", "d d"), ("3.jpg", "e")]},
        synthetic=1,
    )
    langs = {"source_lang": "en", "target_lang": "zh"}
    manifest = write_data(tmp_path / "data", {"train": train}, **langs, tokenized=False)
    data = CaptionData(tmp_path / "data", "en")
    assert (manifest.format_version, data.manifest.bleu_tokenizer) == (2, "13a")
    assert data.ids("train") == ["1.jpg", "2.jpg", "3.jpg"]
    assert data.references("train") == [["d d", "c", "e"], ["b b b", "", ""], ["a", "", ""]]


def test_a_folder_of_pairs_keeps_held_out_videos_out_of_training(tmp_path, caplog):
    splits = {
        "train": Split(["a", "b", "c"], ["x", "y", "z"], ["1.jpg", "2.jpg", "film_0_5"]),
        "valid": Split(["d", "e"], ["v", "w"], ["2", "film_4_9"]),
        "test": Split(["f"], ["u"], None),
    }
    write_data(tmp_path / "data", splits, source_lang="en", target_lang="de", tokenized=False)
    data = CaptionData(tmp_path / "data")
    assert (data.ids("train"), data.references("train")) == (["1.jpg"], [["x"]])
    assert data.ids("valid") == ["2", "film_4_9"] and "left out: 2.jpg, film_0_5" in caplog.text
