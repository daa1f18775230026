"""What the visual reward alone does to a translator, at a given weight of the KL penalty.

    python benchmarks/visual_drift.py DATA --start model.pt --matcher M.pt --features F.h5 --out DIR

It scores the last checkpoint, so that choosing the best one cannot hide a loss.
"""

import argparse

import vmt_fairseq as vmt


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    for required in ("--start", "--matcher", "--features", "--out"):
        parser.add_argument(required, required=True)
    parser.add_argument("--kl-weight", type=float, default=0)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--splits", nargs="+", default=["valid"])
    args = parser.parse_args()
    tuned = vmt.finetune(
        args.start,
        data=args.data,
        out=args.out,
        rewards={"matcher": 1},
        kl_weight=args.kl_weight,
        lr=args.lr,
        matcher_path=args.matcher,
        video_features=args.features,
        missing_videos="drop",
        disable_validation=True,
    )
    start = vmt.Translator.load(args.start, args.data)
    for split in args.splits:
        before, after = (each.translate(each.split(split)) for each in (start, tuned))
        references, tokenizer = start.data.references(split), start.data.manifest.bleu_tokenizer
        score = vmt.score(after, references, tokenize=tokenizer, baseline=before)
        low, high = score.bleu_gain_interval
        gain = f"{score.bleu - score.baseline_bleu:+.2f} [{low:+.2f}, {high:+.2f}]"
        print(f"{split}: BLEU {score.bleu:.2f}, {gain} on the start")


if __name__ == "__main__":
    main()
