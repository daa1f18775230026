"""Reading a split from a table with a column for each language."""

from pathlib import Path

from vmt_fairseq.data.corpora.language_columns import keep_language_pair
from vmt_fairseq.data.corpora.table_files import headed_rows
from vmt_fairseq.data.corpora.tables import SPLIT, Table, TableOptions
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import is_test_set
from vmt_fairseq.errors import InputError

_SIDES = ("(source|src)( text| sentence)?", "(target|tgt|ref|reference)s?( text| sentence)?")


def read_pair_table(path: Path, name: str, langs: tuple[str, str], options: TableOptions) -> Split:
    """The raw text of the split `name`. Several target columns are several references."""

    def sides(table: Table) -> list[list[int]]:
        named = [table.in_language(lang) for lang in langs]
        by_side = [table.named(side) for side in _SIDES]
        either = [first or second for first, second in zip(named, by_side, strict=True)]
        # Beside `German`, a column `source` may well say where the sentences come from. It is
        # the text only if no other column can be.
        rivals = table.others([*either[0], *either[1], *table.id_columns(), *table.named(SPLIT)])
        return named if any(named) and rivals else either

    def known(headings: list[str]) -> int:
        table = Table(path, [("", headings)], options)
        return sum(map(bool, [*sides(table), table.id_columns()]))

    if len(rows := headed_rows(path, known, options.quotes, options.encoding)) < 2:
        raise InputError(
            f"{path} needs a header with `{langs[0]}` and `{langs[1]}`, and rows below it. "
            f"Name other headings with --columns {langs[0]}=HEADING,{langs[1]}=HEADING."
        )
    table = Table(path, rows, options)
    sources, targets = sides(table)
    if len(sources) != 1 or sources[0] in targets:
        raise table.unclear(langs[0], sources)
    if not targets and (table.named(_SIDES[1]) or not is_test_set(name)):
        raise table.unclear(langs[1])
    if name == "train" and len(targets) > 1:
        raise InputError(
            f"{path} has {len(targets)} columns of {langs[1]} text, but a training pair has one. "
            f"Give each a row of its own, or choose one with --columns {langs[1]}=HEADING."
        )
    ids = table.column("video", table.id_columns(besides=sources + targets))
    if known([rows[1][1][column] for column in sources + targets]) > 1:
        raise InputError(f"{path}, {rows[1][0]} looks like a second header. Keep one of the two.")
    table.keep_data(sources + targets, ids)
    table.check_text(langs[0], sources, besides=targets)
    table.check_text(langs[1], targets, besides=sources)
    keep_language_pair(table, langs, sources, targets)
    split = table.column("split", table.named(SPLIT))
    table.keep_where(split, lambda cell: table.split_of(cell) == name)
    source, *references = map(table.sentences, sources + targets)
    # A blind test set may keep its empty column.
    references = [lines for lines in references if any(lines)]
    if not any(source) or not (references or is_test_set(name)):
        raise InputError(f"{path} has no {langs[any(source)]} text. Fill that column.")
    videos = None if ids is None else table.ids(ids)
    return Split(source, next(iter(references), None), videos, more_references=references[1:])
