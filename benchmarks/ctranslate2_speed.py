"""Speed and BLEU of an export for CTranslate2, beside its checkpoint and CTranslate2 on its own.

    python benchmarks/ctranslate2_speed.py FOLDER --source RAW_TEXT --reference TEXT

FOLDER holds `model.pt` with its dictionaries and SentencePiece models. All run on the CPU with a
beam of 5. `command` is a whole process, start-up included, and `loaded` is one call in a running
program. Each figure is the best of the turns. CTranslate2 alone gets its best of three batch sizes.
Let Python cache its bytecode, as it does by default, or each command compiles this package anew.
"""

import argparse
import logging
import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import bare_ctranslate2

import vmt_fairseq as vmt
from vmt_fairseq.files import read_lines, write_lines

VMT = sys.executable, "-m", "vmt_fairseq"
BATCH_SIZES = (16, 32, 64)
PRECISIONS = {"float32": (), "int8": ("--quantization", "int8")}


def printed_by(*argv):
    finished = subprocess.run([*map(str, argv)], capture_output=True, encoding="utf-8")
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished.stdout.splitlines()


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def ours(folder, source, lines):
    command = *VMT, "translate", folder, "--path", folder, "--input", source, "--cpu"
    translator = vmt.Translator.load(folder, cpu=True)
    return {
        "command": partial(printed_by, *command),
        "loaded": partial(translator.translate, lines),
    }


def alone(folder, source, lines):
    calls = {size: partial(bare_ctranslate2.load(folder, size), lines) for size in BATCH_SIZES}
    size = min(calls, key=lambda size: timed(calls[size])[0])
    print(f"{folder.name}: CTranslate2 alone is fastest with batches of {size}", file=sys.stderr)
    command = sys.executable, bare_ctranslate2.__file__, folder, size, source
    return {"command": partial(printed_by, *command), "loaded": calls[size]}


def measure(args, scratch):
    """Each arm's best seconds by kind, and its translations."""
    lines, source = read_lines(args.source), scratch / "source.txt"
    write_lines(source, lines)
    arms = {("vmt, the checkpoint", "float32"): ours(args.folder, source, lines)}
    for precision, options in PRECISIONS.items():
        out = scratch / precision
        export = "export", args.folder, "--path", args.folder, "--format", "ctranslate2"
        printed_by(*VMT, *export, *options, "--out", out)
        arms["vmt, the export", precision] = ours(out, source, lines)
        arms["CTranslate2 alone", precision] = alone(out, source, lines)
    seconds = {arm: dict.fromkeys(kinds, math.inf) for arm, kinds in arms.items()}
    outputs = {}
    for turn in range(args.turns):
        print(f"turn {turn + 1} of {args.turns}", file=sys.stderr)
        for arm, kinds in arms.items():
            for kind, function in kinds.items():
                taken, outputs[arm] = timed(function)
                seconds[arm][kind] = min(seconds[arm][kind], taken)
    return seconds, outputs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", type=Path, required=True, help="raw text")
    parser.add_argument("--reference", type=Path, required=True, help="in the model's form")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        seconds, outputs = measure(args, Path(scratch))
    tokenizer = vmt.Translator.load(args.folder, cpu=True).data.manifest.bleu_tokenizer
    references, checkpoints = [read_lines(args.reference)], next(iter(outputs.values()))
    print(
        "| program | weights | BLEU | lines equal to the checkpoint's "
        "| command: seconds | share of CTranslate2's speed "
        "| loaded: seconds | share of CTranslate2's speed |\n" + "|---" * 8 + "|"
    )
    for (program, precision), output in outputs.items():
        bleu = vmt.score(output, references, tokenize=tokenizer).bleu
        same = sum(a == b for a, b in zip(output, checkpoints, strict=True))
        cells = [program, precision, f"{bleu:.2f}", f"{same} of {len(output)}"]
        for kind, taken in seconds[program, precision].items():
            cells += f"{taken:.2f}", f"{seconds['CTranslate2 alone', precision][kind] / taken:.0%}"
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
