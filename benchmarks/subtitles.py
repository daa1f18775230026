"""How well subtitles are translated and paired, on films made from Multi30K's sentences.

python -m benchmarks.subtitles translate RAW DATA MODEL [--split val]
python -m benchmarks.subtitles pair RAW [--split val]

RAW is Multi30K's task1/raw, and DATA the prepared folder of the English-German MODEL.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import sacrebleu

from benchmarks import films
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.files import read_lines
from vmt_fairseq.subtitles.cues import Subtitles
from vmt_fairseq.subtitles.pairing import MIN_SHARE_PAIRED, pair_cues

#: The share of the sentences that each language's subtitler leaves out.
OMITTED = 0.03
#: Without punctuation, a pair is a whole passage between two pauses.
MOST_LINES_IN_A_PAIR = 50
#: How the target's times differ from the source's, given the middle of the film.
TIMINGS = {
    "in step": lambda time, middle: time,
    "3 s late": lambda time, middle: time + 3000,
    "25 against 23.976 frames a second, and 40 s late": lambda time, middle: (
        time * 24000 / 25025 + 40_000
    ),
    "3 s late from the middle on": lambda time, middle: time + 3000 * (time > middle),
}


def bleu(hypotheses, references):
    return sacrebleu.corpus_bleu(hypotheses, [references], lowercase=True).score


def without_punctuation(text):
    return " ".join(re.findall(r"[\w'-]+", text.lower()))


def film_scores(cues, translated, clean, references):
    """The BLEU of a translated film and of the `clean` lines, both scored in the film's blocks."""
    blocks = films.blocks(cues)
    shown = [" ".join(films.words(translated[n]) for n in numbers) for numbers, _ in blocks]
    clean, references = (
        [" ".join(lines[index] for index in indices) for _, indices in blocks]
        for lines in (clean, references)
    )
    return bleu(shown, references), bleu(clean, references)


def lost_forms(cues, translated):
    pairs = zip(cues, translated, strict=True)
    return [
        new for old, new in pairs if films.form(old) != films.form(new) or new.text.count("\n") > 1
    ]


def measure_translation(args, sources, references, folder):
    def translate(text, suffix, *options):
        (path := folder / f"input{suffix}").write_text(text, "utf-8")
        command = "translate", args.data, "--path", args.model, "--input", path, *options
        done = subprocess.run(
            [sys.executable, "-m", "vmt_fairseq", *command], capture_output=True, check=True
        )
        return done.stdout.decode()

    def translate_lines(lines, *options):
        output = translate("\n".join(lines), ".txt", *options).splitlines()
        return PreparedData(args.data).manifest.form("de").undo(output, "de")

    def in_twos(lines):
        return [" ".join(lines[at : at + 2]) for at in range(0, len(lines), 2)]

    clean = translate_lines(sources, "--keep-lines")
    print(f"clean lines, scored in twos: {bleu(in_twos(clean), in_twos(references)):.1f}")
    for options in ((), ("--keep-lines",)):
        score = bleu(translate_lines(in_twos(sources), *options), in_twos(references))
        print(f"two sentences a line {' '.join(options)}: {score:.1f}")

    times = films.speech_times(sources, args.seed)
    film = films.cut_into_cues(sources, times, args.seed)
    bare = films.cut_into_cues([*map(without_punctuation, sources)], times, args.seed, styled=False)
    for name, cues, options in (
        ("film", film, ()),
        ("film --keep-lines", film, ("--keep-lines",)),
        ("film without punctuation or capitals", bare, ()),
    ):
        translated = films.read_srt(translate(films.srt(cues), ".srt", *options))
        wanted = [clean, references]
        if cues is bare:
            wanted = [[*map(without_punctuation, lines)] for lines in wanted]
            translated = [replace(cue, text=cue.text.replace(",", "")) for cue in translated]
        score, ceiling = film_scores(cues, translated, *wanted)
        lost = len(lost_forms(cues, translated))
        print(
            f"{name}: {score:.1f}, clean {ceiling:.1f}; {lost} of {len(cues)} cues lose their form"
        )


def two_films(sources, targets, seed, *, dense=False, spread_ms=150):
    """The same speech as two subtitlers would cut and time it, and the lines that each has kept."""
    times, choose = films.speech_times(sources, seed, dense=dense), random.Random(seed)
    kept = [
        ["" if choose.random() < OMITTED else line for line in side] for side in (sources, targets)
    ]
    source, target = (
        films.cut_into_cues(lines, times, f"{seed} {side}") for side, lines in enumerate(kept)
    )
    return source, films.with_jitter(target, seed, spread_ms), kept


def pairing_scores(source, target, kept, folder):
    """The shares of wrong pairs and of common sentences that are kept, or None for a refusal.

    A pair is right only if its sides are the same whole lines of the corpus.
    """
    for name, cues in (("en.srt", source), ("de.srt", target)):
        (folder / name).write_text(films.srt(cues), "utf-8")
    cues = (Subtitles.read(folder / name).cues for name in ("en.srt", "de.srt"))
    pairing = pair_cues(*cues, ("en", "de"))
    if pairing.share < MIN_SHARE_PAIRED:
        return None

    def key(text):
        return re.sub(r"\W", "", text.lower())

    common = [tuple(map(key, pair)) for pair in zip(*kept, strict=True) if all(pair)]
    sizes = range(1, MOST_LINES_IN_A_PAIR + 1)
    runs = (common[at : at + size] for size in sizes for at in range(len(common) - size + 1))
    right = {tuple(map("".join, zip(*run, strict=True))): len(run) for run in runs}
    counts = [right.get((key(left.text), key(other.text)), 0) for left, other in pairing.pairs]
    return counts.count(0) / len(counts), sum(counts) / len(common)


def measure_pairing(args, sources, targets, folder):
    def report(name, source, target, kept):
        scores = pairing_scores(source, target, kept, folder)
        print(f"{name}:", "{:.1%} wrong, {:.1%} kept".format(*scores) if scores else "refused")

    for dense in (False, True):
        print("dense dialogue" if dense else "dialogue with pauses")
        source, target, kept = two_films(sources, targets, args.seed, dense=dense)
        middle = target[len(target) // 2].start - 1
        for name, timing in TIMINGS.items():
            changed = films.retimed(target, lambda time, timing=timing, at=middle: timing(time, at))
            report(f"  {name}", source, changed, kept)
        loose = two_films(sources, targets, args.seed, dense=dense, spread_ms=300)
        report("  times twice as loose", *loose)
        bare = [[*map(without_punctuation, lines)] for lines in (sources, targets)]
        one_bare = two_films(sources, bare[1], args.seed, dense=dense)
        report("  no punctuation or capitals in the target", *one_bare)
        report("  no punctuation or capitals in either", *two_films(*bare, args.seed, dense=dense))
        other = two_films(sources[::-1], targets[::-1], args.seed + 1, dense=dense)[1]
        report("  another film", source, other, kept)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for name, measure in (("translate", measure_translation), ("pair", measure_pairing)):
        command = commands.add_parser(name)
        for argument in ("raw", "data", "model") if name == "translate" else ("raw",):
            command.add_argument(argument, type=Path)
        command.add_argument("--split", default="val", help="val or test_2016_flickr")
        command.add_argument("--seed", type=int, default=1)
        command.set_defaults(measure=measure)
    args = parser.parse_args()
    sides = (read_lines(args.raw / f"{args.split}.{lang}.gz") for lang in ("en", "de"))
    with tempfile.TemporaryDirectory() as folder:
        args.measure(args, *sides, Path(folder))


if __name__ == "__main__":
    main()
