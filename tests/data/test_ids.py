import unicodedata

import h5py
import pytest

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.ids import IdIndex, clean_id, video_key
from vmt_fairseq.errors import InputError


@pytest.mark.parametrize(
    ("known", "given"),
    [
        ("123", "123.JPG"),
        ("123.jpg", "123.webp"),
        ("COCO_1", "COCO_1.jpg#367178"),
        ("COCO_1.jpg", "COCO_1#zhc#0"),
        ("café", unicodedata.normalize("NFD", "café.mp4")),
        ("Part #1", "Part #1.mp4"),
        ("k7Qx_12_19", "k7Qx_12_19@3"),
        ("123", "123.jpg@3"),
        ("film_0ms_8000ms", "film_0_8"),
        ("film_0ms_0ms", "film_0_0"),
        ("film_30_80.mp4", "film_30000ms_80000ms"),
    ],
)
def test_one_video_is_found_under_each_of_its_names(known, given):
    assert IdIndex([known, "other"], "here").find(given) == known


@pytest.mark.parametrize(
    "pair",
    [
        ("aBc", "abc"),
        ("007", "7"),
        ("123.jpg", "123.0"),
        ("123", "123.dng"),
        ("images/4.jpg", "4"),
        ("C:\\data\\val\\4.jpg", "val/4.jpg"),
        ("pic#0", "pic#1"),
        ("pic@0", "pic@1"),
        ("2000", "2000.pickle"),
        ("2000", "2000.3g2"),
        ("007/a1", "7/a1"),
        ("123", "'123"),
        ("123", "\u200b123"),
    ],
)
def test_ids_that_may_be_one_video_or_two_are_refused_by_name(pair):
    for known, given in (pair, pair[::-1]):
        with pytest.raises(InputError) as refusal:
            IdIndex([known], "here").find(given)
        assert repr(known) in str(refusal.value)
        assert repr(given) in str(refusal.value)
    assert [IdIndex(pair, "here").find(video) for video in pair] == list(pair)


@pytest.mark.parametrize(
    ("known", "given"),
    [("a/1", "b/1"), ("2", "2.5"), ("x.left", "x.right"), ("Part #1", "Part #2"), ("0", "")],
)
def test_different_videos_stay_apart(known, given):
    assert IdIndex([known, ""], "here").find(given) is None
    assert video_key(known) != video_key(given)


def test_an_id_that_fits_two_files_is_refused():
    with pytest.raises(InputError, match=r"both '1\.jpg' and '1\.png'"):
        IdIndex(["1.jpg", "1.png"], "here").find("1")


@pytest.mark.parametrize("text", ["1.00009E+09", "#NAME?", "a\tb"])
def test_a_spoilt_id_is_refused(text):
    with pytest.raises(InputError, match="line 3"):
        clean_id(text, "line 3")


@pytest.mark.parametrize("step", [1, -1])
def test_features_stored_under_either_name_of_a_clip_are_found(tmp_path, step):
    stored, asked = ["film_3000ms_8000ms", "film_3_8"][::step]
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file[stored], file["film_3001ms_8000ms"] = [[1.0]], [[2.0]]
    with FeatureStore(tmp_path / "f.h5") as store:
        assert store[asked].tolist() == [[1.0]]
