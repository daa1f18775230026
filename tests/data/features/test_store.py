import multiprocessing
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.features.writing import Entry, write_features
from vmt_fairseq.errors import InputError


def own_file(path, entries, **attributes):
    with h5py.File(path, "w") as file:
        file.update(entries)
        file.attrs.update(attributes)
    return FeatureStore(path)


@pytest.fixture
def store(tmp_path):
    return own_file(tmp_path / "f.h5", {str(i): np.float32([[i, 1, i]] * 2) for i in range(200)})


def test_a_users_own_file_opens_as_it_is(tmp_path):
    rows = np.arange(6, dtype="f4").reshape(2, 3)
    entries = {"a": rows, "b": rows[None], "c": rows[0], "train/50%25": rows.astype(">f4")}
    store = own_file(tmp_path / "f.h5", entries)
    assert sorted(store) == sorted(entries)
    assert (len(store), store.dim, store.extraction) == (4, 3, None)
    assert store["a"].tolist() == store["b"].tolist() == store["train/50%25"].tolist()
    assert store["c"].tolist() == [[0, 1, 2]]
    assert store["train/50%25"].dtype.isnative
    assert not any(key in store for key in ("train", "", "d", ".", 1))
    with pytest.raises(KeyError):
        store["d"]


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", ">i4"])
def test_every_number_type_and_layout_is_read_as_it_was_written(tmp_path, dtype):
    rows = np.arange(6).reshape(2, 3).astype(dtype)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["plain"] = rows
        file.create_dataset("compressed", data=rows, chunks=(1, 2), compression="gzip")
        file.create_dataset("vectors", (2,), (dtype, (3,)))[...] = rows
    for found in FeatureStore(tmp_path / "f.h5").values():
        assert (found.tolist(), found.dtype.name) == (rows.tolist(), rows.dtype.name)


def test_a_file_name_finds_its_stem_unless_it_has_an_entry_of_its_own(tmp_path):
    store = own_file(tmp_path / "f.h5", {"123": [1.0], "7": [2.0], "7.jpg": [3.0]})
    assert [store[key].item() for key in ("123.jpg", "123.MP4", "7.jpg")] == [1, 1, 3]
    assert "123.5" not in store


def test_another_spelling_finds_its_video_and_a_lookalike_is_refused(tmp_path):
    entries = {"a.jpg#367178": [1.0], "caf\u00e9": [2.0], "007": [3.0], "b.png": [4.0]}
    store = own_file(tmp_path / "f.h5", entries)
    found = [store[key].item() for key in ("a.jpg", "cafe\u0301", "007#2", "b")]
    assert found == [1, 2, 3, 4]
    assert (store.stored_id("007#2"), store.stored_id("8")) == ("007", None)
    for key, stored in ("7", "007"), ("B.png", "b.png"), ("val/007", "007"):
        with pytest.raises(InputError, match=f"'{key}' looks like '{stored}'"):
            store[key]


def test_zero_segments_that_pad_a_video_are_kept(tmp_path):
    padded = [[0, 0], [0, 5], [0, 0]]
    assert own_file(tmp_path / "f.h5", {"a": padded})["a"].tolist() == padded


@pytest.mark.parametrize("options", [{}, {"locking": False}, {"mode": "r+"}])
def test_h5py_opens_the_file_before_and_after_a_store_does(store, options):
    with h5py.File(store.path, **options) as file:
        assert file["5"][0, 0] == store["5"][0, 0] == FeatureStore(store.path)["5"][0, 0] == 5


def test_links_to_other_files_are_followed(store, tmp_path):
    linked = own_file(tmp_path / "all.h5", {"a": h5py.ExternalLink("f.h5", "5")})
    assert {key: value[0, 0] for key, value in linked.items()} == {"a": 5}


@given(st.sets(st.text("a/%2F5E.- 视", min_size=1, max_size=5), min_size=1, max_size=8))
def test_any_ids_come_back_with_their_own_features(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("ids") / "f.h5"
    expected = {key: float(i) for i, key in enumerate(ids, start=1)}
    write_features(path, (Entry(key, np.array([value]), "") for key, value in expected.items()))
    assert {key: value.item() for key, value in FeatureStore(path).items()} == expected
    with h5py.File(path, locking=False) as file:
        assert all(isinstance(entry, h5py.Dataset) for entry in file.values())


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.array([[1, np.nan]]), "NaN"),
        (np.zeros((0, 2)), "no segments"),
        (np.zeros((4, 2)), "all zero"),
        (np.ones((4, 3)), "width 3"),
        (np.zeros((2, 2, 2)), "shape"),
        ("text", "expected numbers"),
        (h5py.Empty("f4"), "expected numbers"),
    ],
)
def test_a_bad_entry_is_refused_by_name(tmp_path, bad, message):
    store = own_file(tmp_path / "f.h5", {"a": np.ones((1, 2)), "faulty": bad})
    with pytest.raises(InputError, match=f"'faulty'.*{message}"):
        store["faulty"]


def test_a_huge_entry_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("huge", (10**6, 10**6), "f4", chunks=(1, 1000))
    with pytest.raises(InputError, match="too large"):
        FeatureStore(tmp_path / "f.h5")["huge"]


def test_a_newer_format_and_a_damaged_record_are_refused(tmp_path):
    with pytest.raises(InputError, match="Upgrade"):
        own_file(tmp_path / "new.h5", {"a": [1.0]}, vmt_format_version=2)
    with pytest.raises(InputError, match="damaged"):
        _ = own_file(tmp_path / "f.h5", {"a": [1.0]}, vmt_extraction="[1").extraction


def read_all(store, inherited):
    assert all(store[str(i)][1, 2] == i for _ in range(3) for i in range(200))
    assert not inherited, "the child still uses its parent's handle"


def test_forked_readers_open_handles_of_their_own(store):
    assert store["1"][0, 0] == 1
    fork = multiprocessing.get_context("fork")
    readers = [fork.Process(target=read_all, args=(store, store._file)) for _ in range(4)]
    for reader in readers:
        reader.start()
    read_all(store, None)
    for reader in readers:
        reader.join(60)
    assert [reader.exitcode for reader in readers] == [0] * 4


def test_an_open_store_survives_pickling_and_a_change_of_folder(store, monkeypatch):
    monkeypatch.chdir(store.path.parent)
    opened = FeatureStore("f.h5")
    assert opened["1"][0, 0] == 1
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(opened))["7"][0, 0] == 7


def test_reading_needs_neither_a_lock_nor_the_right_to_write(store):
    fcntl = pytest.importorskip("fcntl")
    store.close()
    folder, before = store.path.parent, store.path.read_bytes()
    store.path.chmod(0o444)
    folder.chmod(0o555)
    try:
        with open(store.path) as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            assert FeatureStore(store.path)["3"][0, 0] == 3
    finally:
        folder.chmod(0o755)
    assert os.listdir(folder) == ["f.h5"]
    assert store.path.read_bytes() == before


GROWTH = """
import re, sys
from pathlib import Path
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.features.importing import import_features
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
folder, before = Path(sys.argv[1]), peak()
import_features([folder / "a.npy"], folder / "f.h5", id_files=[folder / "ids"])
assert sum(map(len, FeatureStore(folder / "f.h5").values())) == 5000 * 8
print((peak() - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_while_160_mb_are_imported_and_read(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (5000, 8, 1024))[:, 0, 0] = 1
    (tmp_path / "ids").write_text("\n".join(map(str, range(5000))))
    megabytes = int(subprocess.check_output([sys.executable, "-c", GROWTH, tmp_path]))
    (tmp_path / "f.h5").unlink()
    assert megabytes < 60
