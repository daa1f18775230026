"""One or more checkpoints, loaded to translate between a prepared folder's languages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.data import data_utils

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.detokenizer import SYNTHETIC_TAG
from vmt_fairseq.data.text.fit import LINES_TO_JUDGE_BY, check_fit
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.decoding.batches import Prompt
from vmt_fairseq.decoding.chance import Pair, check_above_chance
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.checkpoints import Sides, TranslatorCheckpoint
from vmt_fairseq.inference.videos import LineVideos, Videos

_PAIRS_FOR_CHANCE = 100


class Ensemble:
    """The models, and the way from text and videos to their inputs and back."""

    def __init__(
        self,
        data: PreparedData,
        checkpoints: Iterable[TranslatorCheckpoint],
        device: torch.device,
        *,
        reverse: bool = False,
        check_chance: bool = True,
    ) -> None:
        self._data = data
        vocabularies = {lang: Vocabulary.load(data.folder, lang) for lang in data.langs}
        self.models: list[Any] = []
        #: The features that each fusion model was trained on.
        self.feature_kinds: dict[Path, FeatureKind] = {}
        members: dict[Path, Sides] = {}
        unverified: dict[Path, Any] = {}
        for checkpoint in checkpoints:
            path = checkpoint.path
            langs = data.langs[::-1] if reverse and checkpoint.is_multilingual else data.langs
            self.sides = checkpoint.sides({lang: vocabularies[lang].dictionary for lang in langs})
            members[path] = self.sides
            _check_alike(members, path)
            model = checkpoint.build_model(self.sides.source, self.sides.target).to(device)
            self.models.append(model)
            if getattr(model.encoder, "reads_video", False):
                width = checkpoint.settings["video_dim"]
                self.feature_kinds[path] = FeatureKind.expected(checkpoint.ours, width)
            elif check_chance and not checkpoint.fingerprints:
                unverified[path] = model

        tags, dictionary = self.sides.tags, self.sides.target
        self.source, self.target = (
            vocabularies[lang].extended(tags.added) for lang in self.sides.direction
        )
        self.decode = self.target.detokenizer(hidden={SYNTHETIC_TAG, *tags.target_symbols})
        self.prompt = Prompt(
            start=dictionary.index(tags.start),
            forced=tuple(map(dictionary.index, tags.forced)),
            end=dictionary.index(tags.after_target[-1]),
        )
        #: The most tokens that every model reads, and that it writes after the prompt.
        self.source_room = min(model.max_positions()[0] for model in self.models)
        self.target_room = min(model.max_decoder_positions() for model in self.models)
        self.target_room -= len(self.prompt.forced)
        pairs = self._sample_pairs() if unverified else []
        for path, model in unverified.items():
            check_above_chance(model, dictionary, pairs, prompt=self.prompt, name=str(path))

    def check_text(self, lines: Sequence[str], lang: str) -> None:
        """Refuse text that would not reach the models as their training data did."""
        if len(lines) >= LINES_TO_JUDGE_BY:
            vocabulary = self.source if lang == self.sides.direction[0] else self.target
            dictionary = str(self._data.dictionary(lang))
            check_fit(vocabulary, lines, text=f"the {lang} text", dictionary=dictionary)

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        return self._framed_sources(self.source.encode_all(lines))

    def stored_sources(self, split: str) -> list[list[int]]:
        """A split as `fairseq-generate` reads it. A lab's subwords may split its text otherwise."""
        stored = self._stored(split)
        return self._framed_sources(stored[row].tolist() for row in range(len(stored)))

    @cached_property
    def longest_training_source(self) -> int:
        """In tokens with any tags, or 0 without training data."""
        stored: Any = self._stored("train") if "train" in self._data.manifest.splits else []
        if not len(stored):
            return 0
        tags = len(self.encode_sources([""])[0]) - 1
        return int(stored.sizes.max()) + tags

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        """The tokens that follow the prompt."""
        framed = (
            self.sides.tags.frame_target(tokens, self.sides.target)
            for tokens in self.target.encode_all(lines)
        )
        return [tokens[len(self.prompt.forced) :] for tokens in framed]

    def check_videos(self, videos: LineVideos | None) -> None:
        for path, kind in self.feature_kinds.items():
            if videos is None:
                raise InputError(
                    f"{path} reads the video. Give its features: --video-features F.h5, "
                    "or videos= in Python."
                )
            if isinstance(videos, Videos):
                kind.check(videos.store, name=str(path))

    def feature_kind(self) -> FeatureKind:
        """The features that every fusion model among them takes."""
        (first, kind), *others = self.feature_kinds.items()
        if different := [path for path, other in others if other != kind]:
            raise InputError(f"{first} and {different[0]} were trained on different features.")
        return kind

    def video_reader(self, videos: LineVideos | None) -> Callable[[list[int]], VideoBatch] | None:
        """What gives a search the videos of a batch."""
        if videos is None or not self.feature_kinds:
            return None
        if isinstance(videos, Videos):
            return lambda lines: videos.select(lines).read()
        width = self.feature_kind().dim
        return lambda lines: VideoBatch.of([videos[line] for line in lines], width)

    def _stored(self, split: str) -> Any:
        data, lang = self._data, self.sides.direction[0]
        prefix = data.folder / f"{split}.{'-'.join(data.langs)}.{lang}"
        count = data.counts(split).pairs
        stored = data_utils.load_indexed_dataset(str(prefix)) if count else []
        if stored is None or len(stored) != count:
            raise InputError(f"{prefix}.bin is missing or damaged. Run `vmt prepare` again.")
        return stored

    def _framed_sources(self, rows: Iterable[Sequence[int]]) -> list[list[int]]:
        return [self.sides.tags.frame_source(tokens, self.sides.source) for tokens in rows]

    def _sample_pairs(self) -> list[Pair]:
        """Pairs from all over the smallest split that has enough, or else from the largest."""
        splits = self._data.manifest.splits
        sizes = sorted((each.pairs, name) for name, each in splits.items() if each.has_target)
        if not sizes:
            return []
        size, split = next((each for each in sizes if each[0] >= _PAIRS_FOR_CHANCE), sizes[-1])
        step = max(size // _PAIRS_FOR_CHANCE, 1)
        sources, targets = (self._data.text(split, lang)[::step] for lang in self.sides.direction)
        return list(zip(self.encode_sources(sources), self.encode_targets(targets), strict=True))


def _check_alike(members: dict[Path, Sides], latest: Path) -> None:
    first = next(iter(members))
    ours, theirs = members[first], members[latest]
    if ours.direction != theirs.direction:
        raise InputError(
            f"{first} translates {' to '.join(ours.direction)}, but {latest} translates "
            f"{' to '.join(theirs.direction)}. They make no ensemble."
        )
    # A fine-tuned or exported model may have the appended symbols in its dictionary already.
    if replace(ours.tags, added=()) != replace(theirs.tags, added=()):
        raise InputError(
            f"{first} and {latest} use different language tags. They make no ensemble."
        )
