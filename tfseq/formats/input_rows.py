"""Reads every row of a table to predict on, so that the n-th answer belongs to the n-th row.

Training passes over blank rows and repeated headers. Here they are rows like any other.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from tfseq.core.errors import DataError, Line
from tfseq.formats.delimited import Row
from tfseq.formats.records import JSON_LINES, Compound, Record, cell_of, json_kind, read_records
from tfseq.formats.table import Role, Table, json_table
from tfseq.formats.text import TextFile


@dataclasses.dataclass(frozen=True, eq=False)
class TableRow(Line):
    """The place of an input in a table. It has the whole row, so that columns can be given back.

    Attributes:
        values: The cells of a row of text, or the record of JSON or Parquet with its own types.
    """

    table: Table
    values: list[str] | Record

    def value(self, column: int) -> Any:
        """Returns what the row has in a column, or None if it has nothing there."""
        if isinstance(self.values, dict):
            return self.values.get(_key(self.table, column))
        return self.values[column] if column < len(self.values) else None


def input_rows(
    table: Table, columns: list[int], last_text: Role | None = None
) -> Iterator[tuple[TableRow, list[str]]]:
    """Yields each row with its cells in `columns`. For `last_text`, see `Table.cells`."""
    if table.records:
        keys = [_key(table, column) for column in columns]
        for line, record in table.records():
            row = TableRow(table.path, line, table, record)
            yield row, [_text_in(record, key, row) for key in keys]
        return
    for line, cells in _with_blank_rows(table):
        is_long_enough = table.ragged and len(cells) > max(columns)
        if len(cells) != table.width and not is_long_enough:
            cells = table.fitted(line, cells, last_text)
        yield TableRow(table.path, line, table, cells), [cells[column] for column in columns]


def record_rows(file: TextFile) -> Iterator[tuple[TableRow, Record]]:
    """Yields each record of a JSON or Parquet file whole."""
    if not file.magic and not file.head.strip():
        return
    kind = json_kind(file) or JSON_LINES
    table = json_table(file, kind)
    for line, record in read_records(file, kind):
        yield TableRow(file.path, line, table, record), record


def _key(table: Table, column: int) -> Any:
    """Returns the key of a column in a record: its name, or its index if records are lists."""
    return table.header[column] if table.header else column


def _text_in(record: Record, key: Any, place: Line) -> str:
    """Returns a record's value as a text. Null and NaN are empty, but a missing key is refused."""
    value = record.get(key)
    is_null = key in record and value is None
    if is_null or value != value:  # NaN differs from itself.
        return ""
    cell = cell_of(record, key)
    if isinstance(cell, Compound) and cell.problem:
        raise DataError(place, cell.problem)
    return cell


def _with_blank_rows(table: Table) -> Iterator[Row]:
    """Yields every row, and a blank one as a row of empty cells.

    Empty lines after the last row are no rows, unless the table is a text file of one column.
    """
    empty_lines = []
    for line, cells in (table.all_rows or table.rows)():
        if not "".join(cells).strip():
            # A line such as ",," is surely a row. An empty one is a row only if another follows.
            is_spelled_out = table.separator and (len(cells) > 1 or table.width == 1)
            if not is_spelled_out:
                empty_lines.append(line)
                continue
            cells = [""] * table.width
        for empty_line in empty_lines:
            yield empty_line, [""] * table.width
        empty_lines.clear()
        yield line, cells
