"""Split Flickr8k-CN by photo, into the files that `vmt prepare text` reads."""

import argparse
import random
from pathlib import Path

from vmt_fairseq.data.corpora.caption_table import read_caption_table
from vmt_fairseq.data.corpora.pair_table import read_pair_table
from vmt_fairseq.data.corpora.tables import TableOptions
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, write_lines

HELD_OUT_PHOTOS = 100


def split(root: Path, out: Path, other_photos: int | None) -> None:
    table = read_pair_table(root / "parallel.tsv", "train", ("en", "zh"), TableOptions())
    if table.ids is None:
        raise InputError(f"{root / 'parallel.tsv'} needs a column `id` that names the photos.")
    pairs = list(zip(table.ids, *table.sides, strict=True))
    captions = read_caption_table(root / "captions.tsv", "zh", TableOptions())
    photos = sorted({row[0] for row in pairs})
    others = sorted({row[0] for row in captions} - set(photos))
    chance = random.Random(0)
    chance.shuffle(photos)
    chance.shuffle(others)
    splits = {
        "valid": set(photos[:HELD_OUT_PHOTOS]),
        "test": set(photos[HELD_OUT_PHOTOS : 2 * HELD_OUT_PHOTOS]),
        "train": set(photos[2 * HELD_OUT_PHOTOS :]),
    }
    captioned = splits["train"] | set(others[:other_photos])
    with new_output(out, folder=True) as folder:
        folder.mkdir()
        for name, members in splits.items():
            rows = [row for row in pairs if row[0] in members]
            for column, suffix in enumerate(("ids", "en", "zh")):
                write_lines(folder / f"{name}.{suffix}", (row[column] for row in rows))
        kept = ("\t".join(row) for row in captions if row[0] in captioned)
        write_lines(folder / "captions.tsv", kept)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder of parallel.tsv and captions.tsv")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument(
        "--other-photos",
        type=int,
        metavar="N",
        help="keep the captions of only N photos that have no translations (default: all)",
    )
    args = parser.parse_args()
    try:
        split(args.root, args.out, args.other_photos)
    except InputError as error:
        parser.exit(1, f"error: {error}\n")
