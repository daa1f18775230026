"""The tags that tell a multilingual model which languages it reads and writes.

fairseq's tasks add them while loading data, so a checkpoint shows them only in its task's settings.
Importing this loads neither torch nor fairseq.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vmt_fairseq.errors import InputError

if TYPE_CHECKING:
    from fairseq.data import Dictionary

    from vmt_fairseq.data.text.vocabulary import Vocabulary

BOS, EOS = "<s>", "</s>"
#: The entry of our checkpoint state that holds `LanguageTags.to_state()`.
TAGS_KEY = "language_tags"

_MANY_TO_MANY = "translation_multi_simple_epoch"
_MBART = "translation_from_pretrained_bart"
_BART_PRETRAINING = "denoising"


@dataclass(frozen=True)
class LanguageTags:
    """The symbols around a pair's pieces. The defaults are those of a model without tags."""

    before_source: tuple[str, ...] = ()
    after_source: tuple[str, ...] = (EOS,)
    #: The decoder's first input.
    start: str = EOS
    before_target: tuple[str, ...] = ()
    #: The last of these ends a translation.
    after_target: tuple[str, ...] = (EOS,)
    #: What the task appends to both dictionaries, unless they have it.
    added: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, task: Any, stored: Mapping[str, Any], source_lang: str, target_lang: str, *, name: str
    ) -> "LanguageTags | None":
        """The tags of the checkpoint `name`, from its `cfg.task` and our state; None without."""
        if TAGS_KEY in stored:
            return cls.from_state(stored[TAGS_KEY])
        if _task_name(task) == _MBART:
            return _of_mbart(task, source_lang, target_lang)
        if _task_name(task) == _BART_PRETRAINING:
            return dataclasses.replace(BART_TAGS, added=("<mask>",))
        if _task_name(task) == _MANY_TO_MANY:
            check_direction(task, source_lang, target_lang, name=name)
            return _of_many_to_many(task, source_lang, target_lang)
        return None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "LanguageTags":
        fields: dict[str, Any] = {key: tuple(value) for key, value in state.items()}
        return cls(**{**fields, "start": state["start"]})

    def to_state(self) -> dict[str, Any]:
        """Plain values, for a checkpoint."""
        return dataclasses.asdict(self)

    @property
    def forced(self) -> tuple[str, ...]:
        """The tokens that a search is forced to begin with. As in fairseq, mBART's `<s>` is not."""
        starts_with_tag = self.start != EOS
        return () if starts_with_tag and self.before_target == (BOS,) else self.before_target

    @property
    def source_symbols(self) -> set[str]:
        return {*self.before_source, *self.after_source}

    @property
    def target_symbols(self) -> set[str]:
        return {self.start, *self.before_target, *self.after_target}

    def extend(self, source: "Dictionary", target: "Dictionary", *, name: str) -> None:
        """Append to the dictionaries what the checkpoint's own task would."""
        for dictionary, needed in ((source, self.source_symbols), (target, self.target_symbols)):
            for symbol in self.added:
                dictionary.add_symbol(symbol, n=0)
            if missing := sorted(symbol for symbol in needed if symbol not in dictionary):
                raise InputError(
                    f"{name} needs the language tag {missing[0]}, which the data's dictionary "
                    "lacks. Use the dictionary that it was trained with. If it was trained with "
                    f"--lang-dict, append a line such as `{missing[0]} 1` for each language of "
                    "that file, in its order."
                )

    def frame_source(
        self, tokens: Sequence[int], dictionary: "Dictionary | Vocabulary"
    ) -> list[int]:
        """Put the tags around a source's `tokens`, in place of the `</s>` that they end in."""
        return _with_tags(self.before_source, tokens, self.after_source, dictionary)

    def frame_target(
        self, tokens: Sequence[int], dictionary: "Dictionary | Vocabulary"
    ) -> list[int]:
        """Put the tags around a target's `tokens`, in place of their `</s>`, but not `start`."""
        return _with_tags(self.before_target, tokens, self.after_target, dictionary)


#: BART has no languages to tell apart, but it begins each sentence with `<s>`.
BART_TAGS = LanguageTags(before_source=(BOS,), before_target=(BOS,))


def trained_directions(task: Any) -> list[tuple[str, str]]:
    """The language pairs of a many-to-many checkpoint; none for any other."""
    if _task_name(task) != _MANY_TO_MANY:
        return []
    pairs = (pair.partition("-") for pair in _listed(_setting(task, "lang_pairs")))
    return [(source, target) for source, _, target in pairs]


def check_direction(task: Any, source_lang: str, target_lang: str, *, name: str) -> None:
    """Refuse a language that a many-to-many model has never read, or never written."""
    pairs = trained_directions(task)
    for side, (lang, verb) in enumerate(((source_lang, "from"), (target_lang, "into"))):
        known = sorted({pair[side] for pair in pairs})
        if known and lang not in known:
            raise InputError(
                f"{name} translates {verb} {', '.join(known)}, but not {verb} {lang}. "
                "The data must name its languages as the model does."
            )


def _of_mbart(task: Any, source_lang: str, target_lang: str) -> LanguageTags:
    first = (BOS,) if _setting(task, "prepend_bos") else ()
    return LanguageTags(
        before_source=first,
        after_source=(EOS, f"[{source_lang}]"),
        start=f"[{target_lang}]",
        before_target=first,
        after_target=(EOS, f"[{target_lang}]"),
        added=(*(f"[{lang}]" for lang in _listed(_setting(task, "langs"))), "<mask>"),
    )


def _of_many_to_many(task: Any, source_lang: str, target_lang: str) -> LanguageTags:
    from fairseq.data import Dictionary
    from fairseq.data.multilingual.multilingual_utils import augment_dictionary, get_lang_tok

    style = _setting(task, "lang_tok_style") or "multilingual"
    by_options = _setting(task, "encoder_langtok"), _setting(task, "decoder_langtok") and "tgt"
    source_spec, target_spec = (_setting(task, "langtoks") or {}).get("main", by_options)
    source_tag: tuple[str, ...] = ()
    if source_spec:
        named = source_lang if source_spec.startswith("src") else target_lang
        source_tag = (get_lang_tok(named, style, source_spec),)
    target_tag = (get_lang_tok(target_lang, style, target_spec),) if target_spec else ()

    # Without --langs, fairseq takes the languages from the pairs, or from --lang-dict. The
    # checkpoint has only that file's name, so in that case no tags can be added here.
    langs = _listed(_setting(task, "langs"))
    if not langs and not _setting(task, "lang_dict"):
        langs = sorted({lang for pair in trained_directions(task) for lang in pair})
    empty = Dictionary()
    specs = _listed(_setting(task, "langtoks_specs")) or ["main"]
    augment_dictionary(empty, langs, style, specs, _setting(task, "extra_data"))
    added = tuple(empty.symbols[empty.nspecial :])

    if _setting(task, "lang_tok_replacing_bos_eos"):
        [start] = target_tag or (EOS,)
        return LanguageTags(after_source=source_tag or (EOS,), start=start, added=added)
    return LanguageTags(before_source=source_tag, before_target=target_tag, added=added)


def _with_tags(
    before: Sequence[str],
    tokens: Sequence[int],
    after: Sequence[str],
    dictionary: "Dictionary | Vocabulary",
) -> list[int]:
    return [*map(dictionary.index, before), *tokens[:-1], *map(dictionary.index, after)]


def _setting(task: Any, name: str) -> Any:
    return task.get(name) if isinstance(task, Mapping) else getattr(task, name, None)


def _task_name(task: Any) -> str | None:
    return _setting(task, "_name") or _setting(task, "task")


def _listed(value: str | Sequence[str] | None) -> list[str]:
    return value.split(",") if isinstance(value, str) else list(value or ())
