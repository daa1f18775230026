"""Translating lines of text, with one checkpoint or an ensemble."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.data.arguments import Video, as_number, as_sentences, as_videos
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.inference.hypothesis import RERANKING_BEAM, Hypothesis, TargetScore
from vmt_fairseq.inference.line_parts import LineParts, short_parts
from vmt_fairseq.inference.loading import Languages, load_backend, open_data
from vmt_fairseq.inference.videos import LineVideos, Videos, select_videos

# A CTranslate2 export translates without torch, so torch is imported only where it is needed.
if TYPE_CHECKING:
    import torch

    from vmt_fairseq.matching.matcher import Matcher

logger = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]
#: A longer sentence is overlong, unless the model was trained on such lines. It would translate
#: only the start, even where it has the positions to read more.
_SENTENCE_TOKENS = 200
#: The most tokens in a part of an overlong line. Models see few longer sentences in training.
_PART_TOKENS = 100


class SplitLines(tuple[str, ...]):
    """A split's source lines, which have the data's form, and their stored `tokens`."""

    tokens: list[list[int]]


class Translator:
    """Translates between a prepared folder's languages, in the checkpoints' direction.

    >>> translator = Translator.load("scst/checkpoint_best.pt", data="data")
    >>> translator.translate(["A dog runs."], beam=10)

    Input is raw text. Output has the data's form: lower-cased and tokenised if `tokenized` is set.
    Sentences and videos come in any sequence, iterator or tensor, and are paired by position.
    """

    def __init__(
        self,
        data: PreparedData,
        paths: Sequence[Path],
        *,
        langs: Languages = (None, None),
        cpu: bool = False,
        reverse: bool = False,
        check_chance: bool = True,
    ) -> None:
        self.data = data
        self.ensemble = load_backend(
            data, paths, langs=langs, cpu=cpu, reverse=reverse, check_chance=check_chance
        )
        self.source_lang, self.target_lang = self.ensemble.direction
        self.tokenized = data.manifest.tokenized
        #: What has been done to the output's text, such as lower-casing.
        self.target_form = data.manifest.form(self.target_lang)
        #: Whether a fusion model is among the checkpoints, so that it needs `videos`.
        self.reads_video = bool(self.ensemble.feature_kinds)

    @property
    def device(self) -> "torch.device":
        """Where it translates. The features of a film are computed there too."""
        import torch

        return torch.device("cuda" if self.ensemble.on_gpu and torch.cuda.is_available() else "cpu")

    @classmethod
    def load(
        cls,
        path: AnyPath | Sequence[AnyPath],
        data: AnyPath | PreparedData | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        cpu: bool = False,
        reverse: bool = False,
        check_chance: bool = True,
    ) -> "Translator":
        """Load a checkpoint, a list of them as an ensemble, or an exported folder.

        `data` is the prepared folder that has the dictionaries. An export needs none, and nor does
        a checkpoint that has its dictionaries and subword model beside it. `source_lang` and
        `target_lang` are for one of those that does not name its languages. It runs on the GPU if
        there is one, unless `cpu` is set. With `reverse`, a many-to-many model translates from the
        data's target language. `check_chance` refuses a plain fairseq checkpoint that scores at
        chance on the data, as it does with other dictionaries.
        """
        paths = [Path(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
        if not paths:
            raise InputError("a translator needs at least one checkpoint.")
        langs = source_lang, target_lang
        if not isinstance(data, PreparedData):
            data = open_data(None if data is None else Path(data), paths[0], langs)
        return cls(data, paths, langs=langs, cpu=cpu, reverse=reverse, check_chance=check_chance)

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """Each line's best translation. It takes `videos`, `rerank`, `beam` and all of `nbest`."""
        return [best.text for [best] in self.nbest(lines, 1, **options)]

    def nbest(
        self,
        lines: Iterable[str],
        count: int,
        *,
        videos: Iterable[Video] | None = None,
        rerank: "Matcher | None" = None,
        rerank_videos: Iterable[Video] | None = None,
        rerank_weight: float | None = None,
        check_matcher: bool = True,
        keep_lines: bool = False,
        formed: bool = False,
        search: Search | None = None,
        **settings: Any,
    ) -> list[list[Hypothesis]]:
        """The `count` best translations of each line, best first.

        `videos` has an array or None for each line, for a fusion model or for `rerank`. That
        matcher reorders the whole beam by score + `rerank_weight` * cosine. It sees `rerank_videos`
        if it needs other features than a fusion model, and `check_matcher` refuses videos that it
        finds unrelated to the text. `formed` says that the lines have the data's form already.
        `settings` change the `search`: beam, lenpen, max_len_a, max_len_b, batch_size, max_tokens.

        A line is cut into sentences, unless `keep_lines` or `formed` is set or it is from a split.
        Each is searched and reranked with the line's video. The line's translations are the best
        combinations of theirs, by mean score. Raw text without a letter or digit is copied.
        """
        search = search or (Search(beam=RERANKING_BEAM) if rerank else Search())
        search = _with_settings(search, settings)
        count = as_number(count, "count", int)
        # fairseq narrows a beam that is wider than the dictionary.
        width = min(search.beam, len(self.ensemble.target.symbols) - 1)
        if not 1 <= count <= width:
            raise InputError(f"--nbest is at most {width} with this beam and dictionary.")
        lines = lines if isinstance(lines, SplitLines) else as_sentences(lines, "lines")
        videos = _videos_for(lines, videos, "videos")
        rerank_videos = _videos_for(lines, rerank_videos, "rerank_videos")
        self._check_videos(videos, reranked=rerank is not None and rerank_videos is None)
        if rerank is not None:
            rerank_videos = videos if rerank_videos is None else rerank_videos
            self._check_matcher(rerank, rerank_videos)
        elif rerank_videos is not None or rerank_weight is not None:
            raise InputError(
                "the weight and the videos of reranking need a matcher: --rerank, or rerank= in "
                "Python."
            )

        if formed or isinstance(lines, SplitLines):
            parts = LineParts.whole(lines)
        else:
            refuse_subword_marks(lines, f"the {self.source_lang} text")
            keep_lines = keep_lines or self.ensemble.reads_documents
            parts = LineParts.of_raw_text(lines, self.source_lang, keep_lines=keep_lines)
            parts = dataclasses.replace(parts, texts=self._to_form(parts.texts, self.source_lang))
        line_of_part, sources = self._sources(parts)
        beams = self._search(sources, line_of_part, videos, search, width if rerank else count)
        if rerank and rerank_videos is not None:
            from vmt_fairseq.inference.reranking import reranked

            beams = reranked(
                beams,
                rerank,
                select_videos(rerank_videos, line_of_part),
                lang=self.target_lang,
                tokenized=self.target_form,
                weight=rerank_weight,
                check=check_matcher,
            )
        return parts.join(beams, line_of_part, count)

    def score(
        self,
        lines: Iterable[str],
        targets: Iterable[str],
        *,
        videos: Iterable[Video] | None = None,
        formed: bool = False,
        search: Search | None = None,
    ) -> list[TargetScore]:
        """How probable the model finds each target, as the translation of its line."""
        ensemble = self.ensemble
        lines = self._formed(lines, "lines", self.source_lang, formed)
        targets = self._formed(targets, "targets", self.target_lang, formed)
        _check_count(lines, targets, "targets")
        videos = _videos_for(lines, videos, "videos")
        self._check_videos(videos)
        sources, wanted = self._encoded(lines), ensemble.encode_targets(targets)
        for name, rows, room in (
            ("lines", sources, ensemble.source_room),
            ("targets", wanted, ensemble.target_room),
        ):
            if overlong := [number for number, row in enumerate(rows, 1) if len(row) > room]:
                raise InputError(
                    f"the model scores {room:,} pieces at most. "
                    f"Shorten {name} {name_some(overlong)}."
                )
        means = ensemble.score(sources, wanted, search or Search(), videos)
        return [TargetScore(mean, len(row)) for mean, row in zip(means, wanted, strict=True)]

    def split(self, name: str) -> SplitLines:
        """The source lines of one of the data's splits, to translate or to score."""
        lines = SplitLines(self.data.text(name, self.source_lang))
        lines.tokens = self.ensemble.stored_sources(name)
        return lines

    def ordinary_text(self, translations: Iterable[str]) -> list[str]:
        """Translations for people to read: detokenised, and each sentence with a capital."""
        return self.target_form.undo(as_sentences(translations, "translations"), self.target_lang)

    def _formed(self, lines: Iterable[str], name: str, lang: str, formed: bool) -> Sequence[str]:
        if isinstance(lines, SplitLines):
            return lines
        lines = as_sentences(lines, name)
        if formed:
            return lines
        refuse_subword_marks(lines, f"the {lang} text")
        return self._to_form(lines, lang)

    def _to_form(self, lines: Sequence[str], lang: str) -> list[str]:
        formed = self.data.manifest.to_form(lines, lang)
        self.ensemble.check_text(formed, lang)
        return formed

    def _encoded(self, lines: Sequence[str]) -> list[list[int]]:
        return (
            lines.tokens if isinstance(lines, SplitLines) else self.ensemble.encode_sources(lines)
        )

    def _check_videos(self, videos: LineVideos | None, *, reranked: bool = False) -> None:
        if videos is not None and not (self.reads_video or reranked):
            raise InputError(
                "this model reads no video, so videos= would change nothing. Leave it out, or "
                "let a matcher see the videos: translate(..., rerank=matcher)."
            )
        self.ensemble.check_videos(videos)

    def _check_matcher(self, matcher: "Matcher", videos: LineVideos | None) -> None:
        from vmt_fairseq.matching.matcher import Matcher

        if not isinstance(matcher, Matcher):
            raise InputError(f"rerank= takes what Matcher.load returns, not {matcher!r}.")
        if videos is None:
            raise InputError("reranking needs the video of each line, as videos=.")
        matcher.check_text(self.target_lang, tokenized=self.target_form)
        if isinstance(videos, Videos):
            matcher.check_features(videos.store)

    def _sources(self, parts: LineParts) -> tuple[list[int], list[list[int]]]:
        """What is searched, as the index of its line and its tokens. Overlong parts are cut."""
        if self.ensemble.reads_documents:
            return self._truncated_sources(parts)
        encode, room = self.ensemble.encode_sources, self.ensemble.source_room
        room = min(room, max(_SENTENCE_TOKENS, self.ensemble.longest_training_source))
        # A translation may be longer than its source, and must fit too.
        part_room = min(_PART_TOKENS, room, self.ensemble.target_room // 2)
        [empty] = encode([""])

        def fits(text: str) -> bool:
            return len(encode([text])[0]) <= part_room

        line_of_part, sources, overlong = [], [], set()
        for line, text, whole in zip(
            parts.lines, parts.texts, self._encoded(parts.texts), strict=True
        ):
            rows = [whole]
            if len(whole) > room:
                overlong.add(line + 1)
                rows = encode(short_parts(text, self.source_lang, fits))
            rows = [tokens for tokens in rows if tokens != empty]
            line_of_part += [line] * len(rows)
            sources += rows
        if overlong:
            logger.warning(
                f"lines {name_some(sorted(overlong))} are translated in parts, as they are too "
                "long for the model"
            )
        return line_of_part, sources

    def _truncated_sources(self, parts: LineParts) -> tuple[list[int], list[list[int]]]:
        """As `_sources`, for a model that needs a document at once. It reads what fits."""
        ensemble, room = self.ensemble, self.ensemble.source_room
        [empty] = ensemble.encode_sources([""])
        rows = zip(parts.lines, self._encoded(parts.texts), strict=True)
        by_line = {line: tokens for line, tokens in rows if tokens != empty}
        if overlong := [line + 1 for line, tokens in by_line.items() if len(tokens) > room]:
            logger.warning(f"the model reads only {room:,} pieces of lines {name_some(overlong)}")
        return list(by_line), list(map(ensemble.truncated, by_line.values()))

    def _search(
        self,
        sources: list[list[int]],
        line_of_part: list[int],
        videos: LineVideos | None,
        search: Search,
        count: int,
    ) -> list[list[Hypothesis]]:
        logger.info(
            f"translating {len(set(line_of_part)):,} lines from {self.source_lang} to "
            f"{self.target_lang} on the {'GPU' if self.ensemble.on_gpu else 'CPU'}"
        )
        videos = None if videos is None else select_videos(videos, line_of_part)
        beams = self.ensemble.search(sources, search, count, videos)
        cut = {line + 1 for line, beam in zip(line_of_part, beams, strict=True) if beam.cut_off}
        if cut:
            logger.warning(
                f"{len(cut):,} of the translations reached the length limit "
                f"(--max-len-a, --max-len-b), on lines {name_some(sorted(cut))}"
            )
        return [beam.hypotheses for beam in beams]


def _with_settings(search: Search, settings: dict[str, Any]) -> Search:
    kinds = Search.types()
    if unknown := [name for name in settings if name not in kinds]:
        raise InputError(f"there is no option {unknown[0]}=. A search takes {', '.join(kinds)}.")
    numbers = {name: as_number(value, name, kinds[name]) for name, value in settings.items()}
    return dataclasses.replace(search, **numbers)


def _videos_for(
    lines: Sequence[str], videos: Iterable[Video] | None, name: str
) -> LineVideos | None:
    if videos is None:
        return None
    videos = as_videos(videos, name)
    _check_count(lines, videos, name)
    return videos


def _check_count(lines: Sequence[str], others: Sequence[Any], name: str) -> None:
    if len(others) != len(lines):
        raise InputError(
            f"there are {len(lines):,} lines, but {len(others):,} {name}. Give one a line."
        )
