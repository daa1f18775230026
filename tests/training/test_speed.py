"""The quicker forms of fairseq's and torch's functions, against the originals."""

import inspect
import os
import platform
import resource

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.modules import FairseqDropout

from tests.commands import run
from vmt_fairseq.decoding import cpu
from vmt_fairseq.patches.speed import quick_dropout, quick_label_smoothing, tune_for_device


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_has_the_right_rate_and_follows_torchs_seed(rate):
    module, ones = FairseqDropout(rate), torch.ones(301, 333, requires_grad=True)

    def dropped():
        return quick_dropout(inspect.unwrap(FairseqDropout.forward), module, ones)

    torch.manual_seed(3)
    first, second = dropped(), dropped()
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], abs=1e-4)
    assert first.eq(0).float().mean() == pytest.approx(rate, abs=0.005)
    assert (first + second).eq(0).float().mean() == pytest.approx(rate**2, abs=0.005)
    assert torch.equal(*torch.autograd.grad(first.sum(), ones), first)
    torch.manual_seed(3)
    assert torch.equal(dropped(), first)
    module.eval()
    assert dropped() is ones


def test_label_smoothing_equals_fairseqs():
    torch.manual_seed(0)
    logits, targets = torch.randn(40, 7, requires_grad=True), torch.randint(7, (40,))
    original, found = inspect.unwrap(label_smoothed_nll_loss), []
    for loss in (original, lambda *args: quick_label_smoothing(None, *args)):
        smoothed, plain = loss(logits.log_softmax(dim=1), targets, 0.1, 1)
        found.append([smoothed, plain, *torch.autograd.grad(smoothed + 2 * plain, logits)])
    torch.testing.assert_close(*found)


class CpuTrainer:
    cuda = tpu = False


def print_page_faults():
    def faults_on_reuse():
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            bytearray(2**26)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    usual = faults_on_reuse()
    tune_for_device(lambda _: None, CpuTrainer())
    print(usual, faults_on_reuse())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_trainer_keeps_freed_memory():
    usual, tuned = map(int, run(f"{__name__}:print_page_faults").stdout.split())
    assert tuned < usual / 10


def compare_products():
    def results():
        torch.manual_seed(0)
        layers = torch.nn.Sequential(
            torch.nn.Linear(256, 512),
            torch.nn.Linear(512, 256, bias=False),
            torch.nn.Linear(256, 3),
        )
        output = layers(torch.randn(4, 130, 256))
        return [output, *torch.autograd.grad(output.square().mean(), [*layers.parameters()])]

    expected = results()
    os.environ["VMT_MATRIX_PRODUCTS"] = "onednn"
    cpu.tune_for_cpu()
    with torch.profiler.profile() as profile:
        found = results()
    torch.testing.assert_close(found, expected)
    assert all(map(torch.equal, results(), found))
    print({event.name for event in profile.events()})


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_gives_the_same_products_and_gradients():
    used = run(f"{__name__}:compare_products").stdout
    assert "_linear_pointwise" in used and "mkldnn_linear_backward_weights" in used
