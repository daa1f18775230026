"""Peak memory of training with a small and a large feature file. The data is synthetic.

    python benchmarks/memory.py

Each run is one epoch, which reads every video. The text is the same for both files.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

VIDEO_SHAPE = (32, 1024)  # VATEX's, in float32
GIGABYTES = (0.3, 3.0)
COMMON = "--user-dir vmt_fairseq --optimizer adam --lr 1e-4 --batch-size 64 --max-epoch 1"
JOBS = {
    "matcher": "--task video_matching --arch video_matcher_tiny --hidden-dim 8 "
    "--criterion contrastive_ranking",
    "scst": "--task video_translation --arch vmt_transformer_tiny --encoder-layers 1 "
    "--decoder-layers 1 --encoder-embed-dim 16 --criterion multimodal_scst --scst-max-len-b 1 "
    "--matcher-path matcher/checkpoint_last.pt",
}


def write_inputs(folder, gigabytes):
    import h5py
    import numpy as np

    from vmt_fairseq.data.corpus import Split
    from vmt_fairseq.data.writing import write_data

    video = np.random.default_rng(0).random(VIDEO_SHAPE, dtype=np.float32)
    videos, pairs = (int(size * 1e9 / video.nbytes) for size in (gigabytes, max(GIGABYTES)))
    with h5py.File(folder / "features.h5", "w") as file:
        for index in range(videos):
            file[f"clip{index}"] = video + index % 7
    text = [f"clip {index % 10}" for index in range(pairs)]
    splits = {"train": Split(text, text, [f"clip{index % videos}" for index in range(pairs)])}
    splits["valid"] = Split(["clip 0"], ["clip 0"], ["clip0"])
    write_data(folder / "data", splits, source_lang="en", target_lang="de", tokenized=False)


def peak_mib(folder, name):
    """The largest resident size of the trainer or its data loader."""
    command = [Path(sys.executable).with_name("fairseq-train"), "data", "--save-dir", name]
    command += ["--video-features", "features.h5", *COMMON.split(), *JOBS[name].split()]
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text()[-3000:])
    return usage.ru_maxrss // 1024


def main():
    for gigabytes in GIGABYTES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # In a process of its own, since a child's peak starts from its parent's size.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write_inputs, (folder, gigabytes))
            size = round((folder / "features.h5").stat().st_size / 1e9, 2)
            peaks = {job: peak_mib(folder, job) for job in JOBS}
        print(json.dumps({"feature_file_gb": size, "peak_mib": peaks}), flush=True)


if __name__ == "__main__":
    main()
