"""docs/howto-data-bin.md at toy size, by the real commands."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import sacrebleu
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from tests import toy
from tests.commands import run
from vmt_fairseq.files import read_lines, write_lines

PAGE = Path(__file__).parents[2] / "docs/howto-data-bin.md"


def write_a_labs_files(folder):
    """Cased, tokenised text in subwords, and features that have nothing but their rows."""
    texts = {
        "en": [f"A {' '.join(scene)} ." for scene in toy.SCENES],
        "de": [f"Ein {' '.join(map(toy.WORDS.get, scene))} ." for scene in toy.SCENES],
    }
    codes = io.StringIO()
    learn_bpe(texts["en"] + texts["de"], codes, 50)
    (folder / "codes").write_text(codes.getvalue())
    shown = np.array([[word in scene for word in toy.WORDS] for scene in toy.SCENES], np.float32)
    for split, step in (("train", 1), ("valid", -3)):
        np.save(folder / f"{split}.npy", shown[::step])
        for lang, lines in texts.items():
            write_lines(folder / f"{split}.{lang}", map(BPE(codes).segment, lines[::step]))
    write_lines(folder / "raw.en", (line.replace(" .", ".") for line in texts["en"][::-3]))


def test_a_labs_checkpoint_translates_is_fine_tuned_on_both_rewards_and_is_probed(tmp_path):
    def call(command, *more):
        return run(*command.split(), *more, cwd=tmp_path)

    write_a_labs_files(tmp_path)
    call("fairseq-preprocess -s en -t de --trainpref train --validpref valid --destdir bin")
    once = ["--save-interval", 100, "--validate-interval", 100]
    stock = ["--arch", "transformer", *toy.TINY, "--optimizer", "adam", "--lr", 0.01, *once]
    stock += ["--batch-size", 48, "--max-update", 30, "--save-interval", 15]
    toy.train(tmp_path / "bin", tmp_path / "lab", *stock)

    call("vmt prepare fairseq bin -s en -t de --bpe-codes codes --out data")
    call("vmt features import train.npy valid.npy --out features.h5")
    search = "--path lab/checkpoint_last.pt --cpu --beam 3 --lenpen 1 --max-len-a 0 --max-len-b 30"
    generated = call(
        f"fairseq-generate bin {search} --gen-subset valid --remove-bpe --num-workers 0",
        *("--user-dir", "vmt_fairseq"),
    )
    theirs = dict(re.findall(r"^H-(\d+)\t\S+\t(.*)$", generated.stdout, re.MULTILINE))
    expected = [theirs[str(row)] for row in range(16)]
    assert len(set(expected)) > 4
    for source in ("--split valid", "--input raw.en"):
        assert call(f"vmt translate data {search} {source}").stdout.splitlines() == expected

    data, videos = tmp_path / "data", ["--video-features", tmp_path / "features.h5"]
    toy.train(data, tmp_path / "matcher", *toy.MATCHER, *videos, *once, "--max-update", 30)
    matcher = ["--matcher-path", tmp_path / "matcher/checkpoint_last.pt"]
    tuned = toy.train(
        *(data, tmp_path / "scst", "--task", "video_translation", "--arch", "from_checkpoint"),
        *("--finetune-from-model", tmp_path / "lab/checkpoint_last.pt", *videos, *matcher),
        *("--criterion", "multimodal_scst", "--optimizer", "adam", "--lr", 0.0005),
        *("--batch-size", 48, "--max-update", 1),
    )
    [update] = toy.logged(tuned, "train")
    assert update["reward_bleu"] > 0.2 and update["reward_matcher"] > 0.2

    probe = "vmt probe awareness data --path scst/checkpoint_last.pt --split valid --cpu --json"
    result = json.loads(call(probe, *videos, *matcher, "--shuffles", 1).stdout)
    # The matcher prefers each translation's own video only if the rows were joined rightly.
    assert result["sentences"] == 16 and result["measures"]["similarity"]["awareness"] > 0.05

    # The page's last commands, as they stand there. An earlier start makes sure of a difference.
    shutil.copy(tmp_path / "lab/checkpoint15.pt", tmp_path / "model.pt")
    scoring = re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[-1]
    *_, scored = map(call, scoring.splitlines())
    reference = [line.replace("@@ ", "") for line in read_lines(tmp_path / "valid.de")]
    before, after = (
        sacrebleu.corpus_bleu(read_lines(tmp_path / name), [reference], tokenize="none").score
        for name in ("before.de", "after.de")
    )
    assert after > before and f"{before:.2f}  difference {after - before:+.2f}" in scored.stdout
