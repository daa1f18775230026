"""What a table's columns mean, and which of its rows count."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vmt_fairseq.data.corpora.table_files import NOT_TEXT, Row
from vmt_fairseq.data.corpora.text_files import clean_sentence
from vmt_fairseq.data.ids import clean_id, clip_id, parse_clip_id, video_key
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.data.text.languages import is_same_language
from vmt_fairseq.errors import InputError, name_some

logger = logging.getLogger(__name__)

TEXT = "(caption|cap|text|sentence|description|translation|ref(erence)?|描述|字幕|文本|句子|标题)s?"
LANGUAGE = "(lang(uage)?|locale|sprache|langue|语言)( ?(code|id|name))?"
SPLIT = "(data ?)?split|subset|partition"
TYPICAL_ID = re.compile(r"(?=.*(\d|\.\w{3}))[\w./#@-]+", re.ASCII)
_VIDEO = "video|vid|image|img|photo|picture|clip|file|youtube|bild|视频|图片|图像|文件"
#: Best first: beside `video_id`, a column `id` holds row numbers.
_IDS = (f"({_VIDEO}) ?(id|编号)", f"({_VIDEO}) ?(name|file|path|名|名称)?", "id|编号|json key")
_SPLITS = {"train": "train(ing)?", "valid": "val|valid(ation)?|dev", "test": "test(ing)?"}
_UNITS = r"([-–()\[\] ]|(text|str|string|int|integer|float|number|id|s|sec|seconds)\b)+"
_TOTALS = "(grand |sub ?)?totals?|sum|summe|gesamt|合计|总计"


@dataclass(frozen=True)
class TableOptions:
    """The user's answers to what tables leave open, under the names of their options."""

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    splits: Mapping[str, str] = field(default_factory=dict)
    quotes: str = ""
    encoding: str | None = None
    #: The headings of all tables read so far. One that is given need not stand in each table.
    seen: set[str] = field(default_factory=set)

    def refuse_unseen_headings(self) -> None:
        if unseen := sorted(set().union(*self.columns.values()) - self.seen - {""}):
            raise InputError(f"--columns: no table has the heading `{unseen[0]}`. Correct it.")


def words(text: str) -> str:
    """`video id` for `Video_ID`. Numbers are left out, so `de2` is `de`."""
    return " ".join(re.findall(r"[^\W\d_]+", text.lower()))


def _mentions(heading: str, lang: str) -> bool:
    return any(is_same_language(word, lang) for word in words(heading).split())


class Table:
    def __init__(self, path: Path, header_and_rows: list[Row], options: TableOptions) -> None:
        self.path, self.options, self.rows = path, options, header_and_rows[1:]
        self.headings = [" ".join(heading.split()) for heading in header_and_rows[0][1]]
        while self.headings and not self.headings[-1]:
            self.headings.pop()
        taken = set().union(*options.columns.values())
        #: The words of each heading that `--columns` does not speak for.
        self._free = {i: words(each) for i, each in enumerate(self.headings) if each not in taken}
        width = len(self.headings)
        for place, cells in self.rows:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, {place}: expected {width} columns, but found {len(cells)}. Give "
                    "each column a heading, and put quotes round a cell that holds the separator."
                )
        if self.rows:
            options.seen.update(self.headings)
            logger.info(f"{path}: {len(self.rows):,} rows (header: {header_and_rows[0][0]})")

    def unclear(self, role: str, columns: Sequence[int] = (), why: str = "") -> InputError:
        headings = [f"`{self.headings[each]}`" for each in columns or range(len(self.headings))]
        return InputError(
            f"{self.path}: {why}it is unclear which column is `{role}`, if any of "
            f"{name_some(headings, 12)}. Name it with --columns {role}=HEADING."
        )

    def given(self, role: str) -> list[int]:
        wanted = [*filter(None, self.options.columns.get(role, ()))]
        return [i for heading in wanted for i, each in enumerate(self.headings) if each == heading]

    def named(self, pattern: str) -> list[int]:
        return [column for column, name in self._free.items() if re.fullmatch(pattern, name)]

    def column(self, role: str, candidates: list[int]) -> int | None:
        """The column that `--columns` gives for a role, or else the only candidate."""
        if self.options.columns.get(role) == [""]:
            return None
        if len(found := self.given(role) or candidates) > 1:
            raise self.unclear(role, found)
        return found[0] if found else None

    def in_language(self, lang: str) -> list[int]:
        """The columns given for `de`, or else headed `de`, or else `German` or `caption_de`."""
        if re.search(r"\d", lang):  # Sides named `l1` and `l2` differ in their numbers only.
            return self.given(lang) or [i for i in self._free if self.headings[i] == lang]
        names = {i: re.sub(rf"\b{TEXT}\b", "", name).strip() for i, name in self._free.items()}
        codes = (i for i, name in names.items() if re.fullmatch(r"\w+( (?!id)[a-z]{2})?", name))
        loose = [column for column in codes if is_same_language(names[column], lang)]
        return self.given(lang) or self.named(re.escape(words(lang))) or loose

    def others(self, besides: Sequence[int]) -> list[int]:
        """The headed columns that are neither given a role nor among `besides`."""
        return [column for column, name in self._free.items() if name and column not in besides]

    def id_columns(self, besides: Sequence[int] = ()) -> list[int]:
        """The columns that best claim to hold the video's id. `video1` is an id, not a heading."""
        plain = {i for i, each in enumerate(self.headings) if not re.search(r"\d", each)}
        claims = (sorted(plain.intersection(self.named(each)) - {*besides}) for each in _IDS)
        return self.given("video") or next(filter(None, claims), [])

    def check_text(self, lang: str, columns: list[int], besides: Sequence[int] = ()) -> None:
        """Ask if the text may stand in other columns than those found by their headings."""
        if self.given(lang):
            return
        rivals = (i for i, name in self._free.items() if _mentions(name, lang))
        others = {*rivals, *self.named(TEXT)} - {*besides}
        candidates = self.in_language(lang) or sorted({*columns, *others})
        if len({self._free[column] for column in candidates}) > 1:
            raise self.unclear(lang, candidates)
        # `No` heads row numbers more often than Norwegian, and `id` ids than Indonesian.
        cells = [cell for _, row in self.rows for each in columns if (cell := row[each].strip())]
        if cells and all(map(TYPICAL_ID.fullmatch, cells)):
            raise self.unclear(lang, why=f"`{self.headings[columns[0]]}` holds ids or numbers, so ")

    def keep(self, reasons: list[str], level: int = logging.INFO) -> None:
        """Leave out each row for which a reason is given, and log how many and why."""
        counts = name_some([f"{n:,} {why}" for why, n in Counter(filter(None, reasons)).items()])
        self.rows = [row for row, why in zip(self.rows, reasons, strict=True) if not why]
        if counts and not self.rows:
            raise InputError(f"{self.path}: no row is left ({counts}). See --columns and --splits.")
        if counts:
            logger.log(level, f"{self.path}: of {len(reasons):,} rows, left out {counts}")

    def keep_data(self, texts: Sequence[int], ids: int | None) -> None:
        """Leave out a row of units below the header, totals, and the headers of joined files."""

        def is_data(index: int, cells: list[str]) -> bool:
            first, *rest = [*filter(None, map(str.strip, cells))] or [""]
            if index == 0 and rest and re.fullmatch(_UNITS, " ".join(cells).lower()):
                return False
            if len(cells) > 1 and re.fullmatch(_TOTALS, words(first)):
                return bool(words(" ".join(rest)))
            # An empty pair keeps its place, but the first or last row holds units or sums.
            has_content = any(cells[each].strip() for each in (*texts, ids) if each is not None)
            is_header = [first, *rest] == [*filter(None, self.headings)]
            return not is_header and (has_content or 0 < index < len(self.rows) - 1)

        rows = enumerate(self.rows)
        reasons = ["" if is_data(i, cells) else f"without data ({at})" for i, (at, cells) in rows]
        self.keep(reasons, logging.WARNING)

    def keep_where(self, column: int | None, accept: Callable[[str], bool]) -> None:
        if column is not None:
            cells = [row[column].strip() for _, row in self.rows]
            why = f"whose `{self.headings[column]}` is "
            self.keep(["" if accept(cell) else why + (cell or "blank") for cell in cells])

    def names_language(self, lang: str, texts: list[int]) -> bool:
        return all(_mentions(self.headings[each], lang) for each in texts)

    def keep_language(self, lang: str, texts: list[int], role: str, candidates: list[int]) -> None:
        """Heed a column such as `target_lang`, unless the text's own heading names its language."""
        if self.given(role) or not self.names_language(lang, texts):
            column = self.column(role, candidates)
            self.keep_where(column, lambda cell: is_same_language(cell, lang))

    def split_of(self, cell: str) -> str:
        label = cell.strip().lower() or "blank"
        usual = (name for name, labels in _SPLITS.items() if re.fullmatch(labels, label))
        if name := self.options.splits.get(label) or next(usual, None):
            return name
        raise InputError(
            f"{self.path}: some rows have the split `{label}`. Say where they go, as in --splits "
            f"{label}=train or {label}=none, or ignore that column with --columns split=."
        )

    def sentences(self, column: int) -> list[str]:
        if place := next((place for place, cells in self.rows if cells[column] == NOT_TEXT), None):
            raise InputError(f"{self.path}, {place}: `{self.headings[column]}` is no text.")
        lines = [clean_sentence(row[column], f"{self.path}, {place}") for place, row in self.rows]
        refuse_subword_marks(lines, self.path)
        return lines

    def ids(self, column: int) -> list[str]:
        """Each row's id. With columns `start` and `end`, it names that clip of the video."""
        videos = [clean_id(cells[column], f"{self.path}, {place}") for place, cells in self.rows]
        seconds = "( ?time)?( ?s| ?sec(ond)?s?)?"
        start = self.column("start", self.named(f"(start|begin){seconds}"))
        end = self.column("end", self.named(f"(end|stop){seconds}"))
        if start is not None and end is not None:
            return [
                video and _clip(video, cells[start], cells[end], f"{self.path}, {place}")
                for video, (place, cells) in zip(videos, self.rows, strict=True)
            ]
        starts = self.given("start") or self.named("(.+ )?(start|begin)( .+)?")
        ends = self.given("end") or self.named("(.+ )?(end|stop|duration)( .+)?")
        if starts and ends and self.options.columns.get("start") != [""]:
            raise InputError(
                f"{self.path}: `{self.headings[starts[0]]}` seems to start a clip. Name columns of "
                "seconds with --columns start=HEADING,end=HEADING, or none with --columns start=."
            )
        return videos


def _clip(video: str, start: str, end: str, place: str) -> str:
    """`film_3_8`, as MSVD names clips, or `film_3250ms_8000ms` if a time is fractional."""
    times = [cell.strip().replace(",", ".") for cell in (start, end)]
    found = [round(1000 * float(time)) for time in times if re.fullmatch(r"\d{1,9}(\.\d+)?", time)]
    if len(found) < 2 or found[0] > found[1]:
        raise InputError(f"{place}: give start and end in seconds, not {start!r} and {end!r}.")
    named = parse_clip_id(video_key(video))
    if named and [time // 1000 for time in named[1:]] == [time // 1000 for time in found]:
        return video
    return video_key(clip_id(video_key(video), *found))
