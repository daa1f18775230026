import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from vmt_fairseq.decoding.choice import draw, most_likely
from vmt_fairseq.engine.output_layer import target_log_probs
from vmt_fairseq.engine.shapes import BLOCK
from vmt_fairseq.rl.advantages import against_greedy, leave_one_out
from vmt_fairseq.rl.randomness import count_visits, sampling_uniforms

BELOW_ONE = 1 - 2**-24


@given(st.integers(0, 1000))
def test_most_likely_is_argmax(seed):
    logits = torch.randn(5, 3 * BLOCK, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(most_likely(logits), logits.argmax(dim=1))


def test_draw_gives_each_token_its_share_across_blocks():
    probs = torch.zeros(3 * BLOCK)
    probs[[3, 40, 130, 150]] = torch.tensor([0.1, 0.3, 0.15, 0.45])
    grid = (torch.arange(100) + 0.5) / 100
    drawn = draw(probs.log().expand(10_000, -1), torch.cartesian_prod(grid, grid))
    torch.testing.assert_close(drawn.bincount(minlength=len(probs)) / 10_000, probs)


@given(st.integers(0, 1000))
def test_extreme_numbers_never_draw_a_banned_token(seed):
    logits = torch.full((4, 3 * BLOCK), -torch.inf)
    logits[:, 70:100] = torch.randn(4, 30, generator=torch.Generator().manual_seed(seed))
    uniforms = torch.tensor([[0, 0], [0, BELOW_ONE], [BELOW_ONE, 0], [BELOW_ONE, BELOW_ONE]])
    assert draw(logits, uniforms).tolist() == [70, 99, 70, 99]


def test_advantages_by_hand():
    rewards = torch.tensor([[1.0, 2.0, 6.0], [0.1, 0.1, 0.1]])
    assert against_greedy(rewards, torch.tensor([2.0, 0.1])).tolist() == [[-1, 0, 4], [0, 0, 0]]
    assert leave_one_out(rewards).tolist() == [[-3, -1.5, 4.5], [0, 0, 0]]


def test_output_layer_equals_log_softmax_even_where_probabilities_underflow():
    torch.manual_seed(0)
    features = (torch.randn(600, 8) * 30).requires_grad_()
    weight = torch.randn(4100, 8, requires_grad=True)
    targets, scales = torch.randint(4100, (600,)), torch.randn(600)
    ours = target_log_probs(features, weight, targets, [])
    theirs = (features @ weight.T).log_softmax(1)[range(600), targets]
    assert theirs.min() < -200
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(each @ scales, (features, weight)) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_streams_differ_by_seed_update_sentence_and_visit():
    def firsts(seed, ids):
        [visits] = count_visits([ids])
        return sampling_uniforms(seed, ids, visits, samples=1, steps=1)[:, 0, 0, 0].tolist()

    torch.manual_seed(2)
    numbers = [*firsts(1, [0, 0, 1]), *firsts(2, [0])]
    # A dummy batch may have come first, with the same sentences.
    assert firsts(1, [1, 0]) == [numbers[2], numbers[0]]
    torch.manual_seed(3)
    assert len({*numbers, *firsts(1, [0])}) == 5


def test_streams_are_uniform_and_unrelated_to_their_neighbours():
    torch.manual_seed(0)
    numbers = sampling_uniforms(1, range(200), np.zeros(200), samples=10, steps=20).numpy()
    assert kstest(numbers.ravel(), "uniform").pvalue > 0.001
    for axis in range(4):
        neighbours = np.delete(numbers, 0, axis).ravel(), np.delete(numbers, -1, axis).ravel()
        assert abs(np.corrcoef(neighbours)[0, 1]) < 0.02
    # A sentence's numbers do not depend on the longest limit in its batch.
    shorter = sampling_uniforms(1, range(200), np.zeros(200), samples=10, steps=3)
    assert np.array_equal(shorter, numbers[:, :, :3])
