"""The loss against its formula, on a model small enough to list every output of.

The independent side uses only the model's own forward pass, fairseq's search and sacreBLEU.
"""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
import sacrebleu
import torch
from fairseq.data import LanguagePairDataset
from fairseq.modules import FairseqDropout
from fairseq.sequence_generator import SequenceGenerator
from omegaconf import OmegaConf
from scipy.stats import chisquare, zscore

from tests import toy
from tests.decoding.helpers import unpadded
from vmt_fairseq.decoding import engine_policy, policy
from vmt_fairseq.engine import decoder, encoder, layers
from vmt_fairseq.rl import advantages
from vmt_fairseq.training import drift

BOS, PAD, EOS, UNK, A, B = range(6)
WORDS = {UNK: "?", A: "a", B: "b"}
SOURCES = [[A, B, A, EOS], [B, EOS], [A, A, EOS]]
REFERENCES = [[A, B, EOS], [B, EOS], [B, A, B, EOS]]


@pytest.fixture(params=["engine", "general"])
def make(request, tmp_path):
    for lang in "xy":
        (tmp_path / f"dict.{lang}.txt").write_text("a 1\nb 1\n")

    def make(*options, limit=3):
        task, model, criterion = toy.build(
            tmp_path,
            *("-s", "x", "-t", "y", "--arch", "transformer", "--dropout", 0.5, *toy.TINY),
            *("--criterion", "multimodal_scst", "--visual-weight", 0),
            *("--scst-max-len-a", 0, "--scst-max-len-b", limit, *options),
        )
        if request.param == "general":
            criterion._choose_engine = lambda *_: None
        return task, model, criterion

    return make


def batch(task, rows):
    sources, targets = ([torch.tensor(each[row]) for row in rows] for each in (SOURCES, REFERENCES))
    dictionary = task.target_dictionary
    sizes = [len(source) for source in sources], [len(target) for target in targets]
    dataset = LanguagePairDataset(sources, sizes[0], dictionary, targets, sizes[1], dictionary)
    return dataset.collater([dataset[index] for index in range(len(rows))])


def outputs(limit):
    words = [BOS, UNK, A, B]
    ended = [(*some, EOS) for n in range(limit) for some in itertools.product(words, repeat=n)]
    return ended + list(itertools.product(words, repeat=limit))


def log_prob(model, row, tokens, temperature=1.0):
    source = torch.tensor([SOURCES[row]])
    logits, _ = model.eval()(source, torch.tensor([source.numel()]), torch.tensor([[EOS, *tokens]]))
    allowed = (logits[0] / temperature).masked_fill(torch.arange(6) == PAD, -torch.inf)
    return sum(allowed[step].log_softmax(0)[token] for step, token in enumerate(tokens))


def reward(row, tokens):
    texts = (" ".join(WORDS[t] for t in each if t in WORDS) for each in (tokens, REFERENCES[row]))
    hypothesis, reference = texts
    return 2 * sacrebleu.sentence_bleu(hypothesis, [reference]).score / 100


def greedy(task, model, row, limit):
    generator = SequenceGenerator([model], task.target_dictionary, max_len_b=limit)
    return tuple(generator.generate([model], batch(task, [row]))[0][0]["tokens"].tolist()[:limit])


def replace_rollouts(monkeypatch, replacement):
    for module in (policy, engine_policy):
        monkeypatch.setattr(module, "roll_out", replacement)


def padded(translations):
    """The rollout of one sentence."""
    rows = [torch.tensor(each) for each in translations]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)[None]


@pytest.fixture
def decoded(monkeypatch):
    """Records each real rollout: for each sentence, its greedy translation and its samples."""
    calls, roll_out = [], policy.roll_out

    def recording(*args, **kwargs):
        tokens = roll_out(*args, **kwargs)
        calls.append([*map(unpadded, tokens)])
        return tokens

    replace_rollouts(monkeypatch, recording)
    return calls


@pytest.mark.parametrize(("samples", "temperature", "xe"), [(1, 1.0, 0.0), (3, 0.7, 0.25)])
def test_loss_and_gradient_equal_the_formula(make, decoded, samples, temperature, xe):
    options = ["--scst-samples", samples, "--scst-temperature", temperature, "--xe-weight", xe]
    task, model, criterion = make(*options)
    sample = batch(task, [0, 1, 2])
    informative = 0
    for seed in range(4):
        torch.manual_seed(seed)
        loss, size, log = criterion(model.train(), sample)
        assert model.training and all(module.training for module in model.modules())

        expected, rewards = 0, []
        for place, row in enumerate(sample["id"].tolist()):
            baseline = reward(row, greedy(task, model, row, limit=3))
            for tokens in decoded[-1][place][1:]:
                rewards.append(reward(row, tokens))
                advantage = rewards[-1] - baseline
                informative += advantage != 0
                expected -= advantage * log_prob(model, row, tokens, temperature) / samples
            expected -= xe * log_prob(model, row, REFERENCES[row])
        assert size == 3
        assert log["total/reward"] == pytest.approx(sum(rewards))
        torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-4)
        gradients = toy.gradient(loss, model), toy.gradient(expected, model)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert informative >= 4


def test_scaled_rewards_are_weighted_standard_scores(make, monkeypatch):
    options = ["--scst-baseline", "leave-one-out", "--scst-samples", 3, "--scale-rewards"]
    task, model, criterion = make(*options, "--extra-rewards", "chrf=0.5")
    samples = [(A, B, EOS), (A, EOS), (B, B, EOS)]
    replace_rollouts(monkeypatch, lambda *_, **__: padded(samples))
    loss, _, log = criterion(model, batch(task, [0]))

    bleu = [reward(0, tokens) / 2 for tokens in samples]
    chrf = [sacrebleu.sentence_chrf(text, ["a b"]).score / 100 for text in ("a b", "a", "b b")]
    scaled = 2 * zscore(bleu) + 0.5 * zscore(chrf)
    # The scores sum to zero, so the mean of the other two is minus half of one's own.
    terms = zip(1.5 * scaled, samples, strict=True)
    expected = -sum(advantage * log_prob(model, 0, tokens) for advantage, tokens in terms) / 3
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-4)
    assert log["total/reward"] == pytest.approx(2 * sum(bleu) + 0.5 * sum(chrf))


def test_scaling_gives_zeros_where_a_reward_tells_nothing():
    rewards = torch.tensor([[0.3, 0.3], [0.3, 0.3 + 1e-7], [torch.nan] * 2, [0.3, 0.31]])
    scaled = advantages.on_one_scale(rewards.double())
    assert scaled.tolist() == [[0, 0], [0, 0], [0, 0], [-1, 1]]


def test_dropout_is_fairseqs_in_the_encoder_and_in_scoring_but_not_in_decoding(
    make, decoded, monkeypatch
):
    options = ["--scst-dropout", 0.75, "--activation-dropout", 0.3, "--scst-samples", 8]
    task, model, criterion = make(*options)
    _, plain, _ = make("--dropout", 0.75)
    plain.load_state_dict(model.state_dict())
    # A mask of chance would differ between a packed batch and a padded one.
    shift = torch.linspace(-1, 1, 32)

    def shifted(x, rate):
        return x + rate * shift if rate else x

    monkeypatch.setattr(FairseqDropout, "forward", lambda m, x: shifted(x, m.p * m.training))
    for module in (encoder, decoder, layers):
        monkeypatch.setattr(module, "dropout", shifted)
    loss, _, _ = criterion(model.train(), batch(task, [0]))
    assert model.encoder.dropout_module.p == model.decoder.dropout_module.p == 0.5

    # fairseq's search, with dropout in the encoder alone.
    monkeypatch.setattr(plain.eval().encoder.train(), "train", lambda mode: None)
    [[first, *samples]] = decoded[-1]
    assert first == greedy(task, plain, 0, limit=3)
    monkeypatch.setattr(plain, "eval", plain.train)
    gains = [reward(0, tokens) - reward(0, first) for tokens in samples]
    expected = (
        -sum(gain * log_prob(plain, 0, each) for gain, each in zip(gains, samples, strict=True)) / 8
    )
    assert any(gains)
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("baseline", "samples", "temperature"), [("greedy", 1, 1.0), ("leave-one-out", 2, 0.7)]
)
def test_estimator_is_unbiased(make, monkeypatch, baseline, samples, temperature):
    """Its gradient, averaged over every possible draw, is that of minus the expected reward."""
    options = ["--scst-baseline", baseline, "--scst-samples", samples]
    task, model, criterion = make(*options, "--scst-temperature", temperature, limit=2)
    probs = {tokens: log_prob(model, 0, tokens, temperature).exp() for tokens in outputs(2)}
    assert sum(probs.values()).item() == pytest.approx(1, abs=1e-5)
    exact = toy.gradient(-sum(p * reward(0, tokens) for tokens, p in probs.items()), model)

    first = [greedy(task, model, 0, limit=2)] if baseline == "greedy" else []
    sample, mean = batch(task, [0]), 0
    for draw in itertools.combinations_with_replacement(probs, samples):
        replace_rollouts(monkeypatch, lambda *_, d=draw, **__: padded([*first, *d]))
        # Two different samples can come in two orders.
        chance = len(set(draw)) * torch.stack([probs[tokens] for tokens in draw]).prod().item()
        mean += chance * toy.gradient(criterion(model, sample)[0], model)
    assert exact.norm() > 0.1
    torch.testing.assert_close(mean, exact, atol=1e-5, rtol=1e-3)


def test_kl_penalty_is_the_exact_divergence_and_has_its_gradient(make, monkeypatch, tmp_path):
    _, start, _ = make(limit=2)
    path = tmp_path / "start.pt"
    cfg = OmegaConf.create({"model": start.args}, flags={"allow_objects": True})
    path.touch()
    monkeypatch.setattr(
        drift, "load_checkpoint", lambda _: {"cfg": cfg, "model": start.state_dict()}
    )
    task, model, criterion = make("--scst-temperature", 0.7, limit=2)
    run = SimpleNamespace(checkpoint=SimpleNamespace(finetune_from_model=path))
    criterion._drift, criterion.cfg.kl_weight = (
        drift.Drift(task, run, temperature=0.7, pad=PAD),
        0.3,
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))

    now, before = (
        torch.stack([log_prob(each, 0, tokens, 0.7) for tokens in outputs(2)])
        for each in (model, start)
    )
    divergence = (now.exp() * (now - before.detach())).sum()
    rewards = torch.tensor([reward(0, tokens) for tokens in outputs(2)])
    exact = toy.gradient(0.3 * divergence - now.exp() @ rewards, model)

    first, sample, mean, logged = greedy(task, model, 0, limit=2), batch(task, [0]), 0, 0
    for tokens, chance in zip(outputs(2), now.exp().tolist(), strict=True):
        replace_rollouts(monkeypatch, lambda *_, drawn=tokens, **__: padded([first, drawn]))
        loss, _, log = criterion(model.train(), sample)
        mean, logged = mean + chance * toy.gradient(loss, model), logged + chance * log["total/kl"]
    assert divergence > 0.1 and logged == pytest.approx(divergence.item(), abs=1e-4)
    torch.testing.assert_close(mean, exact, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_samples_follow_the_models_distribution(make, decoded, temperature):
    task, model, criterion = make("--scst-samples", 4000, "--scst-temperature", temperature)
    sample = batch(task, [0, 1])
    criterion(model.train(), sample)
    for place, row in enumerate(sample["id"].tolist()):
        counts = Counter(decoded[0][place][1:])
        assert set(counts) <= set(outputs(3))
        with torch.no_grad():
            expected = {
                tokens: 4000 * log_prob(model, row, tokens, temperature).exp().item()
                for tokens in outputs(3)
            }
        common = [tokens for tokens, count in expected.items() if count >= 10]
        assert len(common) > 10
        seen, due = ([each[tokens] for tokens in common] for each in (counts, expected))
        assert chisquare([*seen, 4000 - sum(seen)], [*due, 4000 - sum(due)]).pvalue > 0.001


def test_result_does_not_depend_on_how_sentences_are_batched(make):
    task, model, criterion = make("--scst-samples", 2)
    torch.manual_seed(5)
    together = toy.gradient(criterion(model, batch(task, [0, 1, 2]))[0], model)

    task, model, criterion = make("--scst-samples", 2)
    torch.manual_seed(5)
    apart = 0
    for row in (2, 0, 1):
        sample = batch(task, [row]) | {"id": torch.tensor([row])}
        apart += toy.gradient(criterion(model, sample)[0], model)
    assert together.norm() > 0.1
    torch.testing.assert_close(together, apart, atol=1e-4, rtol=1e-3)


def test_zero_advantage_still_reaches_every_parameter(make, monkeypatch):
    """A data-parallel worker that skipped a parameter would leave the others waiting."""
    task, model, criterion = make()
    replace_rollouts(monkeypatch, lambda *_, **__: padded([(EOS,), (EOS,)]))
    criterion(model, batch(task, [0]))[0].backward()
    assert all(p.grad is not None and not p.grad.any() for p in model.parameters())
