from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F
from fairseq.options import get_training_parser
from torch.nn.utils.rnn import pack_padded_sequence

from tests import toy
from vmt_fairseq.matching.gru_model import PooledGRU
from vmt_fairseq.matching.ranking_loss import ranking_loss
from vmt_fairseq.tasks.video_matching import VideoMatchingTask

SIMILARITY = torch.tensor([[0.5, 0.6, 0.4], [0.1, 0.9, 0.8], [0.45, 0.0, 0.3]])


@pytest.mark.parametrize(
    ("videos", "hardest", "expected"),
    [
        # Rows: 0.3 and 0.1; 0.1; 0.35. Columns: 0.15; none; 0.3 and 0.7.
        ([0, 1, 2], False, 2.0),
        ([0, 1, 2], True, 1.6),
        # Pairs 1 and 2 share a video, which removes a row's 0.1 and a column's 0.7.
        ([0, 1, 1], True, 1.1),
        ([0, 0, 0], True, 0.0),
    ],
)
def test_ranking_loss_by_hand(videos, hardest, expected):
    same = torch.tensor(videos)[:, None] == torch.tensor(videos)
    loss = ranking_loss(SIMILARITY, same, margin=0.2, hardest=hardest)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("lengths", [[2, 6, 1], [3, 1, 3, 2, 1], [1]])
def test_pooling_skips_padding_in_both_passes(lengths):
    torch.manual_seed(0)
    encoder = PooledGRU(3, Namespace(dropout=0, hidden_dim=4, joint_dim=5))
    sequences = torch.randn(len(lengths), 6, 3)
    rows = zip(sequences, lengths, strict=True)
    means = torch.stack([encoder.gru(row[:length])[0].mean(dim=0) for row, length in rows])
    expected = F.normalize(encoder.projection(means))
    found = encoder(sequences, torch.tensor(lengths))
    torch.testing.assert_close(found, expected)
    direction = torch.randn_like(found)
    torch.testing.assert_close(
        *(toy.gradient((vectors * direction).sum(), encoder) for vectors in (found, expected))
    )


def test_the_gru_reads_what_torchs_packing_would_give_it():
    """Dropout follows this order, so a seed's training depends on it."""
    torch.manual_seed(0)
    encoder, seen = PooledGRU(3, Namespace(dropout=0, hidden_dim=4, joint_dim=5)), []
    encoder.gru.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    sequences, lengths = torch.randn(128, 6, 3), torch.randint(1, 6, (128,))
    encoder(sequences, lengths)
    expected = pack_padded_sequence(sequences, lengths, batch_first=True, enforce_sorted=False)
    torch.testing.assert_close(seen[0][:2], expected[:2], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("gpus", "cores", "options", "expected"),
    [
        (0, 16, [], 1),
        (1, 16, [], 4),
        (4, 16, [], 2),
        (1, 1, [], 1),
        (1, 16, ["--num-workers=0"], 0),
    ],
)
def test_a_gpu_gets_more_loader_workers(monkeypatch, gpus, cores, options, expected):
    parser = get_training_parser()
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    VideoMatchingTask.add_args(parser)
    assert parser.parse_args(["data", *options]).num_workers == expected


def test_criterion_warms_up_on_the_sum_and_knows_a_videos_other_captions(toy_data, toy_features):
    options = [*toy.MATCHER, "--video-features", toy_features, "--dropout", 0]
    task, model, criterion = toy.build(toy_data, *options)
    # Caption 48 describes the video of pair 0.
    assert criterion(model, toy.batch(task, [0, 48]))[0] == 0
    sample = toy.batch(task, range(10))
    summed = criterion(model, sample)[0]
    model.set_num_updates(30)
    assert summed > 3 * criterion(model, sample)[0] > 0
