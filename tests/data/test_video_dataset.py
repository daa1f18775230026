import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.video_dataset import VideoBatch, find_videos
from vmt_fairseq.errors import InputError

CPU = torch.device("cpu")


def test_arrays_of_any_shape_and_type_are_padded_for_each_sentence():
    arrays = [np.array([1, 2]), None, np.array([[[3, 4], [5, 6]]], dtype=np.float16)]
    features, real = VideoBatch.of(arrays, dim=2).by_sentence(CPU)
    assert features.dtype == torch.float32
    assert features.tolist() == [[[1, 2], [0, 0]], [[0, 0], [0, 0]], [[3, 4], [5, 6]]]
    assert real.tolist() == [[True, False], [False, False], [True, True]]


def test_a_batch_without_any_video_has_one_segment_of_padding():
    features, real = VideoBatch.of([None, None], dim=3).by_sentence(CPU)
    assert features.tolist() == [[[0, 0, 0]]] * 2 and real.tolist() == [[False]] * 2


def test_arrays_give_what_the_store_gives(toy_features):
    store, ids = FeatureStore(toy_features), ["train2", None, "train0", "train2"]
    arrays = [video and store[video] for video in ids]
    torch.testing.assert_close(
        VideoBatch.of(arrays, store.dim).by_sentence(CPU),
        VideoBatch.read(store, ids).by_sentence(CPU),
    )


@pytest.mark.parametrize(
    ("array", "message"), [([1, 2, 3], "width 3, but the model takes 2"), ([1, np.nan], "NaN")]
)
def test_unusable_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        VideoBatch.of([[1, 2], array], dim=2)


@pytest.mark.parametrize("policy", ["error", "keep", "drop"])
def test_a_split_without_any_video_is_refused_under_every_policy(toy_features, policy):
    with pytest.raises(InputError, match=r"no video of split 'test' is in .*Check the ids: a, b"):
        find_videos(["a", "b", "a"], FeatureStore(toy_features), split="test", policy=policy)


def test_videos_that_are_not_required_may_all_be_missing(toy_features):
    store, options = FeatureStore(toy_features), {"split": "test", "policy": "keep"}
    assert find_videos(["a"], store, **options, required=False).tolist() == [False]
    assert find_videos([], store, **options).tolist() == []


def vatex_batch(numbers):
    return VideoBatch.of([np.full((32, 1024), number + 1, np.float16) for number in numbers], 1024)


def uneven_batch(_):
    return VideoBatch.of([np.array([[1, 2]]), np.arange(6.0).reshape(2, 3).T, np.array([7, 8])], 2)


@pytest.mark.parametrize("workers", [0, 1])
def test_videos_of_any_type_and_layout_are_padded_with_zeros(workers):
    [batch] = DataLoader(
        [0],
        collate_fn=uneven_batch,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    blank = [[0, 0], [0, 0]]
    expected = [[[1, 2], *blank], [[0, 3], [1, 4], [2, 5]], [[7, 8], *blank]]
    assert batch.features.tolist() == expected


def bytes_mapped_from(folder):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if f" {folder}" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/shm is Linux's")
def test_queued_batches_of_vatex_stay_out_of_shared_memory():
    """Five such batches are 80 MB, where Docker allows 64, and fairseq queues twelve."""
    before = bytes_mapped_from("/dev/shm/")
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": vatex_batch}
    queued = list(DataLoader(range(5 * 128), batch_size=128, **options))
    assert bytes_mapped_from("/dev/shm/") - before < 2**20
    found = torch.cat([batch.features[:, -1, -1] for batch in queued])
    assert found.tolist() == list(range(1, 5 * 128 + 1))
    del queued
    assert not bytes_mapped_from("/memfd:vmt-fairseq")
