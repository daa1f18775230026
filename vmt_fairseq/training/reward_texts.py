"""What rewards need besides a batch: the further references, and text in its ordinary form."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from fairseq import utils

from vmt_fairseq import compat
from vmt_fairseq.data.text.detokenizer import Detokenizer
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.training.target_text import TargetText, some_sentences, source_text


class RewardTexts:
    def __init__(self, task: Any, text: TargetText) -> None:
        self._task, self._text, self._data = task, text, text.data
        self._settings = compat.task_settings(task)
        self._further = cache(self._read_further)

    def further_references(self, split: str, ids: Sequence[int]) -> list[list[str]] | None:
        """Each example's references after its first. None if the split has no further ones."""
        if not (texts := self._further(split)):
            return None
        # Untranslated captions are numbered after the pairs.
        return [[text[row] for text in texts if row < len(text) and text[row]] for row in ids]

    def _read_further(self, split: str) -> list[list[str]]:
        data = self._data
        if data is None or split not in data.manifest.splits or self._text.lang != data.langs[1]:
            return []
        # With data in several folders, `a:b:c`, each epoch trains on another, and an id does not
        # say which folder it is from. The first folder's references would be wrong for the others.
        if split == compat.train_subset(self._task) and utils.split_paths(self._settings.data)[1:]:
            return []
        return data.references(split)[1:] if data.counts(split).more_references else []

    def ordinary_targets(self, lines: Sequence[str]) -> list[str]:
        return self._target_form.undo(lines, self._text.lang or "en")

    def ordinary_sources(self, lines: Sequence[str]) -> list[str]:
        return self._source_form.undo(lines, self._source_lang or "en")

    @property
    def _source_lang(self) -> str | None:
        return getattr(self._settings, "source_lang", None)

    @cached_property
    def _target_form(self) -> TextForm:
        return self._form(self._text.lang, compat.dictionaries(self._task)[1], self._text.reference)

    @cached_property
    def _source_form(self) -> TextForm:
        dictionary = compat.dictionaries(self._task)[0]
        return self._form(self._source_lang, dictionary, source_text(self._task))

    def _form(self, lang: str | None, dictionary: Any, join: Detokenizer | None) -> TextForm:
        if self._data and lang in self._data.langs:
            return self._data.manifest.form(lang)
        rows = some_sentences(self._settings, lang, dictionary) if lang else []
        return TextForm.detect([*map(join, rows)]) if rows and join else TextForm()
