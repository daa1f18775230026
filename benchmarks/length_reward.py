"""The manual's first reward, which keeps a translation within 110% of its source's characters.

    python benchmarks/length_reward.py DATA --start model.pt --out DIR [--splits valid test2016]

The control is the start with the highest length penalty that complies as often on `valid`, or else
with the one that complies most. Further options, such as `lr=3e-4`, go to `vmt.finetune`.
"""

import argparse
import ast
from functools import cache
from statistics import fmean

import vmt_fairseq as vmt

LENGTH_PENALTIES = (0.7, 0, -0.5, -1, -2, -4, -10)


def fits(hypotheses, sources):
    return [float(len(h) <= 1.1 * len(s)) for h, s in zip(hypotheses, sources, strict=True)]


@cache
def measure(translator, split, lenpen):
    """The percentage of translations that comply, as people would read them, and their BLEU."""
    data, lines = translator.data, translator.split(split)
    outputs = translator.translate(lines, lenpen=lenpen)
    sources = data.manifest.form(translator.source_lang).undo(lines, translator.source_lang)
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
    start, usual = vmt.Translator.load(args.start, args.data), LENGTH_PENALTIES[0]
    goal, _ = measure(tuned, "valid", usual)
    control = next((x for x in LENGTH_PENALTIES if measure(start, "valid", x)[0] >= goal), None)
    if control is None:
        control = max(LENGTH_PENALTIES, key=lambda x: measure(start, "valid", x)[0])
    systems = {
        "the start": (start, usual),
        f"with length penalty {control:g}": (start, control),
        "fine-tuned": (tuned, usual),
    }
    print("| system | split | complies, % | BLEU |\n|---|---|--:|--:|")
    for name, (translator, lenpen) in systems.items():
        for split in args.splits:
            share, bleu = measure(translator, split, lenpen)
            print(f"| {name} | {split} | {share:.1f} | {bleu:.2f} |")


if __name__ == "__main__":
    main()
