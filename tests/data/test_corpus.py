import pytest

from vmt_fairseq.data.corpus import Split, check_shared_videos, place_captions
from vmt_fairseq.data.ids import clean_id
from vmt_fairseq.errors import InputError


def splits_of(**ids):
    return {name: Split(["x"] * len(videos), ids=videos) for name, videos in ids.items()}


def test_each_caption_joins_its_video_under_the_splits_spelling():
    splits = splits_of(train=["1.jpg", "both", ""], valid=["2.jpg", "both.mp4"], test=["3", "2"])
    videos = ["1", "2", "3.JPG", "both", "new.png", "new", "2.5"]
    place_captions(splits, {"de": list(zip(videos, "abcdefg", strict=True))})
    assert {name: split.captions["de"] for name, split in splits.items()} == {
        "train": [("1.jpg", "a"), ("new.png", "e"), ("new.png", "f"), ("2.5", "g")],
        "valid": [("2.jpg", "b"), ("both.mp4", "d")],
        "test": [("2", "b"), ("3", "c")],
    }


@pytest.mark.parametrize("ids", [None, [""]])
def test_captions_need_the_ids_of_every_held_out_split(ids):
    splits = {**splits_of(train=["1"], valid=["2"]), "test": Split(["x"], ids=ids)}
    with pytest.raises(InputError, match="no video ids for test"):
        place_captions(splits, {"de": [("3", "a")]})


def test_a_video_in_train_and_a_held_out_split_is_reported(caplog):
    check_shared_videos(splits_of(train=["1", "2", ""], valid=["3", ""], test=["2.jpg", "4"]))
    [message] = caplog.messages
    assert "1 of the videos in test" in message
    assert message.endswith(": 2.jpg")


def test_a_held_out_photo_under_another_spelling_never_reaches_training():
    splits = splits_of(train=["1.jpg"], valid=["3.jpg", "4.jpg"])
    place_captions(splits, {"zh": [(clean_id("3.jpg#zhc#0", "here"), "a")]})
    assert (splits["train"].captions, splits["valid"].captions) == ({}, {"zh": [("3.jpg", "a")]})
    with pytest.raises(InputError, match=r"'images/4\.jpg'.* looks like '4\.jpg' in valid"):
        place_captions(splits, {"zh": [("images/4.jpg", "b")]})


def test_numbered_captions_join_their_video_or_each_other():
    splits = splits_of(train=["a"], valid=["pic_9.jpg"])
    place_captions(splits, {"zh": [("pic_9#0", "x"), ("new#0", "y"), ("new#1", "z")]})
    assert splits["valid"].captions == {"zh": [("pic_9.jpg", "x")]}
    assert splits["train"].captions == {"zh": [("new", "y"), ("new", "z")]}


@pytest.mark.parametrize(
    ("held_out", "other"),
    [("Pic", "pic"), ("007", "7"), ("12", "12.0"), ("film_000003_000008", "film_3_8")],
)
def test_an_id_that_looks_held_out_reaches_training_neither_as_caption_nor_as_pair(held_out, other):
    with pytest.raises(InputError, match=f"'{other}'.*'{held_out}'"):
        place_captions(splits_of(train=["a"], valid=[held_out]), {"de": [(other, "x")]})
    with pytest.raises(InputError, match=f"'{held_out}'.*'{other}'"):
        check_shared_videos(splits_of(train=[other], valid=[held_out]))


OVERLAPPING = [
    ("film", "film_3_8"),
    ("film.mp4", "film_3250ms_8000ms"),
    ("film_3_8", "film_7_12"),
    ("film_000003_000008", "film_4500ms_5000ms"),
    ("film_3_8@1", "film"),
    ("film_3_8", "film_3_8_100ms_900ms"),
]


@pytest.mark.parametrize("pair", OVERLAPPING)
@pytest.mark.parametrize("step", [1, -1])
def test_held_out_footage_is_kept_from_captions_and_named_among_pairs(pair, step, caplog):
    held_out, other = pair[::step]
    splits = splits_of(train=["a", other], valid=[held_out])
    place_captions(splits, {"de": [(other, "x"), (other, "y"), ("a", "z")]})
    assert [split.captions for split in splits.values()] == [{"de": [("a", "z")]}, {}]
    check_shared_videos(splits)
    left_out, shared = caplog.messages
    assert left_out.startswith("2 captions are left out")
    assert shared.endswith(f"{held_out.removesuffix('@1')} (overlaps {other})")


@pytest.mark.parametrize("other", ["film_8_12", "film_0ms_3000ms", "film2_3_8", "film_9_4"])
def test_other_footage_goes_to_training(other, caplog):
    splits = splits_of(train=[other], valid=["film_3_8"])
    place_captions(splits, {"de": [(other, "x")]})
    check_shared_videos(splits)
    assert (splits["train"].captions, caplog.messages) == ({"de": [(other, "x")]}, [])


@pytest.mark.parametrize("pair", [("c@1", "c@2"), ("c#1", "c#2"), ("c", "c&0"), ("c.jpg@1", "c")])
@pytest.mark.parametrize("step", [1, -1])
def test_numbered_captions_of_one_video_are_named_across_splits(pair, step, caplog):
    held_out, other = pair[::step]
    check_shared_videos(splits_of(train=[other], valid=[held_out, "c@7"]))
    assert "1 of the videos in valid also have pairs in train" in caplog.text


def test_numbered_segments_are_no_clips(caplog):
    caplog.set_level("WARNING")

    def segments(video):
        return [f"{video}_{number}" for number in (0, 50, 123)]

    splits = splits_of(train=segments("P01_01"), valid=[*segments("P01_11"), "film_3_8"])
    captions = [("P01_01_123", "x"), ("P01_02_60", "y")]
    place_captions(splits, {"de": [*captions, ("film_7_9", "z")]})
    check_shared_videos(splits)
    assert splits["train"].captions == {"de": captions}
    [message] = caplog.messages
    assert message.endswith(": film_7_9 (overlaps film_3_8)")


def test_a_clip_of_a_film_that_looks_held_out_is_refused():
    with pytest.raises(InputError, match=r"'Film'.* looks like 'film'"):
        place_captions(splits_of(train=["a"], valid=["film"]), {"de": [("Film_3_8", "x")]})
