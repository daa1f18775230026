"""Extraction against decoding alone and the backbone alone, and its memory on a longer clip.

    python benchmarks/extraction.py [--backbone NAME] [--clips N] [--seconds S]

The clips are synthetic: a moving texture, 640x360 H.264 at 30 frames a second. Two backbones
are timed: the one given, which on a CPU is slower than decoding, and a tiny video network,
which is faster. Decoding includes resizing. Memory is read from /proc, so it needs Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from vmt_fairseq.video.clips import Clip
from vmt_fairseq.video.decoding import read_segments
from vmt_fairseq.video.extraction import extract_features
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.settings import DEFAULT_BACKBONE, ExtractionSettings

FPS = 30
CORES = torch.get_num_threads()
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PEAK_MEMORY = """
import sys
from vmt_fairseq.cli.main import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_clip(path: Path, seconds: int) -> Path:
    """One encoded second, repeated."""
    noise = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8)
    texture = np.asarray(Image.fromarray(noise).resize((640, 360)))
    second = path.with_suffix(".second.mp4")
    with av.open(second, "w") as file:
        stream = file.add_stream("libx264", rate=FPS, width=640, height=360)
        for index in range(FPS):
            picture = np.roll(texture, (index, 3 * index), axis=(0, 1))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        file.mux(stream.encode())
    with av.open(path, "w") as file:
        for repeat in range(seconds):
            with av.open(second) as source:
                if repeat == 0:
                    copy = file.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.dts is not None:
                        shift = int(repeat / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = copy
                        file.mux(packet)
    return path


def export_tiny_network(path: Path) -> str:
    network = torch.nn.Conv3d(3, 16, (2, 8, 8), stride=(2, 8, 8)).eval()
    program = torch.export.export(
        network, (torch.rand(2, 3, 16, 64, 64),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    settings = json.dumps({"resize": 64, "mean": [0.45] * 3, "std": [0.225] * 3})
    torch.export.save(program, path, extra_files={"preprocessing.json": settings})
    return str(path)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def in_threads(function: Callable, items: list, threads: int) -> list:
    torch.set_num_threads(CORES // threads)
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(function, items))
    torch.set_num_threads(CORES)
    return results


def throughput(backbone: str, clips: list[Clip], out: Path) -> None:
    extractor = Extractor(ExtractionSettings([backbone]), DEVICE)
    settings, workers = extractor.settings, extractor.default_workers
    size = extractor.default_batch_size

    def prepared(clip: Clip) -> map:
        segments = read_segments(clip, fps=settings.fps, length=settings.segment_length)
        return map(extractor.prepare, segments)

    segments = list(prepared(clips[0])) * len(clips)
    batches = [segments[start : start + size] for start in range(0, len(segments), size)]
    extractor(batches[0])
    decoding = timed(
        lambda: in_threads(lambda clip: sum(1 for _ in prepared(clip)), clips, workers)
    )
    # The backbone's best: all cores on one batch, or a batch on each.
    alone = min(timed(lambda n=n: in_threads(extractor, batches, n)) for n in {1, workers})
    whole = timed(lambda: extract_features(clips, extractor, out, batch_size=size, workers=workers))
    slower = max(decoding[0], alone[0])
    shared = max(slower, (decoding[1] + alone[1]) / CORES)
    print(f"\n{extractor.names[0]}: {len(segments)} segments, {DEVICE}, {CORES} threads")
    rows = {"decoding alone": decoding, "backbone alone": alone, "extraction": whole}
    for name, (wall, cpu) in rows.items():
        print(f"  {name:<15} {len(segments) / wall:7.1f} segments/s {wall:6.2f} s {cpu:6.2f} CPU s")
    print(f"  {slower / whole[0]:.0%} of the slower alone")
    print(f"  {shared / whole[0]:.0%} of the most that the two can reach on shared cores")


def peak_megabytes(clip: Path, backbone: str) -> float:
    options = ["features", "extract", clip, "--backbone", backbone, "--out", f"{clip}.h5"]
    return (
        int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *options]).split()[-1])
        / 1024
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--clips", type=int, default=6)
    parser.add_argument("--seconds", type=int, default=10, help="the length of a clip")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short = write_clip(folder / "short.mp4", args.seconds)
        long = write_clip(folder / "long.mp4", 10 * args.seconds)
        clips = [Clip(str(index), short) for index in range(args.clips)]
        throughput(args.backbone, clips, folder / "given.h5")
        throughput(export_tiny_network(folder / "tiny.pt2"), clips, folder / "tiny.h5")
        peaks = [peak_megabytes(clip, args.backbone) for clip in (short, long)]
    print(f"\npeak memory with {args.backbone}")
    print(f"  {args.seconds} s: {peaks[0]:.0f} MB; ten times as long: {peaks[1]:.0f} MB")


if __name__ == "__main__":
    main()
