"""A small synthetic Chinese-English corpus with segment features, in VATEX's layout.

It has one difficulty for each part of the method:

- Most translations name the clothes, in one of five wordings. The rest all use the same vague
  phrase, which is therefore the likeliest one, and what beam search writes. The BLEU reward finds
  that naming the clothes scores better. All six have four words, so length buys nothing.
- Some Chinese words stand in no training pair, only in captions that have no translation.
  The visual reward teaches them.
- The Chinese for `person` and `child` hides a gender that the English gives. Only the video can
  tell it.
"""

import json
import random
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLIPS = {"train": 600, "valid": 40, "test": 100}
FEATURE_DIM = 32
#: The share of training clips with one wrong translation.
MISALIGNED = 0.1
#: The share of translations, in every split, that do not name the clothes.
VAGUE = 0.28
_VAGUE_CLOTHES = "dressed in ordinary clothes"
_WEARING = ("in", "wearing", "with", "sporting", "donning")


class Thing(NamedTuple):
    english: str
    chinese: str
    #: Another Chinese word for it, which no training pair has.
    untranslated: str | None = None


_SLOTS = {
    "who": [
        Thing("man", "男人"),
        Thing("woman", "女人"),
        Thing("boy", "男孩"),
        Thing("girl", "女孩"),
    ],
    "colour": [
        Thing("red", "红色"),
        Thing("blue", "蓝色"),
        Thing("green", "绿色"),
        Thing("black", "黑色"),
        Thing("white", "白色"),
    ],
    "clothes": [Thing("shirt", "衬衫"), Thing("coat", "外套"), Thing("sweater", "毛衣")],
    "action": [
        Thing("playing the guitar", "弹吉他", "拨弦"),
        Thing("playing the piano", "弹钢琴"),
        Thing("throwing a ball", "扔球", "投掷"),
        Thing("cutting an apple", "切苹果"),
        Thing("eating an apple", "吃苹果"),
        Thing("reading a book", "看书", "阅读"),
        Thing("riding a bike", "骑自行车"),
        Thing("walking a dog", "遛狗", "牵犬"),
    ],
    "place": [
        Thing("In the room", "房间里"),
        Thing("In the park", "公园里"),
        Thing("In the yard", "院子里", "天井里"),
        Thing("On the beach", "沙滩上", "海岸上"),
        Thing("On the street", "街道上", "马路上"),
        Thing("On the stage", "舞台上"),
    ],
}
_WITHOUT_GENDER = {"男人": "人", "女人": "人", "男孩": "孩子", "女孩": "孩子"}
Scene = dict[str, Thing]


def write_corpus(folder: Path) -> None:
    """Write `train.json`, `valid.json`, `test.json`, and `features/<id>.npy`."""
    chance, noise = random.Random(0), np.random.default_rng(0)
    looks = {each: noise.normal(size=FEATURE_DIM) for things in _SLOTS.values() for each in things}
    (folder / "features").mkdir(parents=True)
    # No scene occurs twice, so the held-out clips are new combinations.
    every_scene = [dict(zip(_SLOTS, each, strict=True)) for each in product(*_SLOTS.values())]
    scenes = iter(chance.sample(every_scene, sum(CLIPS.values())))
    for split, count in CLIPS.items():
        clips = []
        for index in range(count):
            scene, video = next(scenes), f"{split}{index:04d}_000000_000010"
            look = sum(looks[thing] for thing in scene.values())
            segments = look + noise.normal(size=(1, chance.randint(3, 6), FEATURE_DIM))
            np.save(folder / "features" / f"{video}.npy", segments.astype(np.float32))

            # As in VATEX, only the last five of ten captions are translations of each other.
            pairs = [_describe(scene, chance, in_training_pair=split == "train") for _ in range(5)]
            english, chinese = (
                [_describe(scene, chance)[side] for _ in range(5)] + [pair[side] for pair in pairs]
                for side in (0, 1)
            )
            if split == "train" and chance.random() < MISALIGNED:
                english[-1] = _describe(chance.choice(every_scene), chance)[0]
            clips.append({"videoID": video, "enCap": english, "chCap": chinese})
        text = json.dumps(clips, ensure_ascii=False, indent=1)
        (folder / f"{split}.json").write_text(text, encoding="utf-8")


def _describe(
    scene: Scene, chance: random.Random, *, in_training_pair: bool = False
) -> tuple[str, str]:
    """The scene in English and in Chinese."""
    en, zh = {}, {}
    for slot, thing in scene.items():
        other = None if in_training_pair else thing.untranslated
        en[slot] = thing.english
        zh[slot] = chance.choice([thing.chinese, other or thing.chinese])
    who = chance.choice([zh["who"], _WITHOUT_GENDER[zh["who"]]])
    named = f"{chance.choice(_WEARING)} a {en['colour']} {en['clothes']}"
    clothes = _VAGUE_CLOTHES if chance.random() < VAGUE else named
    english = f"{en['place']}, a {en['who']} {clothes} is {en['action']}."
    chinese = f"一个穿着{zh['colour']}{zh['clothes']}的{who}在{zh['place']}{zh['action']}。"
    return english, chinese
