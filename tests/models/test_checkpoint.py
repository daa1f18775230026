import argparse
import os

import numpy as np
import pytest
import torch

from tests import toy
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint, our_state


class RunsCode:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_loading_never_runs_code(tmp_path):
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="cannot be loaded safely"):
        load_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_what_fairseq_saves_is_allowed(tmp_path):
    import vmt_fairseq.plugin  # noqa: F401

    saved = [argparse.Namespace(a=1), np.arange(3), np.float64(0.5)]
    torch.save(saved, tmp_path / "x.pt")
    assert repr(torch.load(tmp_path / "x.pt", weights_only=True)) == repr(saved)


def test_damaged_and_newer_checkpoints_are_named(toy_translator, tmp_path):
    (tmp_path / "cut.pt").write_bytes(toy_translator.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.pt is cut short"):
        load_checkpoint(tmp_path / "cut.pt")
    with pytest.raises(InputError, match="Upgrade"):
        our_state({"vmt": {"format_version": 2}})


def test_translator_has_the_papers_shape(toy_data):
    _, model, _ = toy.build(toy_data, "--arch", "vmt_transformer")
    for part in (model.encoder, model.decoder):
        layer = part.layers[0]
        shape = len(part.layers), layer.fc1.weight.shape, layer.self_attn.num_heads
        assert shape == (6, (2048, 512), 8) and not layer.normalize_before
    assert model.decoder.output_projection.weight is model.decoder.embed_tokens.weight
    assert model.encoder.embed_tokens is not model.decoder.embed_tokens
