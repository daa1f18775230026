"""One or more checkpoints, which torch runs to translate between a folder's languages."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.video_dataset import VideoBatch
from vmt_fairseq.decoding.batches import Prompt, VideosOf, score_all, search_all
from vmt_fairseq.decoding.chance import Pair, check_above_chance
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.backend import Backend, Beam, Rows
from vmt_fairseq.inference.checkpoints import Sides, TranslatorCheckpoint
from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.videos import LineVideos, Videos

_PAIRS_FOR_CHANCE = 100


class Ensemble(Backend):
    """It runs on the GPU if there is one, unless `cpu` is set."""

    def __init__(
        self,
        data: PreparedData,
        checkpoints: Iterable[TranslatorCheckpoint],
        *,
        cpu: bool = False,
        reverse: bool = False,
        check_chance: bool = True,
    ) -> None:
        self.on_gpu = torch.cuda.is_available() and not cpu
        device = torch.device("cuda" if self.on_gpu else "cpu")
        vocabularies = {lang: data.vocabulary(lang) for lang in data.langs}
        self.models: list[Any] = []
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
        max_positions = (
            min(model.max_positions()[0] for model in self.models),
            min(model.max_decoder_positions() for model in self.models),
        )
        in_order = {lang: vocabularies[lang] for lang in self.sides.direction}
        super().__init__(data, in_order, tags, max_positions)
        self.prompt = Prompt(
            start=dictionary.index(tags.start),
            forced=tuple(map(dictionary.index, tags.forced)),
            end=dictionary.index(tags.after_target[-1]),
        )
        pairs = self._sample_pairs() if unverified else []
        for path, model in unverified.items():
            check_above_chance(model, dictionary, pairs, prompt=self.prompt, name=str(path))

    def search(
        self, sources: Rows, search: Search, count: int, videos: LineVideos | None
    ) -> list[Beam]:
        beams = search_all(
            self.models,
            self.sides.target,
            sources,
            search,
            count=count,
            prompt=self.prompt,
            videos=self._video_reader(videos),
        )
        return [
            Beam([Hypothesis(self.decode(one.tokens), one.score) for one in beam], beam[0].cut_off)
            for beam in beams
        ]

    def score(
        self, sources: Rows, targets: Rows, search: Search, videos: LineVideos | None
    ) -> list[float]:
        return score_all(
            self.models,
            self.sides.target,
            sources,
            targets,
            search,
            prompt=self.prompt,
            videos=self._video_reader(videos),
        )

    def _video_reader(self, videos: LineVideos | None) -> VideosOf | None:
        """A function that gives the search the videos of a batch's lines."""
        if videos is None or not self.feature_kinds:
            return None
        if isinstance(videos, Videos):
            return lambda lines: VideoBatch.read(videos.store, videos.select(lines).ids)
        width = self.feature_kind().dim
        return lambda lines: VideoBatch.of([videos[line] for line in lines], width)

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
