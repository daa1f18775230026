"""The manual's first reward, which keeps a translation within 110% of its source's characters.

    python benchmarks/length_reward.py DATA --start model.pt --out DIR [--splits valid test]

One control is the start with the first length penalty that complies as often on `valid`, or else
with the one that complies most. The other drops the start's last words until they fit.
Further options, such as `lr=3e-4`, go to `vmt.finetune`.
"""

import argparse
import ast
from functools import cache
from statistics import fmean

import vmt_fairseq as vmt

#: Pairs of a beam and a length penalty. A wider beam has shorter hypotheses to choose from.
USUAL, SHORTER = (5, 0.7), [(5, 0), (5, -10), (32, 0), (32, -1), (32, -10)]


def fits(hypotheses, sources):
    return [float(len(h) <= 1.1 * len(s)) for h, s in zip(hypotheses, sources, strict=True)]


@cache
def measure(translator, split, search, cut):
    """The percentage of translations that comply, as people would read them, and their BLEU."""
    data, lines = translator.data, translator.split(split)
    outputs = translator.translate(lines, beam=search[0], lenpen=search[1])
    sources = data.manifest.form(translator.source_lang).undo(lines, translator.source_lang)
    for row, source in enumerate(sources if cut else ()):
        while not fits(translator.ordinary_text(outputs[row : row + 1]), [source])[0]:
            outputs[row] = outputs[row].rpartition(" ")[0]
    score = vmt.score(outputs, data.references(split), tokenize=data.manifest.bleu_tokenizer)
    return 100 * fmean(fits(translator.ordinary_text(outputs), sources)), score.bleu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--start", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--weight", type=float, default=1, help="beside BLEU's 2")
    parser.add_argument("--splits", nargs="+", default=["valid"])
    args, more = parser.parse_known_args()
    options = {name: ast.literal_eval(x) for name, x in (each.split("=") for each in more)}

    rewards = {"bleu": 2, fits: args.weight}
    tuned = vmt.finetune(args.start, data=args.data, out=args.out, rewards=rewards, **options)
    start = vmt.Translator.load(args.start, args.data)
    goal, _ = measure(tuned, "valid", USUAL, False)

    def compliance(search):
        return measure(start, "valid", search, False)[0]

    control = next((x for x in SHORTER if compliance(x) >= goal), None) or max(
        SHORTER, key=compliance
    )
    systems = {
        "the start": (start, USUAL, False),
        "with beam {} and length penalty {:g}".format(*control): (start, control, False),
        "cut off at the limit": (start, USUAL, True),
        "fine-tuned": (tuned, USUAL, False),
    }
    print("| system | split | complies, % | BLEU |\n|---|---|--:|--:|")
    for name, (translator, search, cut) in systems.items():
        for split in args.splits:
            share, bleu = measure(translator, split, search, cut)
            print(f"| {name} | {split} | {share:.1f} | {bleu:.2f} |")


if __name__ == "__main__":
    main()
