"""Both decoding paths against fairseq's own search and forward pass."""

import pytest
import torch
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator

from tests import toy
from tests.decoding.helpers import EOS, LIMIT, MODELS, PAD, POST_NORM, make, plan
from vmt_fairseq.decoding.fast_path import obstacle
from vmt_fairseq.decoding.policy import GeneralPolicy, without_dropout
from vmt_fairseq.decoding.transformer_policy import TransformerPolicy
from vmt_fairseq.rl.loss import weighted_nll
from vmt_fairseq.rl.rollout import Plan, Rollout, roll_out


def policy_of(model, sample):
    chosen = GeneralPolicy if obstacle(model) else TransformerPolicy
    return chosen(model, sample["net_input"], pad=PAD)


def beam_of_one(task, model, sample, prefix=()):
    generator = SequenceGenerator([model], task.target_dictionary, max_len_b=LIMIT + len(prefix))
    forced = torch.tensor([prefix] * len(sample["id"])) if prefix else None
    found = generator.generate([model], sample, prefix_tokens=forced)
    return [tuple(best["tokens"].tolist()[len(prefix) :][:LIMIT]) for best, *_ in found]


@pytest.mark.parametrize("name", MODELS)
def test_policy_agrees_with_fairseq(toy_data, name):
    options, reason = MODELS[name]
    task, model, sample = make(toy_data, options)
    assert reason in obstacle(model) if reason else obstacle(model) is None
    rows = len(sample["id"])
    for prefix in ((), (7,)):
        wanted = plan(rows, prompt=(EOS, *prefix))
        with without_dropout(model.train()):
            policy = policy_of(model, sample)
            decoded = roll_out(policy, wanted, fixed_shapes=False)
            assert roll_out(policy, wanted, fixed_shapes=True) == decoded
            weights = {(row // 2, tokens): row + 1.0 for row, tokens in enumerate(decoded[rows:])}
            loss = weighted_nll(policy, weights, wanted.prompt, temperature=1.0, pad=PAD)
        assert decoded[:rows] == beam_of_one(task, model, sample, prefix)

        expected, inputs = 0, sample["net_input"]
        for (row, tokens), weight in weights.items():
            previous = torch.tensor([[EOS, *prefix, *tokens[:-1]]]).expand(rows, -1)
            logits = model(inputs["src_tokens"], inputs["src_lengths"], previous)[0][row]
            log_probs = logits.index_fill(1, torch.tensor([PAD]), -torch.inf).log_softmax(1)
            expected -= weight * log_probs[len(prefix) :][range(len(tokens)), tokens].sum()
        torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
        ours, theirs = toy.gradient(loss, model), toy.gradient(expected, model)
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_rows_that_end_at_different_steps(toy_data, toy_translator):
    task, model, sample = make(toy_data, MODELS["pre-norm"][0])
    model.load_state_dict(toy.weights(toy_translator))
    expected, wanted = beam_of_one(task, model, sample), plan(16, samples=5)
    assert len({len(tokens) for tokens in expected}) > 1
    runs = [
        roll_out(policy(model, sample["net_input"], pad=PAD), wanted, fixed_shapes=fixed)
        for policy in (TransformerPolicy, GeneralPolicy)
        for fixed in (False, True)
    ]
    assert runs[0][:16] == expected
    assert all(run == runs[0] for run in runs)


def test_subclass_with_its_own_forward_takes_the_general_path(toy_data):
    class Mine(TransformerModel):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    _, model, _ = make(toy_data, POST_NORM)
    assert "its own forward" in obstacle(Mine(model.args, model.encoder, model.decoder))


def test_recurrent_layers_lose_dropout_but_stay_in_training_mode():
    model = torch.nn.Sequential(torch.nn.LSTM(2, 2, num_layers=2, dropout=0.5), torch.nn.Dropout())
    with without_dropout(model):
        assert (model[0].training, model[0].dropout, model[1].training) == (True, 0, False)
    assert (model[0].dropout, model[1].training) == (0.5, True)


def loss_of(model, sample, device="cpu"):
    with without_dropout(model):
        policy, wanted = policy_of(model, sample), plan(16)
        roll_out(policy, wanted, fixed_shapes=device != "cpu")
        weights = {(row, (5, 6 + row, EOS)): 1.0 for row in range(16)}
        return weighted_nll(policy, weights, wanted.prompt, temperature=1.0, pad=PAD)


def gradients(model, loss):
    loss.backward()
    return torch.cat([parameter.grad.float().flatten().cpu() for parameter in model.parameters()])


def test_checkpointed_activations_are_recomputed_without_dropout(toy_data):
    _, plain, sample = make(toy_data, POST_NORM)
    _, wrapped, _ = make(toy_data, [*POST_NORM, "--checkpoint-activations"])
    found = [gradients(model, loss_of(model.train(), sample)) for model in (plain, wrapped)]
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=toy.needs_gpu)])
@pytest.mark.parametrize("precision", ["autocast", "half"])
@pytest.mark.parametrize("name", ["pre-norm", "projected"])
def test_low_precision_keeps_every_gradient(toy_data, name, precision, device):
    from fairseq.utils import move_to_cuda

    _, model, sample = make(toy_data, MODELS[name][0])
    exact = gradients(model, loss_of(model, sample))
    model.zero_grad()
    model.to(device, torch.half if precision == "half" else torch.float)
    with torch.autocast(device, torch.half, enabled=precision == "autocast"):
        loss = loss_of(model, move_to_cuda(sample) if device == "cuda" else sample, device)
    assert loss.dtype == torch.float32
    assert (gradients(model, loss) - exact).norm() < 0.05 * exact.norm()


def test_fixed_shape_step_never_reads_from_the_device(toy_data):
    """A meta tensor has no values, so any read, or shape that depends on one, raises."""
    _, model, sample = make(toy_data, POST_NORM)
    encoded = model.eval().encoder.forward_torchscript(sample["net_input"])
    on_meta = {key: [tensor.to("meta") for tensor in value] for key, value in encoded.items()}
    model.to("meta").encoder.forward_torchscript = lambda _: on_meta
    model.decoder.embed_positions = None
    with torch.no_grad():
        rollout = Rollout(policy_of(model, sample), plan(16), fixed_shapes=True)
        rollout.step()
        rollout.step()
        with pytest.raises((RuntimeError, NotImplementedError)):
            rollout.drop_finished()


@toy.needs_gpu
def test_lstm_gets_a_gradient_under_cudnn(toy_data):
    from fairseq.utils import move_to_cuda

    _, model, sample = make(toy_data, MODELS["lstm"][0])
    assert gradients(model, loss_of(model.cuda(), move_to_cuda(sample), "cuda")).norm() > 0


def test_greedy_equals_a_beam_of_one_on_the_stock_model(real_data):
    import sentencepiece

    stock = real_data / "stock_model"
    start = ["--arch", "from_checkpoint", "--finetune-from-model", stock / "model.pt"]
    task, model, _ = toy.build(stock, "-s", "en", "-t", "de", *start)
    model.load_state_dict(toy.weights(stock / "model.pt"))
    subwords = sentencepiece.SentencePieceProcessor(model_file=str(stock / "spm.en.model"))
    lines = (real_data / "multi30k/task1/tok/val.lc.norm.tok.en").read_text().splitlines()[:64]
    pieces = [" ".join(each) for each in subwords.encode(lines, out_type=str)]
    dataset = task.build_dataset_for_inference(
        *task.get_interactive_tokens_and_lengths(pieces, str)
    )
    sample = dataset.collater([dataset[index] for index in range(64)])
    generator = SequenceGenerator([model], task.target_dictionary, max_len_b=40)
    expected = [tuple(best["tokens"].tolist()[:40]) for best, *_ in generator.generate([], sample)]
    wanted = Plan(
        torch.full((64, 1), EOS), torch.full((64,), 40), True, torch.rand(40, 64, 2), 1.0, EOS, PAD
    )
    assert roll_out(policy_of(model, sample), wanted, fixed_shapes=False)[:64] == expected
