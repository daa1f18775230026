"""Cross-entropy on the engine against fairseq's own criterions, and fairseq's other options."""

import logging

import pytest
import torch

from tests import toy
from tests.decoding.helpers import MODELS, make
from tests.training.trainers import SCST, TRANSLATION, trainer_for
from vmt_fairseq.engine import dropout, layers
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint
from vmt_fairseq.models.fusion_rules import RULES
from vmt_fairseq.rl import Reward, register_reward

SMOOTHED = ["--criterion", "label_smoothed_cross_entropy", "--label-smoothing", 0.2]
RDROP = [*SMOOTHED, "--criterion", "label_smoothed_cross_entropy_with_rdrop", "--rdrop-alpha", 3]
TASK = ["--task", "video_translation"]


def fusion(rule, features):
    return ["--arch", "fusion_transformer_tiny", "--fusion", rule, "--video-features", features]


def assert_same_criterion(data, options, caplog, *, training=False):
    task, model, sample = make(data, [*TASK, *options])
    criterion = toy.build(data, *TASK, *options)[2]
    with caplog.at_level(logging.INFO):
        loss, size, log = task._on_engine(criterion)(model.train(training), sample)
    assert "on the engine, which agrees" in caplog.text
    expected_loss, expected_size, expected_log = criterion(model, sample)
    assert size == expected_size
    assert {name: float(value) for name, value in log.items()} == pytest.approx(
        {name: float(value) for name, value in expected_log.items()}, rel=1e-4, abs=1e-3
    )
    ours, theirs = toy.gradient(loss, model), toy.gradient(expected_loss, model)
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    return log


@pytest.mark.parametrize(
    ("name", "criterion"),
    [
        ("post-norm", SMOOTHED),
        ("pre-norm", ["--criterion", "cross_entropy", "--sentence-avg"]),
        ("bart-like", [*SMOOTHED, "--ignore-prefix-size", 1, "--decoder-layerdrop", 0]),
        ("no-positions", RDROP),
    ],
)
def test_loss_log_and_gradient_are_fairseqs(toy_data, caplog, name, criterion):
    assert_same_criterion(toy_data, [*MODELS[name][0], *criterion], caplog)


@pytest.mark.parametrize("rule", RULES)
def test_so_are_a_fusion_models(toy_data, toy_features, caplog, rule):
    assert_same_criterion(toy_data, [*fusion(rule, toy_features), *toy.TINY, *RDROP], caplog)


def test_dropout_stands_where_fairseq_has_it_and_rdrop_compares_two_passes(
    toy_data, caplog, monkeypatch
):
    def marked(x, rate, rows_axis=0):
        """Unlike a random mask, this is the same whatever the layout of the batch."""
        halves = x.chunk(2, dim=rows_axis)
        return torch.cat([halves[0] * (1 - rate), halves[1] + rate * halves[1].sin()], rows_axis)

    def fairseqs(module, x):
        # The embeddings have a row for each sentence, and the layers one for each position.
        embeddings = "Layer" not in module.module_name
        return marked(x, module.p * module.training, rows_axis=0 if embeddings else 1)

    for module in ("layers", "encoder", "decoder"):
        monkeypatch.setattr(f"vmt_fairseq.engine.{module}.dropout", marked)
    monkeypatch.setattr("fairseq.modules.FairseqDropout.forward", fairseqs)
    options = [*MODELS["post-norm"][0], *RDROP, "--dropout", 0.3, "--activation-dropout", 0.1]
    assert assert_same_criterion(toy_data, options, caplog, training=True)["rdrop_kl_loss"] > 1


def test_the_engine_takes_each_rate_from_the_model(toy_data, toy_features):
    rates = ["--dropout", 0.1, "--attention-dropout", 0.2, "--activation-dropout", 0.3]
    options = [*TASK, *fusion("gated", toy_features), *toy.TINY, *rates, "--video-dropout", 0.4]
    _, model, _ = toy.build(toy_data, *options)
    assert dropout.training_rates(model.encoder, model.decoder) == (0.1, 0.2, 0.3, 0.4)
    model.decoder.layers[1].dropout_module.p = 0.5
    assert dropout.training_rates(model.encoder, model.decoder) is None


@pytest.mark.parametrize("criterion", [SMOOTHED, SCST], ids=["cross-entropy", "scst"])
@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_an_engine_that_is_wrong_is_not_used(toy_data, caplog, monkeypatch, criterion, fault):
    def update():
        trainer = trainer_for(toy_data, *criterion, "--dropout", 0, "--lr", 0.1)
        trainer.train_step([toy.batch(trainer.task, range(20))])
        return [*trainer.get_model().parameters()]

    expected, right = update(), layers.Layer.feed_forward
    wrong = {
        "loss": lambda *args: -right(*args),
        "gradient": lambda *args: 2 * right(*args) - right(*args).detach(),
    }
    monkeypatch.setattr(layers.Layer, "feed_forward", wrong[fault])
    torch.testing.assert_close(update(), expected)
    assert f"on the general path, because the engine's {fault} is" in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([*RDROP, "--report-accuracy"], "no --report-accuracy"),
        ([*RDROP, "--left-pad-target"], "no --left-pad-target"),
        ([*RDROP, "--encoder-layerdrop", 0.1], "no LayerDrop"),
        (["--criterion", "label_smoothed_cross_entropy_with_alignment"], None),
        (["--criterion", "adaptive_loss", "--ddp-backend", "legacy_ddp"], None),
    ],
)
def test_fairseqs_criterions_train_and_validate(toy_data, toy_features, caplog, options, reason):
    model = fusion("gated", toy_features)
    if "adaptive_loss" in options:
        model = ["--arch", "transformer", "--adaptive-softmax-cutoff", "20,40"]
    trainer = trainer_for(toy_data, *model, *options, "--eval-bleu-args", '{"max_len_a": 0}')
    batch = toy.batch(trainer.task, range(6))
    with caplog.at_level(logging.INFO):
        assert trainer.train_step([batch])["loss"] > 0
    assert "bleu" in trainer.valid_step(batch) and len(batch["net_input"]["src_tokens"]) == 6
    assert reason is None or f"general path, because the engine has {reason}" in caplog.text


def test_rdrop_with_a_prefix_is_refused(toy_data):
    with pytest.raises(InputError, match="cannot take --ignore-prefix-size"):
        toy.build(toy_data, *TRANSLATION, *RDROP, "--ignore-prefix-size", 1)


def test_training_mode_reaches_every_module(toy_data):
    trainer = trainer_for(toy_data)
    batch, model, counts = toy.batch(trainer.task, range(4)), trainer.get_model(), []
    trainer.train_step([batch])
    model.decoder.layers[1].eval()
    assert all(module.training for module in model.train().modules())

    class Counting(torch.nn.Linear):
        set_num_updates = staticmethod(counts.append)

    model.decoder.layers[0].fc1 = Counting(32, 32)
    for _ in range(2):
        trainer.train_step([batch])
    assert counts[-1] == 2


@register_reward("notes")
class Notes(Reward):
    seen = []  # noqa: RUF012

    def __call__(self, candidates):
        self.seen.append(candidates.hypotheses[1:])
        return [0] * len(candidates.hypotheses)


def test_an_id_that_repeats_in_an_update_gets_other_samples(toy_data):
    def samples_of(*batches):
        trainer = trainer_for(toy_data, *SCST, "--extra-rewards", "notes=1", "--scst-samples", 3)
        Notes.seen.clear()
        trainer.train_step([toy.batch(trainer.task, rows) for rows in batches])
        return [text for texts in Notes.seen for text in texts]

    apart = samples_of([5], [5])
    assert len(set(apart)) == 6 and set(apart) <= set(samples_of([5, 5]))


def test_added_words_are_counted_only_in_updates_that_are_logged(toy_data):
    trainer = trainer_for(toy_data, *SCST, "--log-interval", 2)
    logs = [trainer.train_step([toy.batch(trainer.task, range(2))]) for _ in range(2)]
    assert ["greedy_added_words" in log for log in logs] == [False, True]


def test_nan_gradients_beside_a_dummy_batch_are_named(toy_data, tmp_path):
    trainer = trainer_for(toy_data, *SCST, "--save-dir", tmp_path)
    trainer.get_model().decoder.layers[0].fc1.bias.register_hook(lambda grad: grad * torch.nan)
    batch = toy.batch(trainer.task, range(4))
    trainer.reset_dummy_batch(batch)
    with pytest.raises(FloatingPointError, match="gradients are Nan"):
        trainer.train_step([batch, {}])


def test_scst_dropout_is_refused_where_it_would_do_nothing(toy_data):
    task, model, criterion = toy.build(toy_data, *TRANSLATION, *SCST, "--scst-dropout", 0.1)
    for module in model.modules():
        if hasattr(module, "dropout_module"):
            module.dropout_module = torch.nn.Dropout(0.1)
    with pytest.raises(InputError, match="TransformerModel has none"):
        criterion(model, toy.batch(task, range(4)))


def test_a_pruned_fine_tuning_keeps_an_average_and_resumes(toy_data, toy_translator, tmp_path):
    options = [*SCST, "--arch", "from_checkpoint", "--finetune-from-model", toy_translator]
    options += ["--decoder-layers-to-keep", 1, "--store-ema", "--optimizer", "sgd", "--lr", 0]
    options += ["--batch-size", 4, "--disable-validation"]
    for updates in (1, 2):
        toy.train(toy_data, tmp_path / "pruned", *options, "--max-update", updates)
    saved, start = (
        load_checkpoint(tmp_path / "pruned/checkpoint_last.pt"),
        toy.weights(toy_translator),
    )
    assert saved["cfg"].model.decoder_layers == 1
    for weights in (saved["model"], saved["extra_state"]["ema"]):
        for stack, origin in (("encoder", 0), ("decoder", 1)):
            name = stack + ".layers.{}.fc1.weight"
            torch.testing.assert_close(weights[name.format(0)], start[name.format(origin)])

    with pytest.raises(InputError, match="--decoder-layers-to-keep: the checkpoint has only 2"):
        toy.build(toy_data, *options, "--decoder-layers-to-keep", 2)
