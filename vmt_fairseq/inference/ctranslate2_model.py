"""A model that `vmt export --format ctranslate2` wrote. It runs without torch or fairseq."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from tqdm import tqdm

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text
from vmt_fairseq.inference.backend import Backend, Beam, Rows
from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.videos import LineVideos
from vmt_fairseq.models.language_tags import TAGS_KEY, LanguageTags

Result = TypeVar("Result")

FORMAT_VERSION = 1
#: What CTranslate2's own files do not say about the model.
SETTINGS = "vmt.json"
WEIGHTS = "model.bin"
#: Sentences in a batch on a CPU, by quantization. Smaller and larger batches were both slower.
_CPU_BATCH_SIZES = {None: 64, "int8": 32}
_GPU_BATCH_SIZE = 128
_MAX_TOKENS = 4096
#: A beam that is wider than this gets fewer sentences in a batch, so that memory stays the same.
_USUAL_BEAM = 8


def import_ctranslate2() -> Any:
    try:
        import ctranslate2
    except ImportError as error:
        raise InputError(
            'CTranslate2 needs the extra "ctranslate2": pip install ".[ctranslate2]" in the clone.'
        ) from error
    return ctranslate2


def ctranslate2_folder(path: Path) -> Path | None:
    """The export that `path` names, as its folder or as its weights. None for a checkpoint."""
    folder = path.parent if path.name == WEIGHTS else path
    return folder if (folder / SETTINGS).is_file() else None


def adds_end_mark(tags: LanguageTags) -> bool:
    """Whether CTranslate2 can append the source's end token. It has one token for both sides."""
    return tags.after_source[-1] == tags.after_target[-1]


class CTranslate2Model(Backend):
    """The export in `folder`, for the text of `data`, which may be that folder itself."""

    def __init__(self, data: PreparedData, folder: Path, *, cpu: bool = False) -> None:
        self._folder, self._library = folder, import_ctranslate2()
        self.on_gpu = not cpu and self._library.get_cuda_device_count() > 0
        tags, max_positions, cpu_batch_size = _read_settings(folder / SETTINGS)
        self._batch_size = _GPU_BATCH_SIZE if self.on_gpu else cpu_batch_size
        export = PreparedData(folder)
        if set(export.langs) != set(data.langs):
            raise InputError(
                f"{folder} translates {' to '.join(export.langs)}, but the data holds "
                f"{' and '.join(data.langs)}."
            )
        vocabularies = {lang: data.vocabulary(lang) for lang in export.langs}
        super().__init__(data, vocabularies, tags, max_positions)
        if not data.folder.samefile(folder):
            self._check_dictionaries(export)
        self._workers = 0
        self._translator: Any = None

    def search(
        self, sources: Rows, search: Search, count: int, videos: LineVideos | None
    ) -> list[Beam]:
        def limit(source: Sequence[int]) -> int:
            wanted = int(search.max_len_a * len(source) + search.max_len_b)
            return max(min(wanted, self.max_positions[1] - 1), len(self.tags.forced) + 1)

        def translate(rows: Rows) -> list[Any]:
            return self._translator.translate_batch(
                self._source_pieces(rows),
                [list(self.tags.forced)] * len(rows) if self.tags.forced else None,
                beam_size=min(search.beam, len(self.target.symbols) - 1),
                num_hypotheses=count,
                length_penalty=search.lenpen,
                max_input_length=0,
                max_decoding_length=max(map(limit, rows)),
                return_scores=True,
                return_end_token=True,
            )

        def run(batch: list[int]) -> list[Beam]:
            rows = [sources[index] for index in batch]
            beams = []
            for row, result in zip(rows, translate(rows), strict=True):
                # A batch has the length limit of its longest source. A hypothesis that is over its
                # own source's limit would depend on the batch, so that source is searched alone.
                if max(map(len, result.hypotheses)) > limit(row):
                    [result] = translate([row])
                beams.append(self._beam(result))
            return beams

        return self._in_batches(run, sources, search, "translating")

    def score(
        self, sources: Rows, targets: Rows, search: Search, videos: LineVideos | None
    ) -> list[float]:
        forced, symbols = self.tags.forced, self.target.symbols

        def run(batch: list[int]) -> list[float]:
            results = self._translator.score_batch(
                self._source_pieces([sources[index] for index in batch]),
                # CTranslate2 adds the end mark itself.
                [[*forced, *map(symbols.__getitem__, targets[index][:-1])] for index in batch],
                max_input_length=0,
            )
            return [fmean(result.log_probs[len(forced) :]) for result in results]

        return self._in_batches(run, sources, search, "scoring")

    def _source_pieces(self, rows: Rows) -> list[list[str]]:
        end = -1 if adds_end_mark(self.tags) else None
        return [[self.source.symbols[token] for token in row[:end]] for row in rows]

    def _beam(self, result: Any) -> Beam:
        hypotheses = [
            Hypothesis(self.decode(map(self.target.index, pieces)), score)
            for pieces, score in zip(result.hypotheses, result.scores, strict=True)
        ]
        return Beam(hypotheses, result.hypotheses[0][-1] != self.tags.after_target[-1])

    def _in_batches(
        self, run: Callable[[list[int]], list[Result]], sources: Rows, search: Search, doing: str
    ) -> list[Result]:
        """The result for each source, from calling `run` with the indices of each batch."""
        batches = self._batches(sources, search)
        self._start(workers=1 if self.on_gpu else max(1, min(_cores(), len(batches))))
        by_index: dict[int, Result] = {}
        progress = tqdm(total=len(sources), desc=doing, unit=" lines", leave=False, disable=None)
        # With a spare thread, a worker gets its next batch while the last one becomes text.
        threads = ThreadPoolExecutor(self._workers + 1)
        try:
            for batch, results in zip(batches, threads.map(run, batches), strict=True):
                by_index.update(zip(batch, results, strict=True))
                progress.update(len(batch))
        finally:
            threads.shutdown(cancel_futures=True)
            progress.close()
        return [by_index[index] for index in range(len(sources))]

    def _batches(self, sources: Rows, search: Search) -> list[list[int]]:
        """The longest sources come first, to run out of memory early if at all."""
        most = search.batch_size or self._batch_size * _USUAL_BEAM // max(search.beam, _USUAL_BEAM)
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        batches, start = [], 0
        while start < len(order):
            fitting = (search.max_tokens or _MAX_TOKENS) // len(sources[order[start]])
            batches.append(order[start : start + max(1, min(most, fitting))])
            start += len(batches[-1])
        return batches

    def _start(self, workers: int) -> None:
        """Load the weights, unless they are loaded for at least so many workers.

        Many batches are fastest with a worker on each core, and a single batch with all cores in
        one worker. CTranslate2 fixes the number of workers when it loads the model.
        """
        if workers <= self._workers:
            return
        self._workers, self._translator = 0, None
        try:
            self._translator = self._library.Translator(
                str(self._folder),
                device="cuda" if self.on_gpu else "cpu",
                inter_threads=workers,
                intra_threads=_cores() // workers,
            )
        except (RuntimeError, ValueError) as error:
            advice = "Try --cpu, or export it again." if self.on_gpu else "Export it again."
            raise InputError(
                f"CTranslate2 cannot load {self._folder}: {error}. {advice}"
            ) from error
        self._workers = workers

    def _check_dictionaries(self, export: PreparedData) -> None:
        for lang, vocabulary in zip(self.direction, (self.source, self.target), strict=True):
            if vocabulary.symbols != export.vocabulary(lang).symbols:
                raise InputError(
                    f"{self._folder} was trained with another {lang} dictionary than that of "
                    f"{self._data.folder}. Give the export itself as the data, or prepare new "
                    f"data with `vmt prepare --like {self._folder}`."
                )


def _read_settings(path: Path) -> tuple[LanguageTags, tuple[int, int], int]:
    """The language tags, the maximum positions of both sides, and the batch size for a CPU."""
    try:
        settings = json.loads(read_text(path))
        if (version := settings["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}. Upgrade vmt-fairseq.")
        source, target = map(int, settings["max_positions"])
        batch_size = _CPU_BATCH_SIZES[settings.get("quantization")]
        return LanguageTags.from_state(settings[TAGS_KEY]), (source, target), batch_size
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Export the model again.") from error


def _cores() -> int:
    """As many as torch would use, where a scheduler or OMP_NUM_THREADS limits them."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
