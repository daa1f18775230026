"""Beam search, side by side with fairseq's and CTranslate2's, on the CPU in float32.

    python benchmarks/translation.py DATA --start model.pt --features F.h5 [--case NAME]

All translate the test split with a beam of 5, from text to text, without loading the model.
`stock` is the checkpoint. The ensemble is three copies of it, and a fusion model is the checkpoint
with new weights for the video. `paper` is synthetic: random weights of the paper's size, on 200
sentences, each of which runs to 16 tokens. Each figure is the better of two turns.
"""

import argparse
import logging
import tempfile
import time
import warnings
from dataclasses import asdict
from pathlib import Path

import ctranslate2
import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator
from setups import paper_sized_data, untrained

import vmt_fairseq as vmt
from vmt_fairseq.conversion.exporting import export
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.decoding.cpu import tune_for_cpu
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.inference.translator import PreprocessedLines
from vmt_fairseq.models.fusion_rules import RULES

CASES = ("stock", "paper", "ensemble", *RULES)
TURNS, FAIRSEQ_BATCH = 2, 128


def fairseqs_search(translator, source, target, search, videos):
    """As fairseq-generate --batch-size 128 does it: padded batches, sorted by length."""
    models, dictionary = translator.ensemble.models, target.dictionary
    lengths = {"max_len_a": search.max_len_a, "max_len_b": search.max_len_b}
    generator = SequenceGenerator(
        models, dictionary, beam_size=search.beam, len_penalty=search.lenpen, **lengths
    )

    def translate(lines):
        rows, found = [torch.tensor(source.encode(line)) for line in lines], {}
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        for start in range(0, len(order), FAIRSEQ_BATCH):
            batch = order[start : start + FAIRSEQ_BATCH]
            tokens = collate_tokens([rows[i] for i in batch], dictionary.pad(), left_pad=True)
            inputs = {"src_tokens": tokens, "src_lengths": tokens.ne(dictionary.pad()).sum(dim=1)}
            if videos:
                inputs["video"] = VideoBatch.of([videos[i] for i in batch], videos[0].shape[1])
            beams = generator.generate(models, {"net_input": inputs})
            texts = (target.decode(beam[0]["tokens"].tolist()) for beam in beams)
            found.update(zip(batch, texts, strict=True))
        return [found[index] for index in range(len(rows))]

    return translate


def ctranslate2_settings(data, path, source, target, search, scratch):
    """One worker on all cores or a worker on each, with batches of several sizes."""
    export(data, path, scratch / "served", format="ctranslate2")
    limit = 256 if search.max_len_a else search.max_len_b + 1

    def setting(workers, threads, batch_size):
        served = ctranslate2.Translator(
            str(scratch / "served"),
            compute_type="float32",
            inter_threads=workers,
            intra_threads=threads,
        )

        def translate(lines):
            pieces = [[source.symbols[t] for t in row[:-1]] for row in source.encode_all(lines)]
            results = served.translate_batch(
                pieces,
                max_batch_size=batch_size,
                beam_size=search.beam,
                length_penalty=search.lenpen,
                max_decoding_length=limit,
            )
            index = target.dictionary.index
            # At the limit it writes one more word, where ours writes the end mark.
            best = (result.hypotheses[0][: limit - 1] for result in results)
            return [target.decode(map(index, pieces)) for pieces in best]

        return translate

    cores = torch.get_num_threads()
    return {
        f"CTranslate2 {workers}x{threads}, batch {size}": setting(workers, threads, size)
        for workers, threads, size in ((1, cores, 64), *((cores, 1, n) for n in (16, 32, 64)))
    }


def arms_of(case, args, scratch):
    data, paths, search, videos = PreparedData(args.data), [args.start], Search(), None
    lines = data.text("test", data.manifest.source_lang)
    if case == "paper":
        data = PreparedData(paper_sized_data(args.data, scratch))
        paths = [untrained(data.folder, scratch, "--arch", "vmt_transformer")]
        lines, search = lines[:200], Search(max_len_a=0, max_len_b=15)
    elif case == "ensemble":
        paths *= 3
    elif case in RULES:
        options = ["--arch", "fusion_from_checkpoint", "--fusion", case]
        options += ["--finetune-from-model", args.start, "--video-features", args.features]
        paths = [untrained(args.data, scratch, *options)]
        store = vmt.FeatureStore(args.features)
        videos = [store[video] for video, _ in zip(store, lines, strict=False)]
    translator = vmt.Translator.load(paths, data=data, cpu=True, check_chance=case != "paper")
    source, target = (Vocabulary.load(data.folder, lang) for lang in data.langs)
    arms = {
        "ours": lambda lines: translator.translate(
            PreprocessedLines(lines), videos=videos, **asdict(search)
        ),
        "fairseq": fairseqs_search(translator, source, target, search, videos),
    }
    if case in ("stock", "paper"):
        arms |= ctranslate2_settings(data, paths[0], source, target, search, scratch)
    return arms, lines


def measure(case, args):
    seconds, outputs = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        arms, lines = arms_of(case, args, Path(folder))
        for _ in range(TURNS):
            for name, translate in arms.items():
                started = time.perf_counter()
                outputs[name] = translate(lines)
                seconds[name] = min(seconds.get(name, 1e9), time.perf_counter() - started)
    for name, taken in seconds.items():
        same = sum(a == b for a, b in zip(outputs[name], outputs["ours"], strict=True))
        ratio = taken / seconds["ours"]
        print(
            f"| {case} | {name} | {taken:.2f} | {ratio:.2f} | {same} of {len(lines)} |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="Multi30K, prepared like the checkpoint")
    parser.add_argument("--start", type=Path, required=True)
    parser.add_argument("--features", type=Path, required=True)
    parser.add_argument("--case", choices=CASES, action="append")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    # As `vmt translate` does. The other two searches share the process, and so the gain.
    tune_for_cpu()
    print("| case | search | seconds | times ours | lines equal to ours |\n|---|---|---|---|---|")
    for case in args.case or CASES:
        measure(case, args)


if __name__ == "__main__":
    main()
