"""Describing photos and videos, with one checkpoint or an ensemble."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.data.arguments import AnyPath, Video, as_names, as_videos
from vmt_fairseq.data.caption_data import VIDEO, CaptionData
from vmt_fairseq.decoding.search import CAPTION_SEARCH
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.line_parts import LineParts
from vmt_fairseq.inference.startup import import_fairseq
from vmt_fairseq.inference.translator import PreprocessedLines, Translator
from vmt_fairseq.inference.videos import Videos

if TYPE_CHECKING:
    from vmt_fairseq.matching.matcher import Matcher


class _BlankSourceTranslator(Translator):
    def _sources(self, parts: LineParts) -> tuple[list[int], list[list[int]]]:
        """A line only says whether there is a video. The model reads a blank for each that does."""
        lines = [line for line, text in zip(parts.lines, parts.texts, strict=True) if text]
        return lines, self.ensemble.encode_sources([""] * len(lines))


class Captioner:
    """Writes a caption for each photo or video.

    >>> captioner = Captioner.load("captioner/checkpoint_best.pt", data="data")
    >>> captioner.caption(["photo.jpg", "clip.mp4"])

    Captions have the data's form: lower-cased and tokenised if it was prepared with --tokenized.
    """

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        #: The language of the captions.
        self.lang = translator.target_lang

    @classmethod
    def load(
        cls,
        path: AnyPath | Sequence[AnyPath],
        data: AnyPath,
        *,
        cpu: bool = False,
        backbone: AnyPath | Sequence[AnyPath] | None = None,
    ) -> "Captioner":
        """Load a captioner.

        :param path: A checkpoint, or a list of them as an ensemble.
        :param data: The prepared folder that it was trained on, which has the dictionary.
        :param cpu: Whether to run on the CPU even if there is a GPU.
        :param backbone: The network, or list of networks, that turns pictures into features. It
            is needed only if the model's features were imported, or came from a local folder or
            file. It also serves a matcher that `rerank` names.
        """
        captions = caption_data(Path(data), [Path(each) for each in as_names(path, "path")])
        return cls(_BlankSourceTranslator.load(path, captions, cpu=cpu, backbone=backbone))

    def caption(
        self,
        videos: Iterable[Video],
        *,
        rerank: "Matcher | AnyPath | None" = None,
        rerank_weight: float | None = None,
        check_matcher: bool = True,
        beam: int | None = None,
        lenpen: float = CAPTION_SEARCH.lenpen,
        max_len_b: int = CAPTION_SEARCH.max_len_b,
        batch_size: int | None = None,
    ) -> list[str]:
        """Each video's best caption.

        :param videos: Each is the path of a photo or a video, a PIL image, or an array of features
            (segments, dim). None gets an empty caption.
        :param rerank: A `Matcher`, or a name or path that `Matcher.load` takes, which is loaded
            once. It reorders the whole beam by score + `rerank_weight` * cosine.
        :param rerank_weight: The weight of the cosine. The default is the matcher's own.
        :param check_matcher: Whether to refuse videos that the matcher finds unrelated to the text.
        :param beam: The beam width. The default is 5, or 8 with `rerank`.
        :param lenpen: The length penalty. A higher one favours longer captions.
        :param max_len_b: The most pieces in a caption.
        :param batch_size: The most videos in a batch. By default the device decides.
        """
        videos = as_videos(videos, "videos")
        given = videos.ids if isinstance(videos, Videos) else videos
        return self._translator.translate(
            PreprocessedLines("" if video is None else VIDEO for video in given),
            videos=videos,
            rerank=rerank,
            rerank_weight=rerank_weight,
            check_matcher=check_matcher,
            beam=beam,
            lenpen=lenpen,
            max_len_a=CAPTION_SEARCH.max_len_a,
            max_len_b=max_len_b,
            batch_size=batch_size,
        )

    def ordinary_text(self, captions: Iterable[str]) -> list[str]:
        """Captions for people to read: detokenised, and each sentence with a capital.

        :param captions: What `caption` returned.
        """
        return self._translator.ordinary_text(captions)


def caption_data(folder: Path, checkpoints: Sequence[Path]) -> CaptionData:
    """The folder's captions in the language that the checkpoints write."""
    import_fairseq()
    from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint

    lang = None
    for path in checkpoints:
        source, lang = TranslatorCheckpoint(path, lazily=True).langs
        if source != VIDEO:
            raise InputError(f"{path} is a translator, not a captioner. Use `vmt translate`.")
    return CaptionData(folder, lang)
