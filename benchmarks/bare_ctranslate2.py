"""The least that a program must do to translate raw text with CTranslate2, without this package.

    python benchmarks/bare_ctranslate2.py EXPORT BATCH_SIZE INPUT

It is the yardstick of `ctranslate2_speed.py`, for an export with SentencePiece and without tags.
"""

import json
import os
import sys
from pathlib import Path

import ctranslate2
import sentencepiece


def load(folder, batch_size):
    """A function from lines to their translations, with a worker on each core."""
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    lang = manifest["source_lang"]
    subwords = sentencepiece.SentencePieceProcessor(f"{folder}/spm.{lang}.model")
    cores = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
    translator = ctranslate2.Translator(str(folder), inter_threads=cores, intra_threads=1)
    if manifest["tokenized"]:
        from sacremoses import MosesPunctNormalizer, MosesTokenizer

        normalizer, tokenizer = MosesPunctNormalizer(lang), MosesTokenizer(lang)

    def translate(lines):
        if manifest["tokenized"]:
            normalized = (normalizer.normalize(line.lower()) for line in lines)
            lines = [tokenizer.tokenize(line, return_str=True) for line in normalized]
        pieces = subwords.encode(lines, out_type=str)
        results = translator.translate_batch(
            pieces, max_batch_size=batch_size, beam_size=5, length_penalty=0.7
        )
        return ["".join(each.hypotheses[0]).replace("▁", " ").strip() for each in results]

    return translate


if __name__ == "__main__":
    folder, batch_size, source = sys.argv[1:]
    lines = Path(source).read_text(encoding="utf-8").splitlines()
    print(*load(folder, int(batch_size))(lines), sep="\n")
