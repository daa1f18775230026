import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.video.media import export
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.decoding import Segment
from vmt_fairseq.video.exported_graph import Archive
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.settings import ExtractionSettings

CPU = torch.device("cpu")


class ChannelSeparated(nn.Module):
    """A block of the kind that ir-CSN is made of."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv3d(3, 4, 3, padding=1), nn.MaxPool3d((1, 2, 2)))
        self.block = nn.Sequential(
            nn.Conv3d(4, 4, 3, padding=1, groups=4), nn.BatchNorm3d(4), nn.ReLU(inplace=True)
        )
        self.block[1].running_mean.normal_()

    def forward(self, videos):
        hidden = self.stem(videos)
        hidden += self.block(hidden)
        return hidden


class Assorted(nn.Module):
    """Constants, sizes, lists, several results, infinity, a nested graph and attention."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", batch_first=True)
        self.constant = torch.rand(8, 8).T
        self.register_buffer("order", torch.tensor([2, 0, 1]), persistent=False)

    def forward(self, pictures):
        rows = (pictures[:, self.order] @ self.constant).reshape(pictures.shape[0] * 3, 8, 8)
        left, right = self.layer(rows.to(torch.float32)).chunk(2, dim=1)
        with torch.no_grad():
            left = left + torch.arange(8, device=rows.device)
        best, _ = right.masked_fill(right > 50, -torch.inf).max(1)
        return torch.cat([left.mean(1), best], 1).reshape(pictures.shape[0], -1)


def rewrite(source, target, change):
    """Copy an archive. `change(name, content)` may alter a JSON member, or replace another."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = json.loads(old.read(name)) if name.endswith(".json") else old.read(name)
            content = change(name, content) or content
            new.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return target


def test_the_graph_computes_what_the_module_does(tmp_path):
    torch.manual_seed(0)
    module = Assorted().eval()
    archive = Archive(export(tmp_path / "a.pt2", module, (2, 3, 8, 8)), CPU)
    for size in (1, 5):
        pictures = torch.rand(size, 3, 8, 8)
        torch.testing.assert_close(archive(pictures), module(pictures))


def test_a_video_network_with_a_fixed_batch_size_and_its_preprocessing(tmp_path):
    torch.manual_seed(0)
    module, mean, std = ChannelSeparated().eval(), [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    shape = 2, 3, 4, 8, 8
    path = export(tmp_path / "a.pt2", module, shape, dynamic=False, resize=10, mean=mean, std=std)
    videos = np.random.default_rng(0).integers(0, 256, (3, 4, 10, 14, 3), np.uint8)
    pixels = torch.tensor((videos[:, :, 1:9, 3:11] / 255 - mean) / std).float()
    maps = module(pixels.permute(0, 4, 1, 2, 3)).detach().mean(2)
    for grid, expected in (None, maps.mean((2, 3))[:, None]), (4, maps.flatten(2).mT):
        extractor = Extractor(ExtractionSettings([str(path)], grid=grid), CPU)
        segments = [extractor.prepare(Segment(list(video), Image.fromarray)) for video in videos]
        np.testing.assert_allclose(extractor(segments), expected, atol=1e-5)


def test_a_module_in_training_mode_is_refused(tmp_path):
    with pytest.raises(InputError, match="training mode"):
        Archive(export(tmp_path / "a.pt2", ChannelSeparated(), (2, 3, 4, 8, 8)), CPU)


def test_preprocessing_is_never_guessed(tmp_path, mean_colour):
    path = rewrite(mean_colour, tmp_path / "a.pt2", lambda name, _: "extra/" in name and b"{}")
    with pytest.raises(InputError, match="how to prepare its input"):
        Extractor(ExtractionSettings([str(path)]), CPU)


def test_nothing_that_torchs_own_loader_would_run_is_run(tmp_path, mean_colour):
    marker = tmp_path / "ran"
    code = f"__import__('os').mkdir({str(marker)!r})"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    def unused_parts(name, content):
        if name.endswith("models/model.json"):
            content["guards_code"] = [code]
            sizes = content["graph_module"]["graph"]["tensor_values"]["pictures"]["sizes"]
            sizes[0]["as_expr"]["expr_str"] = code
        return "sample_inputs" in name and pickle.dumps(MakesAFolder())

    def pickled_weight(name, content):
        if name.endswith("weights_config.json"):
            content["config"]["gain"]["use_pickle"] = True
        return name.endswith("weight_0") and pickle.dumps(MakesAFolder())

    archive = Archive(rewrite(mean_colour, tmp_path / "a.pt2", unused_parts), CPU)
    assert archive(torch.ones(3, 3, 8, 8)).sum() == 576
    with pytest.raises(InputError, match="pickled"):
        Archive(rewrite(mean_colour, tmp_path / "b.pt2", pickled_weight), CPU)
    assert not marker.exists()


@pytest.mark.parametrize(
    "target",
    [
        "torch.os.mkdir",
        "_operator.attrgetter",
        "torch.ops.aten.save.default",
        "torch.ops.aten.from_file.default",
        "torch.ops.load_library",
    ],
)
def test_only_tensor_operators_are_called(tmp_path, mean_colour, target):
    def change(name, content):
        if name.endswith("models/model.json"):
            content["graph_module"]["graph"]["nodes"][-1]["target"] = target

    with pytest.raises(InputError, match="not one of torch's tensor operators"):
        Archive(rewrite(mean_colour, tmp_path / "a.pt2", change), CPU)
