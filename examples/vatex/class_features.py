"""Writes a stand-in for VATEX's features: each clip's Kinetics class, as a one-hot vector.

That is what a motion network would say if it made no mistakes and gave nothing but the class.
"""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("actions", type=Path, help="rows of a clip's id, a tab and its class")
parser.add_argument("out", type=Path, help="a new .npz file, for `vmt features import`")
args = parser.parse_args()

lines = args.actions.read_text(encoding="utf-8-sig").splitlines()
class_of = dict(line.strip().split("\t") for line in lines if line.strip())
classes = np.array(sorted(set(class_of.values())))
with open(args.out, "xb") as file:
    np.savez(
        file, **{clip: (classes == name).astype(np.float32) for clip, name in class_of.items()}
    )
print(f"Wrote {len(class_of):,} clips of {len(classes):,} classes to {args.out}")
