"""All that `vmt translate` does: from a file, a split or subtitles to the files that are asked for.

Importing this loads neither torch nor fairseq, so that a mistake in the options shows at once.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.data.arguments import Stretch, Video
from vmt_fairseq.data.corpora.text_files import read_ids_for
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, read_lines, write_lines
from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.loading import needs_torch, open_data
from vmt_fairseq.inference.startup import import_fairseq, prepare_torch
from vmt_fairseq.inference.submission import submission_json, submission_keys
from vmt_fairseq.inference.translator import CueSentences, Translator
from vmt_fairseq.inference.videos import Videos
from vmt_fairseq.subtitles import SUBTITLE_SUFFIXES
from vmt_fairseq.subtitles.mending import is_timing

# The code for subtitles is imported only for subtitles, so that plain text starts sooner.
if TYPE_CHECKING:
    from vmt_fairseq.subtitles.cues import Subtitles

_OTHER_SUBTITLES = (".ass", ".ssa", ".sbv", ".sub", ".ttml", ".dfxp")


@dataclass(frozen=True)
class TranslationJob:
    """The options of `vmt translate`. Each field has the name of its option."""

    data: Path
    path: list[Path]
    search: Search
    source_lang: str | None = None
    target_lang: str | None = None
    input: Path | None = None
    encoding: str = "UTF-8"
    keep_lines: bool = False
    split: str | None = None
    output: Path | None = None
    submission: Path | None = None
    overwrite: bool = False
    nbest: int | None = None
    video_features: Path | None = None
    missing_videos: str = "error"
    ids: Path | None = None
    video: Path | None = None
    backbone: list[str] = field(default_factory=list)
    rerank: str | None = None
    rerank_weight: float | None = None
    skip_matcher_check: bool = False
    skip_chance_check: bool = False
    skip_fit_check: bool = False
    cpu: bool = False

    def __post_init__(self) -> None:
        if self.nbest is not None and not 1 <= self.nbest <= self.search.beam:
            raise InputError(f"--nbest must be between 1 and --beam, which is {self.search.beam}.")
        if self.submission and self.split is None:
            raise InputError("--submission needs the video ids of a split. Use --split test.")
        if self.submission and self.output and self.submission.resolve() == self.output.resolve():
            raise InputError("--output and --submission name the same file.")
        self._check_video_options()
        self._check_subtitle_options()

    @property
    def has_subtitles(self) -> bool:
        return _suffix(self.input) in SUBTITLE_SUFFIXES

    def _check_video_options(self) -> None:
        if self.video and (self.video_features or not self.has_subtitles):
            raise InputError("--video takes subtitles as --input, and replaces --video-features.")
        if self.backbone and not self.video:
            raise InputError("--backbone says how to read a --video.")
        if self.rerank and not (self.video_features or self.video):
            raise InputError("--rerank needs --video-features F.h5, or --video with subtitles.")
        if self.ids and not self.video_features:
            raise InputError("--ids needs --video-features F.h5.")
        if self.video_features and (self.input is None) != (self.ids is None):
            raise InputError("--input needs --ids FILE to name its videos; a --split has its own.")

    def _check_subtitle_options(self) -> None:
        for path in (self.input, self.output):
            if _suffix(path) in _OTHER_SUBTITLES:
                raise InputError(f"{path}: subtitles must be SRT or WebVTT, named .srt or .vtt.")
        if _suffix(self.output) in SUBTITLE_SUFFIXES and not self.has_subtitles:
            raise InputError(f"{self.output} needs times, so --input must be .srt or .vtt too.")
        if self.has_subtitles and self.nbest:
            raise InputError("subtitles hold one translation for each cue. Leave out --nbest.")


@dataclass(frozen=True)
class Outcome:
    source_lang: str
    target_lang: str
    #: The best for each line, or each cue's text without its tags.
    translations: list[str]
    #: Each line's --nbest hypotheses, or else its best. Subtitles have none.
    beams: list[list[Hypothesis]]
    #: The lines of the output.
    rows: list[str]


def run_job(job: TranslationJob) -> Outcome:
    """Translate, and write the files that `job` names. They appear whole or not at all."""
    data = open_data(job.data, job.path[0], (job.source_lang, job.target_lang))
    keys = submission_keys(data, job.split) if job.submission and job.split else []
    subtitles = _read_subtitles(job)
    lines = (
        [cue.text for cue in subtitles.cues] if subtitles else _read_text(job.input, job.encoding)
    )
    if job.video and not job.video.is_file():
        raise InputError(f"there is no video {job.video}.")
    videos = _stored_videos(job, data, lines)
    inputs = [job.input, job.ids, job.video_features, job.video, job.rerank, *job.path, *data.files]
    with ExitStack() as outputs:
        output, submission = (
            path and outputs.enter_context(new_output(path, overwrite=job.overwrite, inputs=inputs))
            for path in (job.output, job.submission)
        )
        if needs_torch(job.path) or job.rerank:
            prepare_torch()
        translator = Translator.load(
            job.path,
            data,
            source_lang=job.source_lang,
            target_lang=job.target_lang,
            cpu=job.cpu,
            backbone=job.backbone,
            check_chance=not job.skip_chance_check,
            check_fit=not job.skip_fit_check,
        )
        if submission and translator.source_lang != data.manifest.source_lang:
            raise InputError(
                f"{job.path[0]} translates into {translator.target_lang}, but a submission is in "
                f"{data.manifest.target_lang}."
            )
        if subtitles:
            translated = _translate_subtitles(job, translator, subtitles, videos)
            beams, best = [], [cue.text for cue in translated.cues]
            named = job.output if _suffix(job.output) in SUBTITLE_SUFFIXES else job.input
            rows = translated.rows(_suffix(named))
        else:
            beams = _translate(job, translator, lines, videos)
            rows = best = [beam[0].text for beam in beams]
        if job.nbest:
            numbered = enumerate(beams, 1)
            rows = [f"{n}\t{one.score:.4f}\t{one.text}" for n, beam in numbered for one in beam]
        if submission:
            write_lines(submission, [submission_json(keys, best)])
        if output:
            write_lines(output, rows)
    return Outcome(translator.source_lang, translator.target_lang, best, beams, rows)


def _suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""


def _read_subtitles(job: TranslationJob) -> "Subtitles | None":
    if not (job.input and job.has_subtitles):
        return None
    from vmt_fairseq.subtitles.cues import Subtitles

    return Subtitles.read(job.input, job.encoding)


def _read_text(path: Path | None, encoding: str) -> list[str]:
    """The lines of --input. A split is read later, once the model's direction is known."""
    lines = read_lines(path, encoding) if path else []
    refuse_subword_marks(lines, path)
    if timed := [number for number, line in enumerate(lines, 1) if is_timing(line)]:
        raise InputError(
            f"{path}, line {timed[0]} holds the times of a subtitle. "
            "Give subtitles as a file named .srt or .vtt."
        )
    return lines


def _stored_videos(job: TranslationJob, data: PreparedData, lines: list[str]) -> Videos | None:
    if job.video_features is None:
        return None
    store, name = FeatureStore(job.video_features), str(job.ids or job.split)
    if job.ids:
        ids = read_ids_for(job.ids, len(lines), str(job.input), job.encoding)
    else:
        ids = data.ids(name)
    import_fairseq()
    return Videos.find(store, ids, name=name, policy=job.missing_videos)


def _translate(
    job: TranslationJob,
    translator: Translator,
    lines: Sequence[str],
    videos: Sequence[Video] | None,
) -> list[list[Hypothesis]]:
    return translator.nbest(
        lines if job.split is None else translator.split(job.split),
        job.nbest or 1,
        videos=videos,
        rerank=job.rerank or None,
        rerank_weight=job.rerank_weight,
        # Features made here are of the right kind, and speech seldom describes the picture.
        check_matcher=not (job.skip_matcher_check or job.video),
        # Subtitles have been cut into sentences already.
        keep_lines=job.keep_lines or job.has_subtitles,
        **asdict(job.search),
    )


def _translate_subtitles(
    job: TranslationJob, translator: Translator, subtitles: "Subtitles", cue_videos: Videos | None
) -> "Subtitles":
    from vmt_fairseq.subtitles.cues import cue_names
    from vmt_fairseq.subtitles.layout import warn_of_unreadable
    from vmt_fairseq.subtitles.projection import translated_cues
    from vmt_fairseq.subtitles.transcript import Transcript

    transcript = Transcript(subtitles.cues, translator.source_lang, keep_cues=job.keep_lines)
    sentences = transcript.sentences
    first_cues = [sentence.pieces[0].speech.cue for sentence in sentences]
    lines, names = CueSentences(sentence.text for sentence in sentences), cue_names(subtitles.cues)
    lines.cues = [names[cue] for cue in first_cues]
    videos: Sequence[Video] | None = None
    if job.video:
        videos = [Stretch(job.video, one.start_ms / 1000, one.end_ms / 1000) for one in sentences]
    elif cue_videos is not None:
        videos = cue_videos.select(first_cues)
    beams = _translate(job, translator, lines, videos)
    cues = translated_cues(transcript, translator.ordinary_text(beam[0].text for beam in beams))
    warn_of_unreadable(cues)
    return subtitles.with_cues(cues)
