"""Generated videos, and backbones whose features can be worked out by hand."""

import json
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

CODECS = {".webm": "libvpx", ".avi": "mpeg4"}
NO_NORMALISATION = {"mean": [0, 0, 0], "std": [1, 1, 1]}


def write_video(path, pictures, *, fps=25, times=None, options=None, configure=None):
    """Encode RGB arrays at a constant rate, or at `times` in milliseconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=options) as file:
        stream = file.add_stream(CODECS.get(path.suffix, "libx264"), rate=fps)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.codec_context.gop_size = 12
        if stream.codec_context.name == "libx264":
            stream.options = {"preset": "veryfast", "qp": "4"}
        time_base = Fraction(1, 1000) if times else 1 / Fraction(fps)
        stream.codec_context.time_base = time_base
        if configure:
            configure(stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = times[index] if times else index, time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def numbered(count):
    """Pictures that show their own number, as eight black or white stripes."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1).repeat(8, axis=1)
    return [np.tile(255 * row[None, :, None], (32, 1, 3)) for row in bits]


def number_of(image):
    return int(np.packbits(np.asarray(image)[16, 4::8, 0] > 127)[0])


def plain(colours):
    return [np.full((32, 48, 3), colour, np.uint8) for colour in colours]


class MeanColour(torch.nn.Module):
    """An image model: a map of the picture's own colours, times `gain`."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, pictures):
        return pictures * self.gain


class Brightness(torch.nn.Module):
    """A video model: the brightness of each of its frames."""

    def forward(self, videos):
        return videos.mean((1, 3, 4))


def export(path, module, shape, *, dynamic=True, **preprocessing):
    if torch.__version__ < "2.9":
        pytest.skip("older versions of torch pickle the weights")
    batch = ({0: torch.export.Dim.AUTO},) if dynamic else None
    program = torch.export.export(module, (torch.rand(shape),), dynamic_shapes=batch)
    settings = {"resize": shape[-1], **NO_NORMALISATION, **preprocessing}
    torch.export.save(program, path, extra_files={"preprocessing.json": json.dumps(settings)})
    return path
