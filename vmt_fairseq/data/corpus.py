"""A corpus in memory: its splits, and the rule that keeps held-out videos out of training."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from vmt_fairseq.data.ids import IdIndex, distinct_videos, video_key, without_caption_number
from vmt_fairseq.data.overlap import Footage
from vmt_fairseq.data.prepared import PreparedData, SplitCounts
from vmt_fairseq.errors import InputError, name_some

logger = logging.getLogger(__name__)

#: (video id, caption) rows that are not translations, by language.
CaptionRows = dict[str, list[tuple[str, str]]]


@dataclass
class Split:
    source: list[str]
    target: list[str] | None = None
    #: The video of each pair; empty for a pair that has none.
    ids: list[str] | None = None
    captions: CaptionRows = field(default_factory=dict)
    #: How many of the pairs, all at the end, are back-translations.
    synthetic: int = 0
    #: Other translations of the same sources, each as long as `target`.
    more_references: list[list[str]] = field(default_factory=list)
    #: By language, the tokens of text that came binarised. They are written as they are.
    tokens: dict[str, list[list[int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for column in (self.target, self.ids, *self.more_references):
            if column is not None and len(column) != len(self.source):
                raise ValueError(f"{len(column)} rows beside {len(self.source)} source lines")

    @classmethod
    def read(cls, prepared: PreparedData, name: str) -> "Split":
        counts = prepared.counts(name)
        references = prepared.references(name) if counts.has_target else []
        return cls(
            source=prepared.text(name, prepared.manifest.source_lang),
            target=references[0] if references else None,
            ids=prepared.ids(name) if counts.has_ids else None,
            captions={lang: prepared.captions(name, lang) for lang in counts.captions},
            synthetic=counts.synthetic,
            more_references=references[1:],
        )

    @property
    def sides(self) -> list[list[str]]:
        """The source, and the target if there is one."""
        return [self.source] if self.target is None else [self.source, self.target]

    @property
    def counts(self) -> SplitCounts:
        return SplitCounts(
            pairs=len(self.source),
            has_target=self.target is not None,
            has_ids=self.ids is not None,
            captions={lang: len(rows) for lang, rows in self.captions.items() if rows},
            synthetic=self.synthetic,
            more_references=len(self.more_references),
        )

    def select(self, rows: Sequence[int]) -> "Split":
        """The pairs of these ascending rows, with all of the other captions."""

        def part(column: list[str]) -> list[str]:
            return [column[row] for row in rows]

        return Split(
            source=part(self.source),
            target=None if self.target is None else part(self.target),
            ids=None if self.ids is None else part(self.ids),
            captions=self.captions,
            synthetic=sum(row >= len(self.source) - self.synthetic for row in rows),
            more_references=[part(lines) for lines in self.more_references],
        )

    def map_text(
        self, change: Callable[[list[str], str], list[str]], langs: tuple[str, str]
    ) -> "Split":
        """A copy with `change(lines, lang)` in place of each text."""
        return replace(
            self,
            source=change(self.source, langs[0]),
            target=None if self.target is None else change(self.target, langs[1]),
            more_references=[change(lines, langs[1]) for lines in self.more_references],
            captions=map_captions(self.captions, change),
        )


@dataclass
class DescribedVideo:
    """An example in a corpus of captions."""

    id: str
    captions: list[str]
    #: What COCO's evaluation calls it, if its file says.
    image_id: int | str | None = None


def map_captions(
    captions: CaptionRows, change: Callable[[list[str], str], list[str]]
) -> CaptionRows:
    """A copy with `change(lines, lang)` in place of each language's captions."""
    changed = {}
    for lang, rows in captions.items():
        texts = change([text for _, text in rows], lang)
        changed[lang] = [(video, text) for (video, _), text in zip(rows, texts, strict=True)]
    return changed


def held_out_footage(splits: dict[str, Split]) -> Footage:
    """All that the splits other than `train` show, in their pairs or their other captions."""
    videos: list[str] = []
    for name, split in splits.items():
        if name != "train":
            videos += split.ids or ()
            videos += (video for rows in split.captions.values() for video, _ in rows)
    return Footage(videos, "the held-out splits")


def place_captions(splits: dict[str, Split], captions: CaptionRows) -> None:
    """Add each caption to the held-out splits that have its video, or else to `train`.

    A caption whose video only overlaps a held-out one suits neither, and is left out.
    """
    if not any(captions.values()):
        return
    held_out = [name for name in splits if name != "train"]
    if without_ids := [name for name in held_out if not any(splits[name].ids or ())]:
        raise InputError(
            f"there are no video ids for {name_some(without_ids)}, so captions of held-out videos "
            "could reach training. Add the ids, or leave the captions out."
        )
    indices = {name: IdIndex(distinct_videos(splits[name].ids or ()), name) for name in splits}
    footage = held_out_footage(splits)
    # One spelling for each video, because captions are grouped by id.
    unpaired: dict[str, str] = {}
    overlaps: list[str] = []

    def homes_of(video: str, origin: str) -> dict[str, str]:
        """The splits that take a video's captions, each with its spelling of the id."""
        found = {name: each for name, index in indices.items() if (each := index.match(video))}
        if held_out_homes := {name: found[name] for name in held_out if name in found}:
            return held_out_homes
        if not found:
            for index in indices.values():
                index.find(video, origin)
        if other := footage.overlapping(video, origin):
            overlaps.append(f"{video} (overlaps {other})")
            return {}
        name = without_caption_number(video)
        return found or {"train": unpaired.setdefault(video_key(name), name)}

    homes: dict[str, dict[str, str]] = {}
    for lang, rows in captions.items():
        for video, text in rows:
            if video not in homes:
                homes[video] = homes_of(video, f"the {lang} captions")
            for name, spelling in homes[video].items():
                splits[name].captions.setdefault(lang, []).append((spelling, text))
    if overlaps:
        count = sum(not homes[video] for rows in captions.values() for video, _ in rows)
        logger.warning(
            f"{count:,} captions are left out, since they describe held-out footage: "
            f"{name_some(overlaps)}"
        )
    if unpaired:
        logger.info(
            f"{len(unpaired):,} videos with captions are in no split, and go to train: "
            f"{name_some(list(unpaired.values()))}"
        )


def check_shared_videos(splits: dict[str, Split]) -> None:
    """Name the held-out videos that overlap one in `train`, and refuse unclear ids."""
    training = Footage(splits["train"].ids or (), "train")
    for name, split in splits.items():
        if name == "train":
            continue
        shared = [
            video if video_key(other) == video_key(video) else f"{video} (overlaps {other})"
            for video in distinct_videos(map(without_caption_number, split.ids or ()))
            if (other := training.overlapping(video, name))
        ]
        if shared:
            logger.warning(
                f"{len(shared):,} of the videos in {name} also have pairs in train, "
                f"which inflates scores on {name}: {name_some(shared)}"
            )
