"""The split that the name of a file or an array mentions, as `val-resnet50` does."""

import re
from collections.abc import Collection, Iterable

_SPLIT_WORD = re.compile(r"(train)(?:ing)?|(val)(?:id(?:ation)?)?|(dev)|(test\d*)")
_WORDS_FOR_FEATURES = {"feature", "features", "feat", "feats"}
_MAX_SPLITS = 16


def words_of(name: str) -> set[str]:
    """A name's words, with each split spelt as fairseq spells it."""
    words = filter(None, re.split(r"[^a-z0-9]+", name.lower()))
    return {_as_split(word) or word for word in words}


def splits_in(name: str) -> set[str]:
    return set(filter(_as_split, words_of(name)))


def split_in(name: str) -> str | None:
    """The split that a name mentions, if it mentions just one."""
    splits = splits_in(name)
    return splits.pop() if len(splits) == 1 else None


def sure_split(name: str, names_beside: Iterable[str]) -> str | None:
    """As `split_in`, but None where the name's other words may tell several sets apart.

    Corpora have many test sets, often of one size, such as `test_2016_flickr` and
    `test_2017_flickr`. A word that the name of another split has too only describes the features.
    """
    split = split_in(name)
    if split is None:
        return None
    shared = (words_of(other) for other in names_beside if split_in(other) not in (None, split))
    own = words_of(name).difference({split}, _WORDS_FOR_FEATURES, *shared)
    doubtful = own if split == "test" else _has_number(own)
    return None if doubtful else split


def are_splits(names: Collection[str]) -> bool:
    """As `train` and `test_2017_flickr` are, and the videos `train_1` and `val_1` are not."""
    if len(names) > _MAX_SPLITS:
        return False
    named = [(split, words_of(name) - {split}) for name in names if (split := split_in(name))]
    if len(names) == 1:
        return any(not _has_number(others) for _, others in named)
    splits = [split for split, _ in named]
    only_numbered = all(others and all(map(str.isdigit, others)) for _, others in named)
    # A corpus may have several test sets, and one of them may go by a name such as `mscoco`.
    like_a_corpus = len(set(splits)) > 1 and splits.count("train") <= 1
    return like_a_corpus and 2 * len(splits) > len(names) and not only_numbered


def _as_split(word: str) -> str | None:
    found = _SPLIT_WORD.fullmatch(word)
    return (found[1] or found[4] or "valid") if found else None


def _has_number(words: set[str]) -> bool:
    return any(word[0].isdigit() for word in words)
