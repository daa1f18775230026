import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples/flickr8k_cn/split.py"


def test_no_photo_or_caption_crosses_a_split(tmp_path):
    pairs = [f"{n}.jpg\tphoto {n}\t照片{n}" for n in range(210) for _ in range(2)]
    captions = [f"说明{n}\t{n}.jpg" for n in range(230)]
    (tmp_path / "parallel.tsv").write_bytes("\r\n".join(["\ufeffID\ten\tzh", *pairs]).encode())
    (tmp_path / "captions.tsv").write_bytes("\n".join(["zh\tid", "", *captions]).encode())
    out = tmp_path / "text"
    subprocess.run([sys.executable, SCRIPT, tmp_path, out, "--other-photos", "5"], check=True)

    def lines(name):
        return (out / name).read_text(encoding="utf-8").splitlines()

    train, valid, test = (set(lines(f"{split}.ids")) for split in ("train", "valid", "test"))
    assert [len(train), len(valid), len(test), len(train | valid | test)] == [10, 100, 100, 210]
    assert [f"{line[2:]}.jpg" for line in lines("test.zh")] == lines("test.ids")
    captioned = {line.split("\t")[0] for line in lines("captions.tsv")}
    assert len(captioned) == 15 and captioned >= train and not captioned & (valid | test)
