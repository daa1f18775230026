"""Small models of many kinds, and the comparison of our beam search with fairseq's."""

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from tests import toy
from vmt_fairseq.decoding.engine_policy import EnginePolicy
from vmt_fairseq.decoding.ensembles import without_unread_video
from vmt_fairseq.decoding.generator import FastGenerator, accelerated
from vmt_fairseq.decoding.module_dropout import ModuleDropout
from vmt_fairseq.decoding.policy import GeneralPolicy
from vmt_fairseq.decoding.sampling import SamplingInputs, SamplingRules
from vmt_fairseq.engine.engine import Engine
from vmt_fairseq.rl.loss import translation_log_probs

PAD, EOS, LIMIT = 1, 2, 9
POST_NORM = ["--arch", "vmt_transformer", *toy.TINY]
CONVOLUTIONS = "[(16, 3)] * 2"
MODELS = {
    "post-norm": (POST_NORM, None),
    "pre-norm": (["--arch", "vmt_transformer_tiny", *toy.TINY], None),
    "bart-like": (
        [
            *("--arch", "transformer", *toy.TINY, "--decoder-learned-pos"),
            *("--layernorm-embedding", "--no-scale-embedding", "--activation-fn", "gelu"),
            *("--decoder-embed-dim", 16, "--decoder-layerdrop", 0.5, "--encoder-learned-pos"),
        ],
        None,
    ),
    "no-positions": ([*POST_NORM, "--no-token-positional-embeddings"], None),
    "projected": ([*POST_NORM[2:], "--arch", "transformer", "--decoder-output-dim", 8], "project"),
    "adaptive softmax": (
        [*POST_NORM[2:], "--arch", "transformer", "--adaptive-softmax-cutoff", "20,40"],
        "adaptive_softmax",
    ),
    "lstm": (
        [
            *("--arch", "lstm", "--encoder-embed-dim", 16, "--decoder-embed-dim", 16),
            *("--decoder-out-embed-dim", 16, "--encoder-layers", 2, "--decoder-layers", 2),
        ],
        "LSTMDecoder",
    ),
    "convolutional": (
        [
            *("--arch", "fconv", "--encoder-embed-dim", 16, "--decoder-embed-dim", 16),
            *("--encoder-layers", CONVOLUTIONS, "--decoder-layers", CONVOLUTIONS),
        ],
        "FConvDecoder",
    ),
}


def make(data, options):
    task, model, _ = toy.build(data, *options)
    # Livelier than fresh weights, whose greedy output is one token over and over.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3)
    return task, model, toy.batch(task, range(0, 48, 3))


def plan(rows, *, samples=2, prompt=(EOS,), limit=LIMIT):
    """The arguments of a policy's `roll_out`."""
    uniforms = torch.rand(rows, samples, limit, 2, generator=torch.Generator().manual_seed(0))
    inputs = SamplingInputs(torch.tensor([prompt] * rows), torch.full((rows,), limit), uniforms)
    return SamplingRules(True, 1.0, EOS, PAD), inputs


def policy_of(model, sample, *, general=False):
    engine = Engine.of(model)
    if general or engine.obstacle:
        return GeneralPolicy(model, sample["net_input"], ModuleDropout(model), pad=PAD)
    return EnginePolicy(engine, sample["net_input"])


def unpadded(tokens):
    """From (rows, length) to a tuple for each row."""
    return [tuple(token for token in row if token != PAD) for row in tokens.tolist()]


def weights_for(tokens):
    return torch.arange(1.0, 1 + tokens.size(0) * tokens.size(1)).view(tokens.shape[:2])


def weighted_loss(policy, prompt, tokens):
    weights, temperatures = weights_for(tokens), torch.ones(tokens.size(1))
    log_probs = translation_log_probs(policy, prompt, tokens, temperatures, weights > 0, pad=PAD)
    return -(weights.to(log_probs) * log_probs).sum()


def assert_same_search(task, models, sample, *, nbest, given=None, **settings):
    fairseqs = SequenceGenerator(without_unread_video(models), task.target_dictionary, **settings)
    ours = accelerated(fairseqs, models, nbest=nbest)
    assert isinstance(ours, FastGenerator)
    found, expected = (each.generate(models, sample, **given or {}) for each in (ours, fairseqs))
    for our_beam, their_beam in zip(found, expected, strict=True):
        for one, other in zip(our_beam, their_beam[:nbest], strict=True):
            assert one["tokens"].tolist() == other["tokens"].tolist()
            assert float(one["score"]) == pytest.approx(float(other["score"]), rel=1e-4, abs=1e-4)
            scores = one["positional_scores"], other["positional_scores"]
            torch.testing.assert_close(*scores, rtol=0, atol=1e-3)
    return found
