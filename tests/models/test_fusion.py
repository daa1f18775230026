"""Each fusion rule against fairseq's own Transformer with the rule applied by hand."""

import copy
import dataclasses
import functools
import math

import pytest
import torch

from tests import toy
from tests.decoding.helpers import assert_same_search, plan, policy_of, weighted_loss
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.engine.obstacles import obstacle
from vmt_fairseq.errors import InputError

FUSIONS = ["trg-mul", "dec-init", "hierarchical", "gated"]
MODELS = [*FUSIONS, "imagination"]
#: Sentences of several lengths, with one to three segments. Number 4 has no video.
ROWS = [0, 1, 2, 4, 17, 46]
WIDTH, HEADS = 32, 4


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return toy.write_features(tmp_path_factory.mktemp("fusion") / "f.h5", without={"train4"})


@pytest.fixture(scope="module")
def data(toy_data, features):
    """The toy corpus, whose sources now differ in length too."""
    split = Split.read(PreparedData(toy_data), "train")
    split.source = [line + " cat" * (row % 4) for row, line in enumerate(split.source)]
    write_like(PreparedData(toy_data), features.parent / "data", {"train": split})
    return features.parent / "data"


def build(data, features, *options):
    videos = ["--video-features", features, "--missing-videos", "keep"]
    return toy.build(data, "--task", "video_translation", *toy.TINY, *videos, *options)[:2]


#: Building takes much longer than copying.
build_once = functools.cache(build)


def make(data, features, kind, *extra, trained=True):
    arch = (
        ["imagination_transformer_tiny"]
        if kind == "imagination"
        else ["fusion_transformer_tiny", "--fusion", kind]
    )
    plain = copy.deepcopy(build_once(data, features, "--arch", "vmt_transformer_tiny")[1])
    if extra:
        # A copy of a layer under --checkpoint-activations would still call the original.
        task, model = build(data, features, "--arch", *arch, *extra)
    else:
        task, model = build_once(data, features, "--arch", *arch)
        model = copy.deepcopy(model)
    model.load_state_dict(plain.state_dict())
    torch.manual_seed(0)
    if trained:
        with torch.no_grad():
            for name, weight in model.named_parameters():
                weight.add_(torch.randn_like(weight) * 0.3 * ("video_" in name))
    return task, model.eval(), plain.eval()


def text_inputs(batch):
    return {name: value for name, value in batch["net_input"].items() if name != "video"}


def standardize(rows):
    centred = rows - rows.mean(dim=-1, keepdim=True)
    return centred / (centred.square().mean(dim=-1, keepdim=True) + 1e-5).sqrt()


def affine(x, weights, name):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def attend(queries, memory, weights, name):
    q, k, v = (
        affine(x, weights, f"{name}.{part}_proj").chunk(HEADS, dim=1)
        for x, part in ((queries, "q"), (memory, "k"), (memory, "v"))
    )
    scale = math.sqrt(WIDTH / HEADS)
    heads = [(q[h] @ k[h].T / scale).softmax(dim=1) @ v[h] for h in range(HEADS)]
    return affine(torch.cat(heads, dim=1), weights, f"{name}.out_proj")


def by_hand(kind, plain, weights, inputs, segments):
    """The logits of one sentence, from a text-only model that is altered to see `segments`."""
    plain, segments = copy.deepcopy(plain), standardize(segments)
    projected = affine(segments.mean(dim=0), weights, "encoder.video_rule.projection")
    encoded = plain.encoder(inputs["src_tokens"])
    table = plain.decoder.embed_tokens = copy.deepcopy(plain.decoder.embed_tokens)
    if kind == "trg-mul":
        table.weight.data *= projected.tanh() / math.tanh(1)
    elif kind == "dec-init":
        table.weight.data[plain.decoder.dictionary.eos()] += projected.tanh() / math.sqrt(WIDTH)
    elif kind == "gated":
        for state in encoded["encoder_out"][0][:, 0]:
            gate = affine(torch.cat([state, projected]), weights, "encoder.video_rule.gate")
            state += gate.sigmoid() * projected
    else:
        rates = 10_000 ** -(torch.arange(WIDTH // 2) / (WIDTH // 2 - 1))
        angles = torch.arange(len(segments))[:, None] * rates
        placed = affine(segments, weights, "encoder.video_rule.projection")
        placed = standardize(placed + torch.cat([angles.sin(), angles.cos()], dim=1))
        norm = "encoder.video_rule.norm"
        placed = placed * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]
        for number, layer in enumerate(plain.decoder.layers):

            def both(query, key, name=f"decoder.layers.{number}.encoder_attn", **_):
                state = query[:, 0]
                contexts = [
                    attend(state, key[:, 0], weights, name),
                    attend(state, placed, weights, f"{name}.video_attention"),
                ]
                hidden = [
                    affine(state, weights, f"{name}.video_state")
                    + affine(context, weights, f"{name}.video_contexts.{k}")
                    for k, context in enumerate(contexts)
                ]
                text, video = (
                    affine(h.tanh(), weights, f"{name}.video_energy").exp() for h in hidden
                )
                mixed = (text * contexts[0] + video * contexts[1]) / (text + video)
                return 2 * mixed[:, None], None

            layer.encoder_attn.forward = both
    return plain.decoder(inputs["prev_output_tokens"], encoder_out=encoded)[0]


@pytest.mark.parametrize("kind", FUSIONS)
@torch.no_grad()
def test_rule_equals_a_computation_by_hand(data, features, kind):
    task, model, plain = make(data, features, kind)
    batch = toy.batch(task, [17])
    segments = torch.from_numpy(task.video_features["train17"])
    expected = by_hand(kind, plain, model.state_dict(), batch["net_input"], segments)
    torch.testing.assert_close(model(**batch["net_input"])[0], expected, atol=1e-4, rtol=1e-4)
    assert (expected - plain(**text_inputs(batch))[0]).abs().max() > 0.1


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_text_only_weights_give_the_text_only_model_at_first(data, features, kind):
    task, model, plain = make(data, features, kind, trained=False)
    batch = toy.batch(task, ROWS)
    found, expected = model(**batch["net_input"])[0], plain(**text_inputs(batch))[0]
    # A gate is never quite shut.
    assert (found - expected).norm() <= expected.norm() * (0.03 if kind == "gated" else 1e-6)


@pytest.mark.parametrize("kind", FUSIONS)
def test_without_a_video_it_is_the_text_only_model(data, features, kind):
    task, model, plain = make(data, features, kind)
    batch = toy.batch(task, [4])
    found = model(**batch["net_input"])[0]
    torch.testing.assert_close(found, plain(**text_inputs(batch))[0], rtol=0, atol=1e-5)
    # Data-parallel training needs a gradient for each weight, even from such a batch.
    found.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    with pytest.raises(InputError, match="reads the video, and was given none"):
        model(**text_inputs(batch))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("left_pad", [True, False])
@torch.no_grad()
def test_batch_order_and_padding_do_not_matter(data, features, kind, left_pad):
    shared, model, _ = make(data, features, kind)
    task = copy.copy(shared)
    task.cfg, task.datasets = copy.deepcopy(shared.cfg), {}
    task.cfg.left_pad_source = task.cfg.left_pad_target = left_pad
    for rows in (ROWS, ROWS[:0:-1]):
        batch = toy.batch(task, rows)
        for tokens in (batch["net_input"]["src_tokens"], batch["target"]):
            assert tokens[:, 0 if left_pad else -1].eq(1).any()
        together = model(**batch["net_input"])[0]
        for row, index in enumerate(batch["id"].tolist()):
            alone = model(**toy.batch(task, [index])["net_input"])[0][0]
            real = together[row][batch["target"][row].ne(1)]
            torch.testing.assert_close(real, alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_step_by_step_decoding_equals_the_full_pass(data, features, kind):
    task, model, _ = make(data, features, kind)
    inputs = toy.batch(task, ROWS)["net_input"]
    previous, full = inputs["prev_output_tokens"], model(**inputs)[0]
    encoded, state = model.encoder.forward_torchscript(inputs), {}
    for step in range(4):
        logits = model.decoder(previous[:, : step + 1], encoded, incremental_state=state)[0]
        torch.testing.assert_close(logits[:, -1], full[:, step], rtol=0, atol=1e-4)
        # As in a search, whose finished sentences leave the batch.
        kept = torch.arange(len(previous) - 1).flip(0)
        previous, full = previous[kept], full[kept]
        encoded = model.encoder.reorder_encoder_out(encoded, kept)
        model.decoder.reorder_incremental_state_scripting(state, kept)


@pytest.mark.parametrize("kind", FUSIONS)
@torch.no_grad()
def test_only_hierarchical_attention_sees_the_order_of_segments(data, features, kind):
    task, model, _ = make(data, features, kind)
    inputs = toy.batch(task, [17])["net_input"]
    video = dataclasses.replace(inputs["video"], features=torch.randn(1, 3, 11))
    backwards = dataclasses.replace(video, features=video.features.flip(1))
    first, second = (model(**inputs | {"video": each})[0] for each in (video, backwards))
    assert torch.allclose(first, second, atol=1e-4) == (kind != "hierarchical")


@pytest.mark.parametrize("kind", FUSIONS)
def test_activation_checkpointing_changes_no_gradient(data, features, kind):
    gradients = []
    for extra in ([], ["--checkpoint-activations"]):
        task, model, _ = make(data, features, kind, *extra)
        model(**toy.batch(task, ROWS)["net_input"])[0].square().mean().backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters()})
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", MODELS)
def test_the_engine_samples_and_scores_as_the_model_does(data, features, kind):
    task, model, _ = make(data, features, kind)
    assert obstacle(model.requires_grad_()) is None
    batch, (rules, given), found = toy.batch(task, ROWS), plan(len(ROWS)), []
    for general in (False, True):
        policy = policy_of(model, batch, general=general)
        decoded = policy.roll_out(rules, given)
        loss = weighted_loss(policy, given.prompt, decoded[:, 1:])
        found.append((decoded, loss, toy.gradient(loss, model)))
    (ours, our_loss, our_gradient), (theirs, their_loss, their_gradient) = found
    assert torch.equal(ours, theirs)
    torch.testing.assert_close(our_loss, their_loss)
    assert (our_gradient - their_gradient).norm() < 1e-4 * their_gradient.norm()


@pytest.mark.parametrize("kind", FUSIONS)
def test_beam_search_equals_fairseqs_alone_and_beside_a_text_only_model(data, features, kind):
    task, model, plain = make(data, features, kind)
    for models in ([model], [plain, model]):
        assert_same_search(task, models, toy.batch(task, ROWS), nbest=3, beam_size=3, max_len_b=6)


@pytest.mark.parametrize("kind", FUSIONS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=toy.needs_gpu)])
@torch.no_grad()
def test_half_precision_follows_full(data, features, kind, device):
    task, model, _ = make(data, features, kind)
    inputs = toy.batch(task, ROWS)["net_input"]
    expected = model(**inputs)[0]
    moved = {name: x if name == "video" else x.to(device) for name, x in inputs.items()}
    with torch.autocast(device, dtype=torch.bfloat16):
        mixed = model.to(device)(**moved)[0]
    for found in (mixed, model.half()(**moved)[0]):
        assert torch.cosine_similarity(found.float().cpu().flatten(), expected.flatten(), 0) > 0.99
