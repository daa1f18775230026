"""Every kind of search on a GPU, against the CPU."""

import copy
import functools
import importlib.util
import re
from unittest import mock

import numpy as np
import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from fairseq.utils import move_to_cuda

import vmt_fairseq as vmt
from tests import toy
from tests.commands import run
from tests.gpu.counting import counting, ours
from tests.gpu.device import run_on_gpu
from tests.gpu.updates import PRECISIONS, fresh_graphs
from tests.matching.tiny_models import JOINT_WIDTH, write_image_text_model
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.decoding.batches import Prompt, score_all, search_all
from vmt_fairseq.decoding.generator import FastGenerator, accelerated
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.models.fusion_rules import RULES

LINES = range(0, 48, 5)
STEPS = 32
TEXT_ONLY = "--arch from_checkpoint"
FUSION = "--arch fusion_from_checkpoint --fusion"
#: The members of the ensemble, the beam, and whether the first token is forced.
SEARCHES = {
    "greedy": ([TEXT_ONLY], 1, False),
    "beam": ([TEXT_ONLY], 4, False),
    "forced token": ([TEXT_ONLY], 4, True),
    "ensemble": ([TEXT_ONLY, f"{FUSION} gated"], 4, False),
    "fairseq's own": ([f"{TEXT_ONLY} --checkpoint-activations", f"{FUSION} gated"], 2, False),
    **{rule: ([f"{FUSION} {rule}"], 4, False) for rule in RULES},
}


@pytest.fixture(scope="module")
def files(toy_data, gappy_features, toy_translator):
    return toy_data, gappy_features, toy_translator


@functools.cache
def load(files, architecture):
    data, features, checkpoint = files
    options = ["--task", "video_translation", "--video-features", features]
    options += ["--missing-videos", "keep", "--finetune-from-model", checkpoint]
    task, model, _ = toy.build(data, *options, *architecture.split())
    task.load_dataset("valid")
    model.load_state_dict(toy.weights(checkpoint))
    # Some rules start out ignoring the video.
    for name, weight in model.named_parameters():
        if "video" in name:
            weight.data += 0.1 * torch.randn_like(weight)
    return task, model.eval()


def decode(files, kind, precision, *, scores=False):
    """The beams, or each reference's score. Without a precision it runs on the CPU."""
    architectures, beam, forces = SEARCHES[kind]
    (task, *_), models = zip(*(load(files, each) for each in architectures), strict=True)
    models = [copy.deepcopy(model).cuda() if precision else model for model in models]
    models = [model.half() if precision == "fp16" else model for model in models]
    items, store = [task.dataset("valid")[line] for line in LINES], task.video_features
    sources, targets = ([item[side].tolist() for item in items] for side in ("source", "target"))
    ids = [f"valid{line}" if f"valid{line}" in store else None for line in LINES]
    options = {
        "search": Search(beam=beam),
        "prompt": Prompt(forced=(targets[0][0],) if forces else ()),
        "videos": lambda batch: VideoBatch.read(store, [ids[index] for index in batch]),
    }
    with torch.autocast("cuda", enabled=precision == "amp"), fresh_graphs() as (_, warnings):
        if scores:
            return score_all(models, task.target_dictionary, sources, targets, **options)
        beams = search_all(models, task.target_dictionary, sources, count=beam, **options)
    assert not warnings
    return beams


def on_both(files, kind, precision, **options):
    return decode(files, kind, precision, **options), decode(files, kind, None, **options)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", SEARCHES)
def test_search_agrees_with_the_cpu(gpu, files, kind, precision):
    pairs = [*zip(*gpu(on_both, files, kind, precision), strict=True)]
    if precision == "float32":
        pairs = [pair for beams in pairs for pair in zip(*beams, strict=True)]
    else:
        pairs = [(found[0], expected[0]) for found, expected in pairs]
    same = [(one.score, other.score) for one, other in pairs if one.tokens == other.tokens]
    # In half precision, rounding may swap two translations that nearly tie.
    assert len(same) >= len(pairs) - (0 if precision == "float32" else 2)
    np.testing.assert_allclose(*zip(*same, strict=True), atol=tolerance(precision))


def tolerance(precision):
    return 1e-4 if precision == "float32" else 0.02


@pytest.mark.parametrize("precision", PRECISIONS)
def test_scoring_agrees_with_the_cpu(gpu, files, precision):
    found, expected = gpu(on_both, files, "ensemble", precision, scores=True)
    np.testing.assert_allclose(found, expected, atol=tolerance(precision))


def count_long_search(files, architecture, precision, *, replay):
    """The counts of a search in which no translation ends before the limit."""
    task, model = load(files, architecture)
    model = copy.deepcopy(model).cuda()
    model = model.half() if precision == "fp16" else model
    # An earlier training in this process has turned it off.
    torch.backends.cuda.enable_cudnn_sdp(True)
    sample = move_to_cuda(toy.batch(task, LINES, "valid"))
    fairseqs = SequenceGenerator([model], task.target_dictionary, 4, min_len=STEPS, max_len_b=STEPS)
    with torch.autocast("cuda", enabled=precision == "amp"), fresh_graphs() as (cache, _):
        cache.enabled, ours = replay, accelerated(fairseqs, [model])
        if replay:
            ours.generate([model], sample)
        with counting() as counts:
            beams = ours.generate([model], sample)
    assert {len(best["tokens"]) for [best] in beams} == {STEPS + 1}
    return counts


@pytest.fixture(scope="module")
def counts(gpu, files):
    return functools.cache(functools.partial(gpu, count_long_search, files))


@pytest.mark.parametrize("architecture", [TEXT_ONLY, f"{FUSION} hierarchical"])
def test_search_waits_once_in_several_steps_and_stays_off_cudnn(counts, architecture):
    found = counts(architecture, "fp16", replay=False)
    # Encoding and reading the result add a few, however long the search.
    assert found.waits.total() <= STEPS / 4 + 4, found.waits
    assert found.operators["attention"] > 0
    assert not ours(found.cudnn_attention) and not ours(found.unaligned_masks)


def test_a_search_of_a_known_shape_starts_few_operators(counts):
    operators = counts(TEXT_ONLY, "fp16", replay=True).operators
    assert operators.total() <= 50, operators


def search_with_stragglers(files):
    """The CPU's results and the GPU's, and the sentences in each of the GPU's searches."""
    sizes, search = [], FastGenerator._search_on_gpu

    def counted(generator, engines, sources, prompt, limits):
        sizes.append(len(prompt))
        return search(generator, engines, sources, prompt, limits)

    task, model = load(files, TEXT_ONLY)
    sources = [task.dataset("valid")[line]["source"].tolist() for line in range(16)]
    # This model runs to the limit, which is later for a longer source.
    sources[5] = sources[5][:-1] * 4 + sources[5][-1:]
    arguments = task.target_dictionary, sources, Search(beam=4, max_len_a=2, max_len_b=1)
    model = copy.deepcopy(model)
    model.decoder.output_projection.weight.data[task.target_dictionary.eos()] = 0
    expected = search_all([model], *arguments, count=2)
    with (
        mock.patch("vmt_fairseq.decoding.generator._MANY_HYPOTHESES", 1),
        mock.patch.object(FastGenerator, "_search_on_gpu", counted),
    ):
        return expected, search_all([model.cuda()], *arguments, count=2), sizes


def test_a_long_translation_is_searched_again_without_the_finished_ones(gpu, files):
    *results, sizes = gpu(search_with_stragglers, files)
    expected, found = ([[one.tokens for one in beam] for beam in beams] for beams in results)
    assert found == expected and sizes == [16, 1]


def search_before_and_after_a_change(files):
    """The best scores of a generator that is kept, and of a new one."""
    task, model = load(files, TEXT_ONLY)
    model, sample = copy.deepcopy(model).cuda(), move_to_cuda(toy.batch(task, range(3), "valid"))

    def generator():
        return accelerated(
            SequenceGenerator([model], task.target_dictionary, 2, max_len_b=3), [model]
        )

    with fresh_graphs() as (cache, _):
        kept = generator()
        kept.generate([model], sample)
        # A recording that held a graph of autograd would keep every step's activations alive.
        assert not any(x.requires_grad for each in cache.recordings() for x in each.outputs)
        layer = model.decoder.layers[0].fc2
        layer.weight = torch.nn.Parameter(-layer.weight.detach())
        return [
            [float(x["score"]) for [x] in each.generate([model], sample)]
            for each in (kept, generator())
        ]


def test_a_generator_that_is_kept_follows_its_model(gpu, files):
    kept, new = gpu(search_before_and_after_a_change, files)
    assert kept == new


def test_search_under_amp_casts_the_weights_once(counts):
    amp, fp16 = (
        counts(TEXT_ONLY, precision, replay=False).operators for precision in ("amp", "fp16")
    )
    assert amp.total() < 1.2 * fp16.total(), amp - fp16


def use_the_api(files, matcher_path, *, cpu):
    data, features, checkpoint = files
    translator = vmt.Translator.load(checkpoint, data=data, cpu=cpu)
    matcher, store = vmt.Matcher.load(matcher_path, cpu=cpu), vmt.FeatureStore(features)
    assert translator.device.type == matcher.device.type == ("cpu" if cpu else "cuda")
    lines = [" ".join(toy.SCENES[line]) for line in LINES]
    videos = [store.get(f"valid{line}") for line in LINES]
    reranked = translator.translate(lines, videos=videos, rerank=matcher)
    return reranked, matcher.similarity(reranked, videos, lang="de")


def test_reranking_through_the_api_agrees_with_the_cpu(gpu, files, toy_matcher):
    found, expected = (gpu(use_the_api, files, toy_matcher, cpu=cpu) for cpu in (False, True))
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=2e-3)


def pretrained_similarities(folder):
    write_image_text_model(folder)
    videos = list(np.random.default_rng(0).normal(size=(2, 3, JOINT_WIDTH)))
    matchers = (vmt.Matcher.load(folder, cpu=cpu) for cpu in (False, True))
    return {each.device.type: each.similarity(["a dog", "cats"], videos) for each in matchers}


def test_a_pretrained_matcher_agrees_with_the_cpu(gpu, tmp_path):
    if not importlib.util.find_spec("transformers"):
        pytest.skip("needs transformers")
    found = gpu(pretrained_similarities, tmp_path)
    np.testing.assert_allclose(found["cuda"], found["cpu"], atol=5e-3)


def test_fairseq_generate_samples_in_half_precision(toy_data, toy_translator):
    argv = [toy_data, "--user-dir", "vmt_fairseq", "--task", "video_translation", "--path"]
    argv += [toy_translator, "--gen-subset", "valid", "--beam", 1, "--max-len-b", 8]
    # Sampling from the one likeliest token is greedy search, on any random generator.
    sampled = run_on_gpu("fairseq-generate", *argv, "--fp16", "--sampling", "--sampling-topk", 1)
    greedy = run("fairseq-generate", *argv, "--cpu")
    found, expected = (
        set(re.findall(r"^H-(\d+)\t\S+\t(.*)", each.stdout, re.M)) for each in (sampled, greedy)
    )
    assert len(found) == 48 and len(found & expected) >= 44
