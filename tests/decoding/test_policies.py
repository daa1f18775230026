"""Both decoding paths against fairseq's own search and forward pass."""

import pytest
import torch
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator

from tests import toy
from tests.decoding.helpers import (
    EOS,
    LIMIT,
    MODELS,
    PAD,
    POST_NORM,
    make,
    plan,
    policy_of,
    unpadded,
    weighted_loss,
    weights_for,
)
from vmt_fairseq.decoding.module_dropout import ModuleDropout
from vmt_fairseq.decoding.policy import GeneralPolicy
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.engine.obstacles import obstacle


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
        rules, given = plan(rows, prompt=(EOS, *prefix))
        with ModuleDropout(model.train()):
            policy = policy_of(model, sample)
            decoded = policy.roll_out(rules, given)
            samples = decoded[:, 1:]
            loss = weighted_loss(policy, given.prompt, samples)
        assert unpadded(decoded[:, 0]) == beam_of_one(task, model, sample, prefix)

        expected, inputs = 0, sample["net_input"]
        for place, tokens in enumerate(unpadded(samples.flatten(0, 1))):
            previous = torch.tensor([[EOS, *prefix, *tokens[:-1]]]).expand(rows, -1)
            output = model(inputs["src_tokens"], inputs["src_lengths"], previous)
            logits = fairseqs_logits(model, output)[place // 2]
            log_probs = logits.index_fill(1, torch.tensor([PAD]), -torch.inf).log_softmax(1)
            weight = weights_for(samples).flatten()[place]
            expected -= weight * log_probs[len(prefix) :][range(len(tokens)), tokens].sum()
        torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
        ours, theirs = toy.gradient(loss, model), toy.gradient(expected, model)
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def fairseqs_logits(model, output):
    softmax = getattr(model.decoder, "adaptive_softmax", None)
    if softmax is None:
        return output[0]
    # fairseq's function changes in place what its gradient needs, so autograd keeps copies.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        return softmax.get_log_prob(output[0], None)


def test_rows_that_end_at_different_steps(toy_data, toy_translator):
    task, model, sample = make(toy_data, MODELS["pre-norm"][0])
    model.load_state_dict(toy.weights(toy_translator))
    expected, wanted = beam_of_one(task, model, sample), plan(16, samples=5)
    assert len({len(tokens) for tokens in expected}) > 1
    ours, general = (policy_of(model, sample, general=x).roll_out(*wanted) for x in (False, True))
    assert unpadded(ours[:, 0]) == expected and torch.equal(ours, general)


def test_an_engine_lasts_until_its_model_changes(toy_data):
    _, model, _ = make(toy_data, POST_NORM)
    engine = Engine.of(model)
    model.load_state_dict(model.state_dict())
    assert Engine.of(model.eval()) is engine
    assert Engine.of(model.double()) is not engine
    with model.encoder.layers[0].fc1.register_forward_hook(lambda *_: None):
        assert "the encoder has hooks" in Engine.of(model).obstacle
    assert Engine.of(model).obstacle is None


def test_subclass_with_its_own_forward_takes_the_general_path(toy_data):
    class Mine(TransformerModel):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    _, model, _ = make(toy_data, POST_NORM)
    assert "its own forward" in obstacle(Mine(model.args, model.encoder, model.decoder))


def test_recurrent_layers_lose_dropout_but_stay_in_training_mode():
    model = torch.nn.Sequential(torch.nn.LSTM(2, 2, num_layers=2, dropout=0.5), torch.nn.Dropout())
    with ModuleDropout(model):
        assert (model[0].training, model[0].dropout, model[1].training) == (True, 0, False)
    assert (model[0].dropout, model[1].training) == (0.5, True)


def loss_of(model, sample, dropout=0):
    """On the general path, which also serves a GPU."""
    with ModuleDropout(model, dropout) as modules:
        policy, (rules, given) = (
            GeneralPolicy(model, sample["net_input"], modules, pad=PAD),
            plan(16),
        )
        policy.roll_out(rules, given)
        tokens = torch.tensor([[[5, 6 + row, EOS]] for row in range(16)])
        loss = weighted_loss(policy, given.prompt, tokens)
        modules.keep_for_backward(loss)
    return loss


def gradients(model, loss):
    loss.backward()
    return torch.cat([parameter.grad.float().flatten().cpu() for parameter in model.parameters()])


@pytest.mark.parametrize("dropout", [0, 0.4])
def test_checkpointed_activations_are_recomputed_alike_and_the_rates_come_back(toy_data, dropout):
    found = []
    for options in (POST_NORM, [*POST_NORM, "--checkpoint-activations"]):
        _, model, sample = make(toy_data, options)
        found.append(gradients(model, loss_of(model.train(), sample, dropout)))
        assert all(module.training for module in model.modules())
        assert {model.decoder.dropout_module.p, model.encoder.layers[0].dropout_module.p} == {0.1}
    torch.testing.assert_close(*found, atol=1e-2, rtol=1e-3)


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
        loss = loss_of(model, move_to_cuda(sample) if device == "cuda" else sample)
    assert loss.dtype == torch.float32
    assert (gradients(model, loss) - exact).norm() < 0.05 * exact.norm()


@toy.needs_gpu
def test_lstm_gets_a_gradient_under_cudnn(toy_data):
    from fairseq.utils import move_to_cuda

    _, model, sample = make(toy_data, MODELS["lstm"][0])
    assert gradients(model, loss_of(model.cuda(), move_to_cuda(sample))).norm() > 0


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
    decoded = policy_of(model, sample).roll_out(*plan(64, samples=1, limit=40))
    assert unpadded(decoded[:, 0]) == expected
