"""Parsing CSV, TSV and JSON into rows of cells."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines

SEPARATORS = "\t,;"
#: Stands for a JSON value such as an object, which matters only in a column that is read.
NOT_TEXT = "\0"
_MAX_COLUMNS, _MAX_TITLE_ROWS, _MAX_HEADER_CHARACTERS = 200, 10, 10_000
_reader = partial(csv.reader, skipinitialspace=True)
#: A row's place in its file, such as `line 3`, and its cells.
Row = tuple[str, list[str]]


def headed_rows(
    path: Path, known: Callable[[list[str]], int], quotes: str, encoding: str | None
) -> list[Row]:
    """The header and the rows below it, if there is one. `known` counts the headings it knows."""
    lines = [line.replace("\r", " ").lstrip("\ufeff") for line in read_lines(path, encoding)]
    filled = [index for index, line in enumerate(lines) if line.strip(f" {SEPARATORS}")]
    if filled and re.match(r"\s*(\{|\[\s*(\{|$))", lines[filled[0]]):
        return _json_rows(path, "\n".join(lines), known)
    # Titles may stand above a header, but only above one that is known for sure.
    for needed, starts in ((2, filled[:_MAX_TITLE_ROWS]), (1, filled[:1])):
        for start in starts:
            text = [f"{line[:_MAX_HEADER_CHARACTERS]}\n" for line in lines[start : start + 9]]
            readings = {each: next(_reader(text, delimiter=each)) for each in SEPARATORS}
            separator, cells = max(readings.items(), key=lambda r: (known(r[1]), len(r[1])))
            if known(cells) >= needed:
                return csv_rows(path, [""] * start + lines[start:], separator, quotes)
    return []


def csv_rows(path: Path, lines: list[str], separator: str, quotes: str) -> list[Row]:
    """The rows that hold something. `quotes` is the value of `--quotes`."""

    def parse(quoting: Any, escaped_quote: str = '""') -> list[Row]:
        text = (line.replace(escaped_quote, '""') + "\n" for line in lines)
        reader = _reader(text, delimiter=separator, quoting=quoting, strict=True)
        rows, place = [], "line 1"
        try:
            for cells in reader:
                if "".join(cells).strip():
                    rows.append((place, cells))
                place = f"line {reader.line_num + 1}"
        except csv.Error as error:
            # R's write.table puts a backslash before a quote, where others double it.
            if escaped_quote == '""' and any('\\"' in line for line in lines):
                return parse(quoting, '\\"')
            raise InputError(
                f"{path}, {place}: broken quotes ({error}). Mend them or, if all quotes are part "
                "of the text, separate by tabs and give --quotes keep."
            ) from error
        return rows

    if separator != "\t" or quotes == "remove":
        return parse(csv.QUOTE_MINIMAL)
    # Between tabs, some programs put quotes round cells, and others leave the text as it is.
    plain = parse(csv.QUOTE_NONE)
    opening = [(place, cell) for place, cells in plain for cell in cells if cell.startswith('"')]
    if quotes == "keep" or not opening:
        return plain
    # R quotes its headings too. A doubled quote is a sign of any program that adds quotes.
    quotes_all = plain[0][1][0].startswith('"')
    has_signs = quotes_all or any('""' in cell for _, cell in opening)
    try:
        quoted = parse(csv.QUOTE_MINIMAL)
    except InputError:
        if has_signs:
            raise
        return plain
    untouched, found = ({cell for _, cells in rows for cell in cells} for rows in (plain, quoted))
    if not has_signs and any('"' in cell for cell in found & untouched):
        return plain
    # pandas quotes just the cells that need it, and Excel those with a comma too.
    quotes_needed = any(
        all((cell in untouched) == marks.isdisjoint(cell) for cell in found)
        for marks in (set('"\t\n'), set('"\t\n,'))
    )
    joins_whole_rows = len(quoted) < len(plain) and len({len(cells) for _, cells in plain}) == 1
    if quotes_all or (quotes_needed and not joins_whole_rows):
        return quoted
    raise InputError(
        f"{path}, {opening[0][0]}: it is unclear whether the quotes in {opening[0][1][:60]} are "
        "part of the text. Give --quotes keep, or --quotes remove."
    )


def _json_rows(path: Path, text: str, known: Callable[[list[str]], int]) -> list[Row]:
    """The keys as a header, and a row for each object. A list gives a column for each item."""
    records = _json_values(path, text)
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    elif len(records) == 1 and not known([*records[0]]):
        # One object whose keys are no headings is keyed by video.
        keyed = {k: v if isinstance(v, dict) else {"caption": v} for k, v in records[0].items()}
        records = [{"JSON key": video, **record} for video, record in keyed.items()]
    rows: list[tuple[str, dict[tuple[str, int], str]]] = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, item {number} is no JSON object. Give one for each row.")
        # Hugging Face's data sets nest the sides: {"translation": {"en": ..., "de": ...}}.
        if isinstance(record.get("translation"), dict):
            record |= record.pop("translation")
        cells = {
            (key, index): item if isinstance(item, str) else "" if item is None else NOT_TEXT
            for key, value in record.items()
            for index, item in enumerate(value if isinstance(value, list) else [value])
        }
        rows.append((f"item {number}", cells))
    if len(columns := dict.fromkeys(key for _, row in rows for key in row)) > _MAX_COLUMNS:
        raise InputError(f"{path} has over {_MAX_COLUMNS} different keys or items in its objects.")
    header = ("its keys", [key for key, _ in columns])
    return [header, *((place, [row.get(each, "") for each in columns]) for place, row in rows)]


def _json_values(path: Path, text: str) -> list[Any]:
    """The values that follow each other in a file: one in JSON, and many in JSON Lines."""

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: an object repeats the key `{key}`. Keep one, or use a list.")
        return record

    # Numbers stay as they are written, since they may be ids.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=unique_keys)
    values, end = [], 0
    while start := re.compile(r"\S").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON ({error}). Mend it.") from error
        values.append(value)
    return values
