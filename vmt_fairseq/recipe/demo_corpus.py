"""A small synthetic English-Chinese corpus with segment features, in VATEX's layout."""

import json
import random
from pathlib import Path

import numpy as np

CLIPS = {"train": 400, "valid": 40, "test": 10}
FEATURE_DIM = 32
#: The share of training clips with one wrong translation, for the filter to find.
MISALIGNED = 0.1

# Each slot's choices, as (English wordings, Chinese wordings). The first of each is the commonest.
_SLOTS = {
    "who": [
        (["man", "guy"], ["男人", "男子"]),
        (["woman", "lady"], ["女人", "女士"]),
        (["boy"], ["男孩"]),
        (["girl"], ["女孩"]),
        (["child", "kid"], ["孩子", "小孩"]),
        (["student"], ["学生"]),
    ],
    "colour": [
        (["red"], ["红色"]),
        (["blue"], ["蓝色"]),
        (["green"], ["绿色"]),
        (["black"], ["黑色"]),
        (["white"], ["白色"]),
    ],
    "clothes": [
        (["shirt"], ["衬衫"]),
        (["coat", "jacket"], ["外套", "夹克"]),
        (["sweater"], ["毛衣"]),
    ],
    "action": [
        (["playing the guitar"], ["弹吉他"]),
        (["playing the piano"], ["弹钢琴"]),
        (["playing basketball"], ["打篮球"]),
        (["cutting an apple", "slicing an apple"], ["切苹果"]),
        (["eating an apple"], ["吃苹果"]),
        (["reading a book"], ["看书", "读书"]),
        (["riding a bike"], ["骑自行车", "骑车"]),
        (["dancing"], ["跳舞"]),
    ],
    "place": [
        (["in a room", "indoors"], ["房间里", "室内"]),
        (["in a park"], ["公园里"]),
        (["on a stage"], ["舞台上"]),
        (["on the beach"], ["沙滩上", "海滩上"]),
        (["on the street"], ["街上", "街道上"]),
    ],
}
Scene = dict[str, int]


def write_corpus(folder: Path) -> None:
    """Write `train.json`, `valid.json`, an English-only `test.json`, and `features/<id>.npy`."""
    chance, noise = random.Random(0), np.random.default_rng(0)
    looks = {slot: noise.normal(size=(len(kinds), FEATURE_DIM)) for slot, kinds in _SLOTS.items()}
    (folder / "features").mkdir(parents=True)
    # No scene occurs twice, so the held-out clips are new combinations.
    sizes = [len(kinds) for kinds in _SLOTS.values()]
    numbers = iter(chance.sample(range(int(np.prod(sizes))), sum(CLIPS.values())))
    for split, count in CLIPS.items():
        clips = []
        for index in range(count):
            scene = dict(zip(_SLOTS, map(int, np.unravel_index(next(numbers), sizes)), strict=True))
            video = f"{split}{index:04d}_000000_000010"
            look = sum(looks[slot][kind] for slot, kind in scene.items())
            segments = look + noise.normal(size=(1, chance.randint(3, 6), FEATURE_DIM))
            np.save(folder / "features" / f"{video}.npy", segments.astype(np.float32))

            # As in VATEX, only the last five of ten captions are translations of each other.
            parallel = [_describe(scene, chance) for _ in range(5)]
            english, chinese = (
                [_describe(scene, chance)[side] for _ in range(5)]
                + [pair[side] for pair in parallel]
                for side in (0, 1)
            )
            if split == "train" and chance.random() < MISALIGNED:
                other = {slot: chance.randrange(len(kinds)) for slot, kinds in _SLOTS.items()}
                chinese[-1] = _describe(other, chance)[1]
            clips.append({"videoID": video, "enCap": english})
            if split != "test":
                clips[-1]["chCap"] = chinese
        text = json.dumps(clips, ensure_ascii=False, indent=1)
        (folder / f"{split}.json").write_text(text, encoding="utf-8")


def _describe(scene: Scene, chance: random.Random) -> tuple[str, str]:
    en, zh = (
        {
            slot: chance.choice([wordings[0], wordings[0], wordings[0], wordings[-1]])
            for slot, kind in scene.items()
            for wordings in [_SLOTS[slot][kind][side]]
        }
        for side in (0, 1)
    )
    dressed, placed = chance.random() < 0.6, chance.random() < 0.7
    english = [f"A {en['who']}", f" in a {en['colour']} {en['clothes']}" * dressed]
    english += [f" is {en['action']}", f" {en['place']}" * placed, "."]
    chinese = ["一个", f"穿着{zh['colour']}{zh['clothes']}的" * dressed, zh["who"]]
    chinese += [f"在{zh['place']}" if placed else "正在", zh["action"], "。"]
    return "".join(english), "".join(chinese)
