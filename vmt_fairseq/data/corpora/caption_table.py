"""Reading a table of video ids and captions."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from vmt_fairseq.data.corpora.table_files import SEPARATORS, Row, csv_rows, headed_rows
from vmt_fairseq.data.corpora.tables import LANGUAGE, SPLIT, TEXT, TYPICAL_ID, Table, TableOptions
from vmt_fairseq.data.ids import IdIndex, distinct_videos
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines

#: What pandas writes into a cell that held a list of captions.
_LIST_IN_A_CELL = re.compile(r"""\[ ?["'].*["'] ?\]""")


def read_caption_table(
    path: Path, lang: str, options: TableOptions, held_out: Iterable[str] = ()
) -> list[tuple[str, str]]:
    """The (video id, caption) rows in `lang`. A held-out row needs its video in `held_out`."""
    table, ids, texts = _table(path, lang, options)
    if (split := table.column("split", table.named(SPLIT))) is not None:
        index = IdIndex(distinct_videos(held_out), "the held-out splits")
        labels = (table.split_of(cells[split]) for _, cells in table.rows)
        marked = zip(labels, table.ids(ids), strict=True)
        why = "marked {} whose video is in no held-out split".format
        table.keep(["" if to == "train" or index.find(video) else why(to) for to, video in marked])
    if not (captions := [(video, text) for video, text in _cells(table, ids, texts) if text]):
        raise InputError(f"{path} holds no captions. Give rows of a video id and a caption.")
    return captions


def read_captions_of_split(
    path: Path, split: str, lang: str, options: TableOptions, rows: list[Row] | None = None
) -> list[tuple[str, str]]:
    """A split's (video id, caption) rows, blank captions included. `rows` stand in for the file."""
    table, ids, texts = _table(path, lang, options, rows)
    column = table.column("split", table.named(SPLIT))
    table.keep_where(column, lambda cell: table.split_of(cell) == split)
    if not table.rows:
        raise InputError(f"{path} holds no captions. Give rows of a video id and a caption.")
    return _cells(table, ids, texts)


def _table(
    path: Path, lang: str, options: TableOptions, rows: list[Row] | None = None
) -> tuple[Table, int, list[int]]:
    """The rows in `lang`, with the column of the ids and those of the captions."""

    def known(headings: list[str]) -> int:
        table = Table(path, [("", headings)], options)
        count = bool(table.in_language(lang) or table.named(TEXT)) + bool(table.id_columns())
        return 0 if count < 2 and any(map(TYPICAL_ID.fullmatch, headings[:2])) else count

    rows = rows or headed_rows(path, known, options.quotes, options.encoding)
    rows = rows or _headless_rows(path, lang, options)
    table = Table(path, rows, options)
    if not (texts := table.in_language(lang) or table.named(TEXT)):
        raise table.unclear(lang)
    if (ids := table.column("video", table.id_columns(besides=texts))) is None:
        raise table.unclear("video")
    table.keep_data(texts, ids)
    table.check_text(lang, texts, besides=[ids])
    table.keep_language(lang, texts, "language", table.named(f"(caption |text )?{LANGUAGE}"))
    return table, ids, texts


def _cells(table: Table, ids: int, texts: list[int]) -> list[tuple[str, str]]:
    if "" in (videos := table.ids(ids)):
        raise InputError(f"{table.path}, {table.rows[videos.index('')][0]} has no id. Add one.")
    columns = [*map(table.sentences, texts)]
    for (place, _), *row in zip(table.rows, *columns, strict=True):
        if any(map(_LIST_IN_A_CELL.fullmatch, row)):
            raise InputError(
                f"{table.path}, {place} has a list of captions in one cell. Give each caption its "
                "own row, or save the table as JSON."
            )
    found = zip(videos, *columns, strict=True)
    return [(video, text) for video, *row in found for text in row]


def _headless_rows(path: Path, lang: str, options: TableOptions) -> list[Row]:
    """Rows of an id and a caption, under the header that they lack."""
    lines = [line.replace("\r", " ") for line in read_lines(path, options.encoding)]
    # An id holds no separator, and a caption may. Only a typical id can be ended by a space.
    firsts = Counter(found[0] for line in lines if (found := re.search(f"[{SEPARATORS}]", line)))
    firsts[" "] = sum(bool(TYPICAL_ID.fullmatch(line.partition(" ")[0])) for line in lines)
    if (separator := max("\t ,;", key=firsts.__getitem__)) == " ":
        if all(re.search(f"[{SEPARATORS}]", line) for line in lines if line):
            raise InputError(f"{path}: it is unclear whether a space ends each id. Use tabs.")
        lines, separator = ["\t".join(line.split(maxsplit=1)) for line in lines], "\t"
    rows = csv_rows(path, lines, separator, options.quotes)
    typical = [bool(TYPICAL_ID.fullmatch(cells[0].strip())) for _, cells in rows]
    if any(typical) and not typical[0] and (all(typical[1:]) or not rows[0][1][0].isascii()):
        raise InputError(f"{path}, {rows[0][0]} looks like a header. Make it `id` and `{lang}`.")
    return [("none", ["video", lang]), *rows]
