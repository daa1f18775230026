"""Which rows of a table with several language pairs are those of the pair being read."""

import re

from vmt_fairseq.data.corpora.tables import LANGUAGE, Table
from vmt_fairseq.data.text.languages import is_same_language
from vmt_fairseq.errors import InputError

_SOURCE, _TARGET = (
    f"({side}) ?{LANGUAGE}|{LANGUAGE} ?({side})|{short}"
    for side, short in (("source|src|from", "sl"), ("target|tgt|trg|to", "tl"))
)
_PAIR = "lang(uage)? ?(pair|direction)s?|lp"
#: These headings have other uses too, so only a column's cells can show what it holds.
_UNSURE = f"{LANGUAGE}|lang(uage)?s|pair|(translation )?direction"
#: Loosest first, so that `en-ca_ES` is cut at its hyphen.
_JOINTS = (r"-?>|→|[/|:,2]| to ", "[-–]", "[_ ]")


def keep_language_pair(
    table: Table, langs: tuple[str, str], sources: list[int], targets: list[int]
) -> None:
    """Heed columns such as `target_lang` and `lang_pair`, unless headings name the languages."""
    columns = {
        "source_lang": table.named(_SOURCE),
        "target_lang": table.named(_TARGET),
        "lang_pair": table.named(_PAIR),
    }
    if table.names_language(langs[0], sources) and table.names_language(langs[1], targets):
        columns["lang_pair"] = []
    else:
        for column in table.named(_UNSURE):
            if role := _role_by_cells(table, column, langs):
                columns[role].append(column)
    pair = table.column("lang_pair", columns["lang_pair"])
    table.keep_where(pair, lambda cell: _names_pair(cell, *langs))
    table.keep_language(langs[0], sources, "source_lang", columns["source_lang"])
    table.keep_language(langs[1], targets, "target_lang", columns["target_lang"])


def _role_by_cells(table: Table, column: int, langs: tuple[str, str]) -> str | None:
    cells = {row[column].strip() for _, row in table.rows}
    if any(_names_pair(cell, *order) for cell in cells for order in (langs, langs[::-1])):
        return "lang_pair"
    if column not in table.named(LANGUAGE):
        return None
    has_source, has_target = (any(is_same_language(cell, lang) for cell in cells) for lang in langs)
    if has_source and has_target:
        heading = table.headings[column]
        raise InputError(
            f"{table.path}: `{heading}` holds both {langs[0]} and {langs[1]}, so it is unclear "
            f"which side it describes. Give --columns source_lang={heading} or "
            f"target_lang={heading}."
        )
    return "source_lang" if has_source else "target_lang"


def _names_pair(cell: str, source: str, target: str) -> bool:
    """True of `en-de`, `en2de`, `English → German` and `en_XX-de_DE`, for English to German."""
    cuts = next(filter(None, ([*re.finditer(joint, cell)] for joint in _JOINTS)), [])
    return any(
        is_same_language(cell[: cut.start()], source)
        and is_same_language(cell[cut.end() :], target)
        for cut in cuts
    )
