"""Reads the texts of a table that is given as running text, and leaves out its other cells."""

import re
from collections.abc import Iterator

from tfseq.core.errors import DataError, show
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import TEXT
from tfseq.formats.detect.table import open_table
from tfseq.formats.records import json_kind
from tfseq.formats.table import Column, Role, Table
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, column_texts

_ROLE = Role("word_column", None, TEXT)
_TABLE_NAME = re.compile(r"(?i).*\.([ct])sv(\.\w+)?")


def table_texts(file: TextFile, column: Column | None = None) -> Iterator[str] | None:
    """Returns the texts of a workbook, or of a .csv or .tsv file with a header.

    For any other file it returns None. Prose has commas too, so the content alone does not decide.
    `column` is the user's choice of a column. Without one, the header must have a usual name.
    """
    role = _ROLE._replace(given=column)
    table = _table(file, role)
    if table is None:
        return None
    columns = _text_columns(table, role)
    if not columns:
        problem = f"is a table with the columns {show(table.header, 120)}"
        fix = "call that of the texts 'text', or set `format` to 'text' to learn whole lines"
        raise DataError(file.path, f"{problem}; {fix}", setting="format")
    options = TextOptions(None, role, to_learn=True)
    return (text for _, text in column_texts(table, columns, options))


def holds_sentences(file: TextFile, column: Column | None) -> bool:
    """Returns whether it is such a table, and most of its texts are more than one token."""
    role = _ROLE._replace(given=column)
    table = _table(file, role)
    if table is None:
        return False
    columns = _text_columns(table, role)
    if not columns:
        return False
    texts = [row[columns[0]] for row in table.sample if len(row) > columns[0]]
    return sum(" " in text.strip() for text in texts) > len(texts) / 2


def _text_columns(table: Table, role: Role) -> list[int]:
    names = table.lower_names()
    if role.given is None:
        return text_keys(names, role)
    return [n for n, name in enumerate(names) if role.given == n or str(role.given).lower() == name]


def _table(file: TextFile, role: Role) -> Table | None:
    """Returns the file as a table, if it is named like one and has a header."""
    name = _TABLE_NAME.fullmatch(file.path.name)
    if not file.is_workbook and (name is None or json_kind(file)):
        return None
    if name and file.head.partition("\n")[0].strip(' "').lower() == "text":  # The only column.
        return open_table(file, [role], "," if name[1] in "cC" else "\t", header=True)
    try:
        table = open_table(file, [role])
    except DataError:  # It has no separator, so each line is a text.
        return None
    return table if table.header else None
