"""Translating lines of text, with one checkpoint or an ensemble."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmt_fairseq.data.arguments import AnyPath, Video, as_names, as_number, as_sentences, as_videos
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.inference.hypothesis import RERANKING_BEAM, Hypothesis, TargetScore
from vmt_fairseq.inference.line_parts import LineParts, short_parts
from vmt_fairseq.inference.loading import Languages, load_backend, open_data
from vmt_fairseq.inference.matchers import Matchers
from vmt_fairseq.inference.videos import LineVideos, Videos, select_videos

# A CTranslate2 export translates without torch, so torch is imported only where it is needed.
if TYPE_CHECKING:
    import torch

    from vmt_fairseq.matching.matcher import Matcher
    from vmt_fairseq.video.picture_reader import PictureReader

logger = logging.getLogger(__name__)

#: A sentence with more tokens is cut into parts, unless the model was trained on such long ones.
#: A model would translate only its start, even if it has enough positions for the whole.
_SENTENCE_TOKENS = 200
#: The most tokens in a part of an overlong line. Models see few longer sentences in training.
_PART_TOKENS = 100


class PreprocessedLines(tuple[str, ...]):
    """Lines that have the data's form already. Each is read as one sentence, as it stands."""


class SplitLines(PreprocessedLines):
    """A split's source lines, and their stored `tokens`."""

    tokens: list[list[int]]


class CueSentences(tuple[str, ...]):
    """The raw sentences of subtitles, and for warnings the names of the `cues` where they begin."""

    cues: list[str]


class Translator:
    """Translates between a prepared folder's languages, in the checkpoints' direction.

    >>> translator = Translator.load("scst/checkpoint_best.pt", data="data")
    >>> translator.translate(["A dog runs."], beam=10)
    >>> translator.translate(["A dog runs."], videos=["dog.jpg"], rerank="matcher.pt")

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
        check_fit: bool = True,
        backbones: Sequence[str] = (),
    ) -> None:
        self.data, self._check_fit = data, check_fit
        self.ensemble = load_backend(
            data, paths, langs=langs, cpu=cpu, reverse=reverse, check_chance=check_chance
        )
        self.source_lang, self.target_lang = self.ensemble.direction
        self.tokenized = data.manifest.tokenized
        #: What has been done to the output's text, such as lower-casing.
        self.target_form = data.manifest.form(self.target_lang)
        #: Whether a fusion model is among the checkpoints, so that it needs `videos`.
        self.reads_video = bool(self.ensemble.feature_kinds)
        self._backbones = backbones
        self._matchers = Matchers(cpu=cpu, backbones=backbones)

    @property
    def device(self) -> "torch.device":
        """Where it translates. A fusion model's features are computed there too."""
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
        check_fit: bool = True,
        backbone: AnyPath | Sequence[AnyPath] | None = None,
    ) -> "Translator":
        """Load a translator.

        :param path: A checkpoint, a list of them as an ensemble, or an exported folder.
        :param data: The prepared folder that has the dictionaries. An export needs none, and nor
            does a checkpoint that has its dictionaries and subword model beside it.
        :param source_lang: The source language, for such a checkpoint that does not name it.
        :param target_lang: The target language, likewise.
        :param cpu: Whether to run on the CPU even if there is a GPU.
        :param reverse: Whether a many-to-many model translates from the data's target language.
        :param check_chance: Whether to refuse a plain fairseq checkpoint that scores at chance on
            the data, as it does with other dictionaries.
        :param check_fit: Whether to refuse text that does not fit the subwords and dictionary.
        :param backbone: The network, or list of networks, that turns pictures into features. It
            is needed only if the model's features were imported, or came from a local folder or
            file. It also serves a matcher that `rerank` names.
        """
        paths = [Path(each) for each in as_names(path, "path")]
        if not paths:
            raise InputError("a translator needs at least one checkpoint.")
        langs = source_lang, target_lang
        if not isinstance(data, PreparedData):
            data = open_data(None if data is None else Path(data), paths[0], langs)
        return cls(
            data,
            paths,
            langs=langs,
            cpu=cpu,
            reverse=reverse,
            check_chance=check_chance,
            check_fit=check_fit,
            backbones=as_names(backbone, "backbone"),
        )

    def translate(
        self,
        lines: Iterable[str],
        *,
        videos: Iterable[Video] | None = None,
        rerank: "Matcher | AnyPath | None" = None,
        rerank_videos: Iterable[Video] | None = None,
        rerank_weight: float | None = None,
        check_matcher: bool = True,
        keep_lines: bool = False,
        beam: int | None = None,
        lenpen: float = Search.lenpen,
        max_len_a: float = Search.max_len_a,
        max_len_b: int = Search.max_len_b,
        batch_size: int | None = None,
        max_tokens: int | None = None,
    ) -> list[str]:
        """Each line's best translation.

        :param lines: Raw text, or what `split` returns. Each line of raw text is cut into
            sentences, which are translated and reranked one by one, with the line's video. A line
            without a letter or digit is copied.
        :param videos: One for each line, for a fusion model or for `rerank`. Each is the path of a
            photo or a video, a PIL image, an array of features (segments, dim), or None.
        :param rerank: A `Matcher`, or a name or path that `Matcher.load` takes, which is loaded
            once. It reorders the whole beam by score + `rerank_weight` * cosine.
        :param rerank_videos: What the matcher sees in place of `videos`, if those are arrays of
            another kind than it needs.
        :param rerank_weight: The weight of the cosine. The default is the matcher's own.
        :param check_matcher: Whether to refuse videos that the matcher finds unrelated to the text.
        :param keep_lines: Whether each line is one sentence, whatever it holds.
        :param beam: The beam width. The default is 5, or 8 with `rerank`.
        :param lenpen: The length penalty. A higher one favours longer translations.
        :param max_len_a: A translation has at most `max_len_a` * source pieces + `max_len_b`
            pieces.
        :param max_len_b: The constant part of that maximum length.
        :param batch_size: The most sentences in a batch. By default the device decides.
        :param max_tokens: The most source pieces in a batch. By default the device decides.
        """
        beams = self.nbest(
            lines,
            1,
            videos=videos,
            rerank=rerank,
            rerank_videos=rerank_videos,
            rerank_weight=rerank_weight,
            check_matcher=check_matcher,
            keep_lines=keep_lines,
            beam=beam,
            lenpen=lenpen,
            max_len_a=max_len_a,
            max_len_b=max_len_b,
            batch_size=batch_size,
            max_tokens=max_tokens,
        )
        return [best.text for [best] in beams]

    def nbest(
        self,
        lines: Iterable[str],
        count: int,
        *,
        videos: Iterable[Video] | None = None,
        rerank: "Matcher | AnyPath | None" = None,
        rerank_videos: Iterable[Video] | None = None,
        rerank_weight: float | None = None,
        check_matcher: bool = True,
        keep_lines: bool = False,
        beam: int | None = None,
        lenpen: float = Search.lenpen,
        max_len_a: float = Search.max_len_a,
        max_len_b: int = Search.max_len_b,
        batch_size: int | None = None,
        max_tokens: int | None = None,
    ) -> list[list[Hypothesis]]:
        """The best translations of each line with their scores, best first.

        Those of a line of several sentences are the best combinations of theirs, by mean score.

        :param lines: Raw text, or what `split` returns.
        :param count: How many translations of each line to return, up to the beam width.

        The other arguments are those of `translate`, which explains them.
        """
        if beam is None:
            beam = Search.beam if rerank is None else RERANKING_BEAM
        search = _search_with(
            beam=beam,
            lenpen=lenpen,
            max_len_a=max_len_a,
            max_len_b=max_len_b,
            batch_size=batch_size,
            max_tokens=max_tokens,
        )
        count = as_number(count, "count", int)
        # fairseq narrows a beam that is wider than the dictionary.
        width = min(search.beam, len(self.ensemble.target.symbols) - 1)
        if not 1 <= count <= width:
            raise InputError(f"--nbest is at most {width} with this beam and dictionary.")
        cues = lines.cues if isinstance(lines, CueSentences) else None
        lines = lines if isinstance(lines, PreprocessedLines) else as_sentences(lines, "lines")
        videos = _videos_for(lines, videos, "videos")
        rerank_videos = _videos_for(lines, rerank_videos, "rerank_videos")
        self._check_videos(videos, reranked=rerank is not None and rerank_videos is None)
        matcher = None
        if rerank is not None:
            rerank_videos = videos if rerank_videos is None else rerank_videos
            matcher = self._matcher(rerank, rerank_videos)
        elif rerank_videos is not None or rerank_weight is not None:
            raise InputError(
                "the weight and the videos of reranking need a matcher: --rerank, or rerank= in "
                "Python."
            )

        if isinstance(lines, PreprocessedLines):
            parts = LineParts.whole(lines)
        else:
            refuse_subword_marks(lines, f"the {self.source_lang} text")
            keep_lines = keep_lines or self.ensemble.reads_documents
            parts = LineParts.of_raw_text(lines, self.source_lang, keep_lines=keep_lines)
            texts = self._to_form(parts.texts, self.source_lang)
            parts = dataclasses.replace(parts, texts=texts, cues=cues)
        line_of_part, sources = self._sources(parts)
        features = self._fusion_features(videos)
        wanted = width if matcher else count
        beams = self._search(parts, sources, line_of_part, features, search, wanted)
        if matcher and rerank_videos is not None:
            from vmt_fairseq.inference.reranking import reranked

            if features is None or rerank_videos is not videos or not self._shares_kind(matcher):
                name = "videos" if rerank_videos is videos else "rerank_videos"
                features = matcher.pictures.features(rerank_videos, matcher.device, name=name)
            beams = reranked(
                beams,
                matcher,
                select_videos(features, line_of_part),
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
        batch_size: int | None = None,
        max_tokens: int | None = None,
    ) -> list[TargetScore]:
        """How probable the model finds each target, as the translation of its line.

        :param lines: Raw text, or what `split` returns. Each line is read whole.
        :param targets: A translation of each line, as raw text.
        :param videos: One for each line, for a fusion model. Each is the path of a photo or a
            video, a PIL image, an array of features (segments, dim), or None.
        :param batch_size: The most sentences in a batch. By default the device decides.
        :param max_tokens: The most source pieces in a batch. By default the device decides.
        """
        ensemble, search = self.ensemble, _search_with(batch_size=batch_size, max_tokens=max_tokens)
        lines = self._preprocessed(lines, "lines", self.source_lang)
        targets = self._preprocessed(targets, "targets", self.target_lang)
        _check_count(lines, targets, "targets")
        videos = _videos_for(lines, videos, "videos")
        self._check_videos(videos)
        sources, wanted = self._encoded(lines), ensemble.encode_targets(targets)
        for name, rows, limit in (
            ("lines", sources, ensemble.max_source_length),
            ("targets", wanted, ensemble.max_target_length),
        ):
            if overlong := [number for number, row in enumerate(rows, 1) if len(row) > limit]:
                raise InputError(
                    f"the model scores {limit:,} pieces at most. "
                    f"Shorten {name} {name_some(overlong)}."
                )
        means = ensemble.score(sources, wanted, search, self._fusion_features(videos))
        return [TargetScore(mean, len(row)) for mean, row in zip(means, wanted, strict=True)]

    def split(self, name: str) -> SplitLines:
        """The source lines of one of the data's splits, to translate or to score.

        :param name: The split, such as "valid".
        """
        lines = SplitLines(self.data.text(name, self.source_lang))
        lines.tokens = self.ensemble.stored_sources(name)
        return lines

    def ordinary_text(self, translations: Iterable[str]) -> list[str]:
        """Translations for people to read: detokenised, and each sentence with a capital.

        :param translations: What `translate` returned.
        """
        return self.target_form.undo(as_sentences(translations, "translations"), self.target_lang)

    def _preprocessed(self, lines: Iterable[str], name: str, lang: str) -> Sequence[str]:
        if isinstance(lines, PreprocessedLines):
            return lines
        lines = as_sentences(lines, name)
        refuse_subword_marks(lines, f"the {lang} text")
        return self._to_form(lines, lang)

    def _to_form(self, lines: Sequence[str], lang: str) -> list[str]:
        preprocessed = self.data.manifest.to_form(lines, lang)
        if self._check_fit:
            self.ensemble.check_text(preprocessed, lang)
        return preprocessed

    def _encoded(self, lines: Sequence[str]) -> list[list[int]]:
        return (
            lines.tokens if isinstance(lines, SplitLines) else self.ensemble.encode_sources(lines)
        )

    def _check_videos(self, videos: Sequence[Video] | None, *, reranked: bool = False) -> None:
        if videos is not None and not (self.reads_video or reranked):
            raise InputError(
                "this model reads no video, so the videos would change nothing. Leave them out, "
                "or let a matcher see them: --rerank, or translate(..., rerank=) in Python."
            )
        self.ensemble.check_videos(videos)

    def _matcher(self, rerank: "Matcher | AnyPath", videos: Sequence[Video] | None) -> "Matcher":
        """The matcher, once it is known to suit the translations and the videos."""
        if videos is None:
            raise InputError("reranking needs the video of each line, as videos=.")
        matcher = self._matchers.get(rerank)
        matcher.check_text(self.target_lang, tokenized=self.target_form)
        if isinstance(videos, Videos):
            matcher.check_features(videos.store)
        return matcher

    @cached_property
    def _pictures(self) -> "PictureReader":
        from vmt_fairseq.video.picture_reader import PictureReader

        return PictureReader(self.ensemble.feature_kind(), self._backbones)

    def _fusion_features(self, videos: Sequence[Video] | None) -> LineVideos | None:
        """The videos as the fusion models take them, or None if there is no such model."""
        if videos is None or not self.reads_video:
            return None
        if isinstance(videos, Videos):
            return videos
        return self._pictures.features(videos, self.device)

    def _shares_kind(self, matcher: "Matcher") -> bool:
        """Whether the matcher takes the fusion models' features. An equal width is no proof."""
        kinds = self.ensemble.feature_kinds.values()
        return all(kind.extraction and kind == matcher.feature_kind for kind in kinds)

    def _sources(self, parts: LineParts) -> tuple[list[int], list[list[int]]]:
        """The line of each source to translate, and its tokens. Overlong parts are cut."""
        if self.ensemble.reads_documents:
            return self._truncated_sources(parts)
        encode, limit = self.ensemble.encode_sources, self.ensemble.max_source_length
        limit = min(limit, max(_SENTENCE_TOKENS, self.ensemble.longest_training_source))
        # A translation may be longer than its source, and must fit too.
        part_limit = min(_PART_TOKENS, limit, self.ensemble.max_target_length // 2)
        [empty] = encode([""])

        def fits(text: str) -> bool:
            return len(encode([text])[0]) <= part_limit

        line_of_part, sources, overlong = [], [], set()
        for line, text, whole in zip(
            parts.lines, parts.texts, self._encoded(parts.texts), strict=True
        ):
            rows = [whole]
            if len(whole) > limit:
                overlong.add(line)
                rows = encode(short_parts(text, self.source_lang, fits))
            rows = [tokens for tokens in rows if tokens != empty]
            line_of_part += [line] * len(rows)
            sources += rows
        if overlong:
            logger.warning(
                f"{parts.name(overlong)} are translated in parts, as they are too long for the "
                "model"
            )
        return line_of_part, sources

    def _truncated_sources(self, parts: LineParts) -> tuple[list[int], list[list[int]]]:
        """As `_sources`, for a model that needs a document at once. It reads what fits."""
        ensemble, limit = self.ensemble, self.ensemble.max_source_length
        [empty] = ensemble.encode_sources([""])
        rows = zip(parts.lines, self._encoded(parts.texts), strict=True)
        by_line = {line: tokens for line, tokens in rows if tokens != empty}
        if overlong := [line for line, tokens in by_line.items() if len(tokens) > limit]:
            logger.warning(f"the model reads only {limit:,} pieces of {parts.name(overlong)}")
        return list(by_line), list(map(ensemble.truncated, by_line.values()))

    def _search(
        self,
        parts: LineParts,
        sources: list[list[int]],
        line_of_part: list[int],
        videos: LineVideos | None,
        search: Search,
        count: int,
    ) -> list[list[Hypothesis]]:
        unit = "lines" if parts.cues is None else "sentences"
        logger.info(
            f"translating {len(set(line_of_part)):,} {unit} from {self.source_lang} to "
            f"{self.target_lang} on the {'GPU' if self.ensemble.on_gpu else 'CPU'}"
        )
        videos = None if videos is None else select_videos(videos, line_of_part)
        beams = self.ensemble.search(sources, search, count, videos)
        cut = {line for line, beam in zip(line_of_part, beams, strict=True) if beam.cut_off}
        if cut:
            logger.warning(
                f"{len(cut):,} of the translations reached the length limit "
                f"(--max-len-a, --max-len-b), on {parts.name(cut)}"
            )
        return [beam.hypotheses for beam in beams]


def _search_with(**settings: Any) -> Search:
    """A setting that is None keeps its default."""
    kinds = Search.types()
    given = {name: value for name, value in settings.items() if value is not None}
    return Search(**{name: as_number(value, name, kinds[name]) for name, value in given.items()})


def _videos_for(
    lines: Sequence[str], videos: Iterable[Video] | None, name: str
) -> Sequence[Video] | None:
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
