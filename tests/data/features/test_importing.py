import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.commands import refused, run
from vmt_fairseq.cli.main import main
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.features.importing import import_features
from vmt_fairseq.data.features.writing import Entry, write_features
from vmt_fairseq.errors import InputError

ROWS = np.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder_of(tmp_path, arrays):
    for name, array in arrays.items():
        path = tmp_path / "my features" / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return tmp_path / "my features"


def import_array(tmp_path, array, ids=b"a\nb\n"):
    np.save("all.npy", array)
    (tmp_path / "ids").write_bytes(ids)
    import_features([tmp_path / "all.npy"], tmp_path / "f.h5", id_files=[tmp_path / "ids"])
    return FeatureStore("f.h5")


def shard(path, ids, extraction):
    entries = (Entry(key, ROWS[0] + ord(key), "") for key in ids)
    write_features(path, entries, extraction=extraction, names=["some/model"])
    return path


def test_a_folder_in_every_layout(tmp_path):
    arrays = {"-x_000001_000011": ROWS[:1], "val/b.c": ROWS[1].astype("f2"), "d": ROWS[0, 1]}
    folder = folder_of(tmp_path, arrays)
    (folder / "._d.npy").write_bytes(b"a resource fork")
    (folder / "README").write_text("not features")
    (folder / "val" / "loop").symlink_to(folder)
    assert "3 videos" in run("vmt", "features", "import", folder, "--out", "new/f.h5").stdout
    with h5py.File("new/f.h5") as file:
        assert dict(file.attrs) == {"vmt_format_version": 1}
        assert {key: (entry.dtype.name, entry[()].tolist()) for key, entry in file.items()} == {
            "-x_000001_000011": ("float32", ROWS[0].tolist()),
            "b.c": ("float16", ROWS[1].tolist()),
            "d": ("float32", [[4, 5, 6, 7]]),
        }


@pytest.mark.parametrize(
    ("array", "second"),
    [
        (ROWS[:, 0], ROWS[1, :1]),
        (ROWS, ROWS[1]),
        (ROWS[:, None], ROWS[1]),
        (np.asfortranarray(ROWS.astype("f8")), ROWS[1]),
        (np.arange(16, dtype="f2").reshape(2, 4, 1, 2), [[8, 10, 12, 14], [9, 11, 13, 15]]),
    ],
)
def test_one_array_with_its_ids(tmp_path, array, second):
    store = import_array(tmp_path, array)
    np.testing.assert_array_equal(store["b"], second)
    assert store["b"].dtype == array.dtype


def test_a_map_gives_its_places_row_by_row(tmp_path):
    maps = np.random.default_rng(0).random((2, 5, 2, 3))
    expected = [maps[1, :, row, column] for row in range(2) for column in range(3)]
    np.testing.assert_array_equal(import_array(tmp_path, maps)["b"], expected)


@pytest.mark.parametrize(
    "ids", [b"\xef\xbb\xbfa\r\nb c\r\n", b"a\nb c", b"a\rb c\r", b"\n a \n\nb c\t\n\n"]
)
def test_ids_as_people_save_them(tmp_path, ids):
    store = import_array(tmp_path, ROWS, ids)
    assert {key: value[0, 0] for key, value in store.items()} == {"a": 0, "b c": 12}


@pytest.mark.parametrize(
    ("array", "ids", "message"),
    [
        (ROWS, b"id\na\nb\n", "2 rows.*3 ids"),
        (ROWS, b"a\na\n", "repeated ids: 'a'.*line 1.*line 2"),
        (ROWS, b"a\t0\nb\t1\n", "line 1 has several columns"),
        (np.where(ROWS == 23, np.inf, ROWS), b"a\nb\n", "'b'.*NaN or infinity"),
        (ROWS, b"a\na.jpg#1\n", "repeated ids: 'a' and 'a.jpg'"),
        (ROWS * [[[1]], [[0]]], b"a\nb\n", "'b'.*all zero"),
        (ROWS[:, :0], b"a\nb\n", "'a'.*no segments"),
        (np.zeros((2, 7, 7, 512)), b"a\nb\n", "channels, height, width"),
        (np.zeros(2), b"a\nb\n", "one row for each video"),
        (np.array([["x"], ["y"]]), b"a\nb\n", "expected numbers"),
    ],
)
def test_a_bad_array_leaves_nothing_behind(tmp_path, array, ids, message):
    with pytest.raises(InputError, match=message):
        import_array(tmp_path, array, ids)
    assert sorted(os.listdir()) == ["all.npy", "ids"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": ROWS[0], "b": ROWS[0].T}, r"b\.npy has width 3, but .*a\.npy has 4"),
        ({"train/a": ROWS[0], "val/a": ROWS[0]}, "repeated ids: 'a'.*train.*val"),
    ],
)
def test_a_bad_folder_is_refused_by_name(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        import_features([folder_of(tmp_path, arrays)], tmp_path / "f.h5")


def test_pickles_are_never_loaded_and_half_a_file_is_named(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = folder_of(tmp_path, {"a": np.array([MakesAFolder()])})
    assert "a.npy is not a whole" in refused("features", "import", folder, "--out", "f.h5")
    assert not (tmp_path / "ran").exists()
    np.savez("b.npz", a=np.array([MakesAFolder()]))
    torch.save({"a": MakesAFolder()}, "c.pt")
    for name in ("b.npz", "c.pt"):
        with pytest.raises(InputError, match=f"{name}.*never read"):
            import_features([Path(name)], Path("f.h5"))
    assert not (tmp_path / "ran").exists()
    np.save(folder / "a.npy", ROWS[0])
    os.truncate(folder / "a.npy", 140)
    assert "a.npy is not a whole" in refused("features", "import", folder, "--out", "f.h5")


def test_an_array_without_ids_is_not_taken_for_one_video():
    np.save("all.npy", ROWS[0])
    assert "--ids" in refused("features", "import", "all.npy", "--out", "f.h5")


def save(name, arrays):
    """Save one array, or a dict of them, in the format of the name's suffix."""
    if name.endswith(".pt"):

        def convert(value):
            return value if isinstance(value, list) else torch.tensor(value)

        torch.save({key: convert(value) for key, value in arrays.items()}, name)
    elif name.endswith(".npz"):
        np.savez_compressed(name, **arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays)
    return name


def imported(*arguments):
    assert main(["features", "import", *map(str, arguments), "--out", "f.h5", "--overwrite"]) == 0
    return {key: value.tolist() for key, value in FeatureStore("f.h5").items()}


@pytest.mark.parametrize("name", ["all.npz", "all.pt", "all.hdf5"])
def test_each_layout_in_each_format(name, capsys):
    expected = dict(zip("ab", ROWS.tolist(), strict=True))
    Path("ids").write_text("a\nb\n")
    assert imported(save(name, {"a": ROWS[0], "b": ROWS[1:]})) == expected
    assert imported(save(name, {"feats": ROWS}), "--ids", "ids") == expected
    assert imported(save(name, {"feats": np.asfortranarray(ROWS), "names": ["a", "b"]})) == expected
    numbered = save(name, {"x": ROWS, "boxes": ROWS + 1, "image_ids": np.array([7, 8])})
    assert imported(numbered, "--key", "x") == {"7": expected["a"], "8": expected["b"]}
    assert imported(save(name, {"train": ROWS, "val": ROWS[1:]})) == {
        "train-row1-of-2": expected["a"],
        "train-row2-of-2": expected["b"],
        "valid-row1-of-1": expected["b"],
    }
    for arrays, advice in [
        ({"feats": ROWS[0]}, "--ids"),
        ({"x": ROWS, "boxes": ROWS, "ids": ["a", "b"]}, "--key"),
        ({"x": ROWS, "ids": ["a", "b", "c"]}, "--ids"),
    ]:
        assert main(["features", "import", save(name, arrays), "--out", "no.h5"]) == 1
        assert advice in capsys.readouterr().err


def test_tensors_as_torch_users_save_them():
    Path("ids").write_text("a\nb\n")
    Path("each").mkdir()
    tensors = [torch.tensor(ROWS[0]).bfloat16(), torch.tensor(ROWS[1, :1], requires_grad=True)]
    expected = {"a": ROWS[0].tolist(), "b": ROWS[1, :1].tolist()}
    torch.save(tensors, "list.pt", _use_new_zipfile_serialization=False)
    assert imported("list.pt", "--ids", "ids") == expected
    for name, tensor in zip("ab", tensors, strict=True):
        torch.save(tensor, f"each/{name}.pt")
    assert imported("each") == expected


def test_arrays_without_ids_are_joined_by_row_within_their_split():
    for name, rows in ("train-resnet50.npy", ROWS[0]), ("Val.npy", ROWS[1]), ("x.npy", ROWS[1]):
        np.save(name, rows)
    found = imported("train-resnet50.npy", "Val.npy")
    assert len(found) == 6
    assert found["train-row2-of-3"] == [[4, 5, 6, 7]]
    assert found["valid-row2-of-3"] == [[16, 17, 18, 19]]
    assert imported("x.npy", "--split", "test1")["test1-row1-of-3"] == [[12, 13, 14, 15]]


def refusal(capsys, *arguments):
    assert main(["features", "import", *arguments, "--out", "no.h5"]) == 1
    assert not Path("no.h5").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize("name", ["train.npz", "train.pt", "train.hdf5"])
@pytest.mark.parametrize(
    "lists",
    [
        {"image_ids": np.array([8, 7]), "filenames": ["b.jpg", "a.jpg"]},
        {"image_ids": np.array([8, 7, 6])},
        {"image_ids": np.array([[8], [7]])},
        {"index": np.array([8, 7])},
    ],
)
def test_rows_are_not_joined_by_number_past_lists_that_may_be_ids(name, lists, capsys):
    save(name, {"x": ROWS, **lists})
    assert "--ids-key" in refusal(capsys, name, "--key", "x")
    assert "train-row1-of-2" in imported(name, "--key", "x", "--split", "train")
    first, ids = next(iter(lists.items()))
    if len(ids) == len(ROWS):
        assert imported(name, "--ids-key", first) == {"8": ROWS[0].tolist(), "7": ROWS[1].tolist()}
    else:
        assert "has 2 rows" in refusal(capsys, name, "--ids-key", first)
    assert "no list of ids 'typo'" in refusal(capsys, name, "--key", "x", "--ids-key", "typo")


@pytest.mark.parametrize(
    ("key", "other", "own_ids", "other_ids"),
    [
        ("val", "train", "valid_ids", "train_ids"),
        ("val/feats", "train/feats", "val/ids", "train/ids"),
        ("right", "left", "right_ids", "left_ids"),
    ],
)
def test_an_array_never_takes_anothers_ids(key, other, own_ids, other_ids, capsys):
    arrays = {other: ROWS + 1, key: ROWS, other_ids: np.array([1, 2])}
    assert "--ids-key" in refusal(capsys, save("all.h5", arrays), "--key", key)
    save("all.h5", arrays | {own_ids: np.array([8, 7])})
    assert imported("all.h5", "--key", key) == {"8": ROWS[0].tolist(), "7": ROWS[1].tolist()}


@pytest.mark.parametrize("arrays", [{"train": ROWS, "ids": ["a", "b"]}, {"train_ids": ["a", "b"]}])
def test_ids_that_may_be_of_another_split_are_not_taken(arrays, capsys):
    assert "--ids-key" in refusal(capsys, save("all.npz", {"val": ROWS, **arrays}), "--key", "val")


def test_a_note_beside_the_features_is_no_list_of_ids():
    torch.save({"x": torch.tensor(ROWS), "backbone": "b4"}, "val.pt")
    assert list(imported("val.pt", "--key", "x")) == ["valid-row1-of-2", "valid-row2-of-2"]


def test_ids_go_to_arrays_only_in_an_order_that_the_user_gave(tmp_path, capsys):
    folder = folder_of(tmp_path, {"val": ROWS, "test": ROWS + 1})
    Path("val.txt").write_text("a\nb\n")
    Path("test.txt").write_text("c\nd\n")
    val, test = str(folder / "val.npy"), str(folder / "test.npy")
    ids = ["--ids", "val.txt", "--ids", "test.txt"]
    for options in ids, ["--split", "valid", "--split", "test"]:
        for source in str(folder), save("all.npz", {"test": ROWS + 1, "val": ROWS}):
            assert "one by one" in refusal(capsys, source, *options)
        assert "same order" in refusal(capsys, test, val, *options)
    assert imported(val, test, *ids)["a"] == ROWS[0].tolist()
    assert imported(folder)["valid-row1-of-2"] == ROWS[0].tolist()


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("test_2017_flickr", None),
        ("test_mscoco", None),
        ("val_2017", None),
        ("train-resnet50 test_2016_flickr-resnet50", None),
        ("test_features", {"test"}),
        ("test2017-resnet50", {"test2017"}),
        ("train-resnet50-2048 test-resnet50-2048", {"train", "test"}),
    ],
)
def test_a_name_gives_the_split_only_if_it_can_mean_no_other(names, splits, capsys):
    files = [f"{name}.npy" for name in names.split()]
    for file in files:
        np.save(file, ROWS)
    if splits:
        assert {video.split("-")[0] for video in imported(*files)} == splits
    else:
        assert "--split" in refusal(capsys, *files)


def test_a_number_after_a_file_name_is_dropped_as_prepare_drops_it(tmp_path):
    assert list(import_array(tmp_path, ROWS, b"a.jpg#367178\nb.jpg#12\n")) == ["a.jpg", "b.jpg"]


def test_zeros_that_stand_for_missing_videos_are_dropped_when_asked(caplog):
    save("old.h5", {"a": ROWS[0], "gone": 0 * ROWS[0]})
    with h5py.File("old.h5", "r+") as file:
        file.attrs["vmt_format_version"] = 1
    assert list(imported("old.h5", "--drop-zero")) == ["a"]
    assert "all zero: gone" in caplog.text


@pytest.mark.parametrize("out", ["all.npy", "ids", "1.h5", "my features/c.npy"])
def test_overwrite_never_replaces_an_input(tmp_path, out):
    import_array(tmp_path, ROWS)
    write_features(Path("1.h5"), [Entry("d", ROWS[0], "")])
    sources = [Path("all.npy"), Path("1.h5"), folder_of(tmp_path, {"c": ROWS[0]})]
    before = Path(out).read_bytes()
    with pytest.raises(InputError, match="would destroy the input"):
        import_features(sources, Path(out), id_files=[Path("ids")], overwrite=True)
    assert Path(out).read_bytes() == before


def test_a_full_disk_is_reported_wherever_the_writing_stops(tmp_path):
    folder = folder_of(tmp_path, {str(number): ROWS[0] for number in range(100)})
    import_features([folder], tmp_path / "whole.h5")
    size = (tmp_path / "whole.h5").stat().st_size
    for room in (1000, size // 2, size - 1):
        message = refused("features", "import", folder, "--out", "f.h5", max_file_bytes=room)
        assert "cannot write" in message and "the disk is full" in message
    assert sorted(os.listdir()) == ["my features", "whole.h5"]


def test_an_existing_file_is_replaced_only_when_asked(tmp_path):
    command = "features", "import", folder_of(tmp_path, {"a": ROWS[0]}), "--out", "f.h5"
    (tmp_path / "f.h5").write_text("precious")
    assert "exists already" in refused(*command)
    assert (tmp_path / "f.h5").read_text() == "precious"
    run("vmt", *command, "--overwrite")
    assert list(FeatureStore("f.h5")) == ["a"]


def test_shards_merge_with_their_record(tmp_path):
    shards = [shard(tmp_path / f"{ids}_.h5", ids, {"fps": 25}) for ids in ("", "ab", "c")]
    assert import_features(shards, tmp_path / "f.h5") == 3
    store = FeatureStore("f.h5")
    assert {key: value[0, 0] for key, value in store.items()} == {"a": 97, "b": 98, "c": 99}
    assert (store.extraction, store.backbone_names) == ({"fps": 25}, ["some/model"])


@pytest.mark.parametrize(
    ("ids", "extraction", "message"),
    [("c", {"fps": 30}, '"fps": 30'), ("c", None, "no record"), ("bc", {"fps": 25}, "ids: 'b'")],
)
def test_shards_that_do_not_belong_together(tmp_path, ids, extraction, message):
    shards = shard(tmp_path / "1.h5", "ab", {"fps": 25}), shard(tmp_path / "2.h5", ids, extraction)
    with pytest.raises(InputError, match=message):
        import_features(shards, tmp_path / "f.h5")


def test_info_counts_the_good_and_names_the_bad():
    with h5py.File("f.h5", "w") as file:
        file.update(a=[[np.nan] * 4], b=ROWS[0], c=ROWS[0, :2].astype("f2"), d=ROWS[0].T)
    finished = run("vmt", "features", "info", "f.h5", "--json", check=False)
    info = json.loads(finished.stdout)
    assert list(info.pop("bad")) == ["a", "d"]
    assert info == {
        "videos": 2,
        "dim": 4,
        "segments": {"min": 2, "mean": 2.5, "max": 3},
        "types": ["float16", "float32"],
        "backbones": None,
        "extraction": None,
    }
    assert finished.returncode == 1
    assert "'a' holds NaN" in finished.stderr and "'d' has width 3" in finished.stderr


def test_import_and_info_load_neither_torch_nor_fairseq(tmp_path):
    shard(tmp_path / "1.h5", "a", {"backbones": [{"type": "vit"}], "fps": 12.5})
    program = """
import sys
from vmt_fairseq.cli.main import main
assert main("features import 1.h5 --out f.h5".split()) == main("features info f.h5".split()) == 0
assert not {"torch", "fairseq"} & set(sys.modules)
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(word in shown for word in ("some/model", "vit", "12.5", "float32"))


@pytest.mark.parametrize(("suffix", "videos"), [("_features", 4), ("_1", 2)])
def test_arrays_named_after_splits_have_a_row_for_each_pair(tmp_path, suffix, videos):
    with h5py.File("lab.h5", "w") as file:
        file[f"train{suffix}"], file[f"val{suffix}"] = ROWS[:, 1], ROWS[:, 2]
    assert import_features([tmp_path / "lab.h5"], tmp_path / "f.h5") == videos


@pytest.mark.parametrize(
    "names", ["train test_2017_flickr", "train val test_flickr test_coco", "train val mscoco"]
)
def test_splits_are_no_videos_beside_a_test_set_with_a_name_of_its_own(names, tmp_path, capsys):
    arrays = dict.fromkeys(names.split(), ROWS[0])
    for source in str(folder_of(tmp_path, arrays)), save("all.npz", arrays):
        assert "leaves open which split" in refusal(capsys, source)


@pytest.mark.parametrize(
    "names", ["train_1 val_1 test_1", "train_a train_b test_a", "train_station test_tube dog cat"]
)
def test_videos_may_have_the_name_of_a_split_in_theirs(names, tmp_path):
    folder = folder_of(tmp_path, dict.fromkeys(names.split(), ROWS[0]))
    assert set(imported(folder)) == set(names.split())
