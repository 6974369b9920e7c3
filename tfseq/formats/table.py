"""A table of any kind whose layout is known, and the roles that its columns can have."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.delimited import Row
from tfseq.formats.records import Compound, Records, cell_of, first_records, read_records
from tfseq.formats.text import TextFile

SAMPLE = 2000  # The rows by which a table is judged.
_MAX_COLUMNS_SHOWN = 10


def _check_separator(value: str) -> None:
    if not re.fullmatch(r'[^"\r\n]|\\t', value):
        raise ValueError(f"must be one character, such as ',' or '\\t', got {show(value)}")


Separator = Annotated[str, _check_separator]
Column = str | int  # A name, or a number from 0.


class Role(NamedTuple):
    """What a column is for, such as the text or the label, and how to find it."""

    option: str  # The option or the flag that chooses it.
    given: Column | list[Column] | None  # The value that the user gave to that option.
    usual: str  # A pattern for the names that such a column usually has.
    trained: Sequence[str] = ()  # Its names in the training data, which win over `given`.

    @property
    def setting(self) -> str | None:
        """The option for an error to name, unless it is a flag and so no option of a data set."""
        return None if self.option.startswith("--") else self.option

    def wanted(self) -> list[Column]:
        """Returns the columns that the user has set, as a list."""
        if self.given is None:
            return []
        if isinstance(self.given, list):
            return self.given
        return [self.given]

    def counts_from_left(self) -> bool:
        """Returns whether the user has set its columns, and all as numbers from 0."""
        wanted = self.wanted()
        return bool(wanted) and all(isinstance(column, int) and column >= 0 for column in wanted)

    def trained_names(self) -> list[str]:
        """Returns `trained` in lower case, in which all names are compared."""
        return [name.lower() for name in self.trained]

    def fits(self, name: str) -> bool:
        """Returns whether a column's name is a usual one, or that of the training data."""
        return bool(re.fullmatch(self.usual, name)) or name.lower() in self.trained_names()


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of one file. Its repr shows all that was decided about it, for the cache's key."""

    path: Path
    kind: str  # The format in words.
    header: list[str] | None
    width: int  # The cells of a row, without empty ones at the end.
    sample: list[list[str]] = dataclasses.field(repr=False)  # The first whole rows.
    rows: Callable[[], Iterator[Row]] = dataclasses.field(repr=False)  # All below the header.
    separator: str | None = None
    is_json: bool = False  # Its cells come from `records.cell_of`, and no row repeats the header.
    doubt: str | None = None  # Describes another way in which its rows could be split.
    ragged: bool = False  # A row may have any number of cells after those that are read.
    # Only prediction reads these two. `all_rows` includes the blank rows, and `records` gives the
    # JSON records from which the rows were made.
    all_rows: Callable[[], Iterator[Row]] | None = dataclasses.field(default=None, repr=False)
    records: Callable[[], Records] | None = dataclasses.field(default=None, repr=False)

    def name(self, column: int) -> str:
        """Returns what messages call a column."""
        return show(self.header[column]) if self.header else f"column {column}"

    def lower_names(self) -> list[str]:
        return [name.lower() for name in self.header or ()]

    def columns(self) -> list[list[str]]:
        """Returns the sample by column."""
        return [[row[column] for row in self.sample] for column in range(self.width)]

    def about(self, **taken: Sequence[int]) -> str:
        """Says in words how it is read, given the columns that are taken for each purpose."""
        parts = [self.kind]
        used: set[int] = set()
        for purpose, columns in taken.items():
            if columns:
                parts.append(f"{purpose} in {' and '.join(map(self.name, columns))}")
                used.update(columns)
        text = ", ".join(parts)
        others = [self.name(column) for column in range(self.width) if column not in used]
        if others:
            text += f"; passed over: {', '.join(others[:_MAX_COLUMNS_SHOWN])}"
        if len(others) > _MAX_COLUMNS_SHOWN:
            text += ", ..."
        return text

    def chosen(self, role: Role) -> list[int]:
        """Returns the columns that the training data's names or the role's setting choose."""
        if role.trained and set(role.trained_names()) <= set(self.lower_names()):
            return [self._index(name, role) for name in role.trained]
        return [self._index(column, role) for column in role.wanted()]

    def _index(self, column: Column, role: Role) -> int:
        if isinstance(column, int):
            if not -self.width <= column < self.width:
                problem = f"`{role.option}` is {column}; the columns are 0 to {self.width - 1}"
                raise DataError(self.path, problem, setting=role.setting)
            return column % self.width
        names = self.lower_names()
        if names.count(column.lower()) == 1:
            return names.index(column.lower())
        if column.lower() in names:
            problem = f"{column!r} names two; rename one"
        else:
            problem = f"unknown column {show(column)}; the header is {show(self.header, 200)}"
        raise DataError(self.path, f"`{role.option}`: {problem}", setting=role.setting)

    def cells(
        self, columns: Sequence[int], last_text: Role | None = None, first_is_list: bool = False
    ) -> Iterator[Row]:
        """Yields the cells that each row has in `columns`.

        Args:
            last_text: The role of the table's last column, if that is read as a text.
            first_is_list: Whether the first of `columns` may hold JSON lists.
        """
        width = self.width
        first = columns[0]
        last = max(columns)
        header = [] if self.is_json else self.lower_names()
        for line, cells in self.rows():
            if len(cells) != width and not (self.ragged and len(cells) > last):
                cells = self.fitted(line, cells, last_text)
            # Files that were joined with `cat` repeat their header. One cell is quick to compare.
            may_be_header = header and cells[first].strip().lower() == header[first]
            if may_be_header and [cell.strip().lower() for cell in cells] == header[:width]:
                continue
            cells = [cells[column] for column in columns]
            if self.is_json:
                for index, cell in enumerate(cells):
                    if isinstance(cell, Compound) and cell.problem:
                        self._check_list(cell, line, is_allowed=first_is_list and index == 0)
            yield line, cells

    def _check_list(self, cell: Compound, line: int, is_allowed: bool) -> None:
        """Refuses a JSON value that is no single one, unless it is a list that is allowed."""
        if cell.items is None:
            raise DataError(Line(self.path, line), cell.problem)
        if not is_allowed:
            raise DataError(Line(self.path, line), cell.problem, setting="labels")

    def fitted(self, line: int, cells: list[str], last_text: Role | None) -> list[str]:
        """Cuts or pads a row to `width` cells, and refuses it if that may lose something.

        `last_text` is the role of the last column, if that is read as a text. If the user has set
        that column, cells after it that stand under blank names of the header are dropped.
        """
        width = self.width
        filled = filled_cells(cells)
        # A workbook has no separators, so it may leave out empty cells at the end.
        if filled <= width and (len(cells) > width or not self.separator):
            return (cells + [""] * width)[:width]

        place = Line(self.path, line)
        if last_text and width < filled <= len(self.header or ()):
            if last_text.given is not None:
                return cells[:width]
            # The extra cells may be the rest of the text, or notes that give the label away.
            problem = f"has {show(cells[width:filled])} in columns without a name"
            fix = (
                "move that into the text's cell, or set "
                f"`{last_text.option}` to {self.name(width - 1)} to leave such cells out"
            )
            raise DataError(place, f"{problem}; {fix}", setting=last_text.setting)
        fix = "quote a cell that holds the separator" if filled > width else "complete the line"
        problem = f"expected {width} cells, got {len(cells)}: {show(cells)}; {fix}"
        if self.separator:
            raise DataError(place, f"{problem}, or set `separator`", setting="separator")
        raise DataError(place, problem)


def json_table(file: TextFile, kind: str) -> Table:
    """Returns JSON records as a table, with a column for each key of the first records."""
    records = first_records(file, kind, SAMPLE)
    keys = list(dict.fromkeys(key for record in records for key in record))

    def rows() -> Iterator[Row]:
        for line, record in read_records(file, kind):
            yield line, [cell_of(record, key) for key in keys]

    sample = [[cell_of(record, key) for key in keys] for record in records]
    are_lists = 0 in keys  # A list is read as a record whose keys are its indices.
    header = None if are_lists else keys
    whole = functools.partial(read_records, file, kind)
    return Table(file.path, kind, header, len(keys), sample, rows, is_json=True, records=whole)


def filled_cells(cells: list[str]) -> int:
    """Returns the number of cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)
