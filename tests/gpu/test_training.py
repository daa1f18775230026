"""Every task, criterion and architecture on a GPU, against the CPU."""

from unittest import mock

import pytest
import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY

from tests import toy
from tests.gpu.counting import ours
from tests.gpu.updates import PRECISIONS, count_update, update
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.models.fusion_rules import RULES

VIDEOS = "--task video_translation --video-features {features} --missing-videos keep"
START = "--finetune-from-model {translator}"
XE = "--criterion label_smoothed_cross_entropy --label-smoothing 0.1"
SCST = "--criterion multimodal_scst --matcher-path {matcher}"
MATCHER = " ".join(map(str, toy.MATCHER)) + " --video-features {features} --missing-videos keep"
MATCHER += " --optimizer sgd --lr 10"
FUSION = f"{VIDEOS} {START} --arch fusion_from_checkpoint --video-dropout 0 --fusion"
CAPTIONER = " ".join(map(str, toy.CAPTIONER)) + " --video-features {features} --video-dropout 0"
JOBS = {
    "cross-entropy": f"{VIDEOS} {START} --arch from_checkpoint {XE}",
    "scst": f"{VIDEOS} {START} --arch from_checkpoint {SCST}",
    "scst, stock task": f"{START} --arch from_checkpoint --criterion multimodal_scst "
    "--visual-weight 0 --scst-baseline leave-one-out --scst-samples 2 --scst-temperature 0.8 "
    "--xe-weight 0.1 --ignore-prefix-size 1",
    "imagination": f"{VIDEOS} {START} --arch imagination_from_checkpoint --criterion imagination",
    "matcher": MATCHER,
    "matcher, two languages": f"{MATCHER} --langs en,de --caption-to-caption 0.99 "
    "--summed-hinge-updates 0",
    "captioner": f"{CAPTIONER} --missing-videos drop {XE}",
    **{rule: f"{FUSION} {rule} {XE}" for rule in RULES},
    # One fusion rule for each of the two ways of decoding.
    **{f"scst, {rule}": f"{FUSION} {rule} {SCST}" for rule in ("gated", "hierarchical")},
}


@pytest.fixture(scope="module")
def arguments(toy_data, toy_translator, toy_matcher, gappy_features, tmp_path_factory):
    # With captions in the source language, Imagination grounds a second batch in each update.
    data, like = tmp_path_factory.mktemp("gpu") / "data", PreparedData(toy_data)
    splits = {name: Split.read(like, name) for name in ("train", "valid")}
    train = splits["train"]
    train.captions["en"] = list(zip(train.ids, train.source, strict=True))
    write_like(like, data, splits)
    paths = {"features": gappy_features, "translator": toy_translator, "matcher": toy_matcher}
    return lambda job: (data, *(word.format(**paths) for word in JOBS[job].split()))


def test_no_task_criterion_or_model_of_ours_is_left_out():
    words = {word for job in JOBS.values() for word in job.split()}
    words |= {word.replace("from_checkpoint", "transformer") for word in words}
    words |= {word.removesuffix("_tiny") for word in words}
    for registry in (TASK_REGISTRY, CRITERION_REGISTRY, MODEL_REGISTRY):
        names = {name for name, kind in registry.items() if kind.__module__.startswith("vmt_")}
        assert names and names <= words


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("job", JOBS)
def test_validation_and_update_agree_with_the_cpu(gpu, arguments, job, precision):
    expected, found = (gpu(update, arguments(job), each) for each in (None, precision))
    tolerance = 0.005 if precision == "float32" else 0.1
    assert (found.change - expected.change).norm() < tolerance * expected.change.norm()
    assert found.validation == pytest.approx(expected.validation, rel=tolerance, abs=0.01)

    assert bool(found.decoded) == ("scst" in job)
    pairs = [*zip(found.translations, expected.translations, strict=True)]
    assert sum(one != other for one, other in pairs) <= tolerance * len(pairs)


def update_without_upload(arguments):
    with mock.patch(
        "vmt_fairseq.data.video_dataset.upload", lambda values, _: torch.as_tensor(values)
    ):
        update.__wrapped__(arguments, "float32")


def test_a_tensor_that_is_left_on_the_cpu_fails(gpu, arguments):
    with pytest.raises(RuntimeError, match="same device"):
        gpu(update_without_upload, arguments("gated"))


@pytest.fixture(scope="module")
def counts(gpu, arguments):
    def counts(job, precision="fp16", *options):
        return gpu(count_update, (*arguments(job), *options), precision)

    return counts


@pytest.mark.parametrize(
    ("job", "most"), [("scst", 12), ("matcher", 1), ("imagination", 1), ("hierarchical", 0)]
)
def test_our_code_seldom_waits_for_the_gpu_in_an_update(counts, job, most):
    assert counts(job).our_waits.total() <= most, counts(job).our_waits


@pytest.mark.parametrize(
    ("job", "precision"), [("scst", "fp16"), ("scst", "amp"), ("hierarchical", "fp16")]
)
def test_attention_stays_off_cudnn_and_ours_needs_no_padding(counts, job, precision):
    found = counts(job, precision, "--no-cuda-graphs")
    assert found.operators["attention"] > 0
    assert not found.cudnn_attention and not ours(found.unaligned_masks)
