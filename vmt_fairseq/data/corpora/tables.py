"""Reading rows and columns from CSV, TSV or JSON Lines, and what their headings mean."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from vmt_fairseq.data.corpora.text_files import clean_sentence
from vmt_fairseq.data.ids import clean_id, clip_id, video_key
from vmt_fairseq.data.text.form import refuse_subword_marks
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError

SEPARATORS = "\t,;"
_MAX_TITLE_ROWS = 10
_MAX_COLUMNS = 200
_NOT_TEXT = "\0"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TAB_CELL = re.compile(r'("(?:[^"]|"")*"|[^\t]*)\t')
_VIDEO = "video|vid|image|img|photo|picture|clip|file|youtube|bild|视频|图片|图像|文件"
#: Best first: beside `video_id`, a column `id` holds row numbers.
_ID_HEADINGS = (f"({_VIDEO}) ?(id|编号)", f"({_VIDEO}) ?(name|file|path|名|名称)?", "id|编号")
TEXT_WORDS = frozenset(
    {"caption", "cap", "text", "sentence", "description", "translation", "reference", "ref"}
    | {"描述", "字幕", "文本", "句子", "标题"}
)
_EDGES = ("start|begin", "end|stop")
_SECONDS = re.compile(r"\d{1,9}(?:[.,]\d+)?")

#: A row's line number, and its cells.
Row = tuple[int, list[str]]


def words(heading: str) -> list[str]:
    """`video` and `id` for `Video_ID`. Numbers are left out, so `de2` is `de`."""
    return re.findall(r"[^\W\d_]+", heading.lower())


@dataclass(frozen=True)
class Header:
    cells: list[str]

    def named(self, pattern: str) -> list[int]:
        """The columns whose heading's words, with spaces between them, match a pattern."""
        found = (re.fullmatch(pattern, " ".join(words(cell))) for cell in self.cells)
        return [column for column, match in enumerate(found) if match]

    def in_language(self, lang: str) -> list[int]:
        """The columns headed `de`, or else `German`, `caption_de` and the like."""
        if exact := self.named(re.escape(" ".join(words(lang)))):
            same = [column for column in exact if self.cells[column].strip() == lang]
            # Sides named `l1` and `l2` differ in their numbers only.
            return same if re.search(r"\d", lang) else exact
        found = []
        for column, cell in enumerate(self.cells):
            name = "-".join(word for word in words(cell) if word not in TEXT_WORDS)
            is_code = re.fullmatch(r"\w+(-(?!id)[a-z]{2})?", name)
            if is_code and language_code(name) == language_code(lang):
                found.append(column)
        return found

    def ids(self, besides: Sequence[int] = ()) -> list[int]:
        """The columns that best claim to hold the video's id."""
        for pattern in _ID_HEADINGS:
            # `de1` is a heading, but `video1` is an id.
            plain = (each for each in self.named(pattern) if not re.search(r"\d", self.cells[each]))
            if found := [column for column in plain if column not in besides]:
                return found
        return []


@dataclass(frozen=True)
class Table:
    path: Path
    header: Header
    #: Each row has a cell for each heading.
    rows: list[Row]

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def sentences(self, column: int) -> list[str]:
        lines = []
        for number, cells in self.rows:
            if cells[column] == _NOT_TEXT:
                raise InputError(f"{self.place(number)}: `{self.header.cells[column]}` is no text.")
            lines.append(clean_sentence(cells[column], self.place(number)))
        refuse_subword_marks(lines, self.path)
        return lines

    def where(self, heading: str, accept: Callable[[str], bool], wanted: str) -> "Table":
        """The rows whose cell in a column such as `language` is accepted, if it has that column."""
        columns = self.header.named(heading)
        if not columns or not self.rows:
            return self
        rows = [row for row in self.rows if accept(row[1][columns[0]])]
        if not rows:
            raise InputError(
                f"{self.path}: no row has `{wanted}` in the column "
                f"`{self.header.cells[columns[0]].strip()}`. Correct the column, or remove it."
            )
        return Table(self.path, self.header, rows)

    def ids(self, column: int) -> list[str]:
        """Each row's id. With columns `start` and `end`, it names that stretch of the video."""
        videos = [clean_id(cells[column], self.place(number)) for number, cells in self.rows]
        times = [self.header.named(f"({edge})( ?time)?( ?s| ?sec(ond)?s?)?") for edge in _EDGES]
        if not all(times):
            if all(unread := [self.header.named(f"({edge}) .+|.+ ({edge})") for edge in _EDGES]):
                names = " and ".join(f"`{self.header.cells[found[0]].strip()}`" for found in unread)
                raise InputError(
                    f"{self.path}: {names} seem to name a stretch of the video. Give it in seconds "
                    "under `start` and `end`, or remove these columns."
                )
            return videos
        spans = [
            [self._milliseconds(cells[found[0]], number) if video else 0 for found in times]
            for video, (number, cells) in zip(videos, self.rows, strict=True)
        ]
        return [
            _stretch(video, start, end) if video else ""
            for video, (start, end) in zip(videos, spans, strict=True)
        ]

    def _milliseconds(self, cell: str, number: int) -> int:
        if not _SECONDS.fullmatch(cell.strip()):
            raise InputError(f"{self.place(number)}: give start and end in seconds, not {cell!r}.")
        return round(1000 * float(cell.replace(",", ".")))


def _stretch(video: str, start_ms: int, end_ms: int) -> str:
    """As MSVD and VATEX name clips, or as `vmt prepare subtitles` does."""
    start, end = start_ms // 1000, end_ms // 1000
    if re.search(f"_0*{start}_0*{end}(\\.\\w+)?$", video):
        return video
    return video_key(clip_id(video_key(video), start_ms, end_ms))


def headed_table(
    path: Path,
    lines: list[str],
    is_header: Callable[[Header], bool],
    is_half_a_header: Callable[[Header], bool],
) -> Table | None:
    """The table below its header. Titles may stand above a header that is known for sure."""
    if re.match(r"\s*(\{|\[\s*(\{|$))", next((line for line in lines if line.strip()), "")):
        return _json_lines(path, lines)
    candidates = list(_possible_headers(lines))
    found = [each for each in candidates if is_header(each[2])] or [
        each for each in candidates if each[0] == candidates[0][0] and is_half_a_header(each[2])
    ]
    if not found:
        return None
    index, separator, header = found[0]
    # Joining files leaves each one's header in the middle.
    below = ["" if line.lstrip("\ufeff") == lines[index] else line for line in lines[index:]]
    return fit(path, header, split_rows(path, [""] * index + below, separator), separator)


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, Header]]:
    """Each of the first lines, by its index, under each separator that gives it several cells."""
    filled = (index for index, line in enumerate(lines) if line.strip(f" {SEPARATORS}"))
    for index in islice(filled, _MAX_TITLE_ROWS):
        for separator in SEPARATORS:
            cells = [cell.strip(' "') for cell in lines[index].split(separator)]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > 1:
                yield index, separator, Header(cells)


def split_rows(path: Path, lines: list[str], separator: str) -> list[Row]:
    """The rows that hold something. A space separates only the first word."""
    if separator == " ":
        rows = ((number, line.split(maxsplit=1)) for number, line in enumerate(lines, 1))
    elif separator == "\t":
        rows = ((number, _tab_cells(line)) for number, line in enumerate(lines, 1))
    else:
        return [row for row in _csv_rows(path, lines, separator) if "".join(row[1]).strip()]
    return [row for row in rows if "".join(row[1]).strip()]


def has_third_column(rows: list[Row], separator: str) -> bool:
    """Whether cells after the second are a column, and not the rest of an unquoted caption."""
    wide = sum(any(map(str.strip, cells[2:])) for _, cells in rows)
    # Commas are common inside a caption, and tabs are rare.
    limit = max(1, len(rows) / 100) if separator == "\t" else len(rows) / 2
    return wide > limit or (wide > 0 and len({len(cells) for _, cells in rows}) == 1)


def fit(path: Path, header: Header, rows: list[Row], separator: str) -> Table:
    """Give each row one cell for each heading, or refuse it."""
    width = len(header.cells)
    # Beside a lone id, a caption may hold the separator without quotes.
    open_ended = width == 2 and header.ids() == [0] and not has_third_column(rows, separator)
    for number, cells in rows:
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if open_ended and len(cells) > width:
            cells[1:] = [separator.join(cells[1:])]
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: expected {width} columns separated by {separator!r}, "
                f"but found {len(cells)}. Put quotes round a cell that holds the separator."
            )
    return Table(path, header, rows)


def _tab_cells(line: str) -> list[str]:
    """Quotes are text here, except where a spreadsheet has plainly added them."""
    if '"' not in line:
        return line.split("\t")
    cells = _TAB_CELL.findall(f"{line}\t")
    for index, cell in enumerate(cells):
        quoted = _QUOTED.fullmatch(cell)
        if quoted and (line[0] == '"' or re.search('""|,|\t', cell)):
            cells[index] = quoted[1].replace('""', '"')
    return cells


def _csv_rows(path: Path, lines: list[str], separator: str) -> Iterator[Row]:
    # skipinitialspace would also drop the space after a comma in an unquoted caption.
    before_quote = re.compile(f'^([^{separator}"]*{separator}) +(?=")')
    text = (before_quote.sub(r"\1", line.replace("\r", " ")) + "\n" for line in lines)
    reader = csv.reader(text, delimiter=separator, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: broken quotes ({error}). Mend them, or separate by tabs."
        ) from error


def _json_lines(path: Path, lines: list[str]) -> Table:
    """A key is a heading. A list gives a column for each of its items."""
    records = []
    widths: dict[str, int] = defaultdict(int)
    for number, line in enumerate(lines, 1):
        if line.strip():
            records.append((number, _record(line, f"{path}, line {number}")))
            for key, values in records[-1][1].items():
                widths[key] = max(widths[key], len(values))
    columns = [(key, item) for key, width in widths.items() for item in range(width)]
    if len(columns) > _MAX_COLUMNS:
        raise InputError(f"{path} has over {_MAX_COLUMNS} different keys or items in its lines.")
    rows = [
        (number, ["".join(record.get(key, ())[item : item + 1]) for key, item in columns])
        for number, record in records
    ]
    return Table(path, Header([key for key, _ in columns]), rows)


def _record(line: str, place: str) -> dict[str, list[str]]:
    try:
        # Numbers stay as they are written, since they may be ids.
        record: Any = json.loads(line.lstrip("\ufeff"), parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not JSON ({error}). Give one object a line.") from error
    if not isinstance(record, dict):
        raise InputError(f"{place} is not a JSON object. Give one object a line.")
    # Hugging Face's data sets nest the sides: {"translation": {"en": ..., "de": ...}}.
    if isinstance(record.get("translation"), dict):
        record |= record.pop("translation")
    lists = {key: value if isinstance(value, list) else [value] for key, value in record.items()}
    # Other values matter only in a column that is read, where `sentences` refuses them.
    return {
        key: [
            item if isinstance(item, str) else "" if item is None else _NOT_TEXT for item in items
        ]
        for key, items in lists.items()
    }
