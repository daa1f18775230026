"""A prepared folder as a captioner sees it."""

import logging
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path

from vmt_fairseq.data.ids import video_key, without_caption_number
from vmt_fairseq.data.overlap import Footage
from vmt_fairseq.data.prepared import PreparedData, SplitCounts
from vmt_fairseq.data.text.languages import bleu_tokenizer_for
from vmt_fairseq.errors import InputError, name_some

logger = logging.getLogger(__name__)

#: What a captioner has in place of a source language.
VIDEO = "video"


class CaptionData(PreparedData):
    """Each video is one pair, with a blank source and with all its captions as references.

    The folder may be one for translation. Its pairs and its other captions in `lang` then count.
    """

    def __init__(self, folder: str | Path, lang: str | None = None) -> None:
        self.stored = stored = PreparedData(folder)
        self.folder, manifest = stored.folder, stored.manifest
        self.lang = lang = stored._known(lang or manifest.target_lang)
        tokenizer = manifest.bleu_tokenizer
        if lang != manifest.target_lang and "train" in manifest.splits:
            in_tokens = manifest.form(lang).moses
            tokenizer = bleu_tokenizer_for(stored.text("train", lang), tokenized=in_tokens)
        self.manifest = replace(
            manifest, source_lang=VIDEO, target_lang=lang, bleu_tokenizer=tokenizer
        )
        #: Gives each video's captions in a split, by its id.
        self.by_video = cache(self._read)

    def _read(self, split: str) -> dict[str, list[str]]:
        """The caption of median length comes first, since the first sets the length to expect."""
        stored, counts = self.stored, self.stored.counts(split)
        ids, others = stored.ids(split), stored.captions(split, self.lang)
        has_text = self.lang in stored.languages_of(split)
        texts = stored.text(split, self.lang) if has_text else [""] * len(ids)
        pairs = list(zip(ids, texts, strict=True))[: counts.pairs - counts.synthetic]
        # Multi30K's sources stand among its other captions too.
        repeated = set(others) if stored.manifest.source_lang else set()
        rows = [(video, "" if (video, text) in repeated else text) for video, text in pairs]

        spellings: dict[str, str] = {}
        captions: dict[str, list[str]] = {}
        for video, text in rows + others:
            if name := without_caption_number(video):
                own = captions.setdefault(spellings.setdefault(video_key(name), name), [])
                own += [text] if text.strip() else []
        for own in filter(None, captions.values()):
            own.insert(0, own.pop(own.index(sorted(own, key=len)[len(own) // 2])))
        if split == "train" and stored.manifest.source_lang:
            return self._without_held_out(captions)
        return captions

    def _without_held_out(self, training: dict[str, list[str]]) -> dict[str, list[str]]:
        """A translator's splits may share videos, but a captioner would learn its references."""
        splits = self.stored.manifest.splits
        names = (name for name, counts in splits.items() if name != "train" and counts.has_ids)
        ids = (video for name in names for video in self.by_video(name))
        held_out = Footage(ids, "the held-out splits")
        others = {x: own for x, own in training.items() if not held_out.overlapping(x, "train")}
        if shared := [video for video in training if video not in others]:
            logger.warning(
                f"{len(shared):,} of the {len(training):,} videos of train overlap a held-out "
                f"video, and are left out: {name_some(shared)}"
            )
        return others

    @property
    def files(self) -> list[Path]:
        return self.stored.files

    def counts(self, split: str) -> SplitCounts:
        captions = self.by_video(split)
        most = max(map(len, captions.values()), default=0)
        return SplitCounts(len(captions), most > 0, True, more_references=max(most - 1, 0))

    def ids(self, split: str) -> list[str]:
        return list(self.by_video(split))

    def text(self, split: str, lang: str) -> list[str]:
        return [""] * len(self.by_video(split)) if lang == VIDEO else self.references(split)[0]

    def references(self, split: str) -> list[list[str]]:
        columns = [*map(list, zip_longest(*self.by_video(split).values(), fillvalue=""))]
        if not columns:
            raise InputError(f"split {split!r} of {self.folder} has no {self.lang} captions.")
        return columns

    def _known(self, lang: str) -> str:
        """The blank source is read with the captions' own dictionary."""
        return self.stored._known(self.lang if lang == VIDEO else lang)
