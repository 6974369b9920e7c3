"""A table of any kind, whose layout is known."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats import records
from tfseq.formats.delimited import Row
from tfseq.formats.text import TextFile

SAMPLE = 2000  # The rows by which a table is judged.


def _check_separator(value: str) -> None:
    if not re.fullmatch(r'[^"\r\n]|\\t', value):
        raise ValueError(f"must be one character, such as ',' or '\\t', got {show(value)}")


Separator = Annotated[str, _check_separator]


Column = str | int  # A name, or a number from 0.


class Role(NamedTuple):
    """What a column is for."""

    option: str  # The setting that chooses it.
    given: Column | list[Column] | None  # Its value.
    usual: str  # A pattern for the names that such a column has.
    trained: Sequence[str] = ()  # Its names in the training data, which win over `given`.

    def wanted(self) -> list[Column]:
        if self.given is None:
            return []
        return self.given if isinstance(self.given, list) else [self.given]

    def fits(self, name: str) -> bool:
        return bool(re.fullmatch(self.usual, name)) or name.lower() in map(str.lower, self.trained)


@dataclasses.dataclass(frozen=True)
class Table:
    """Its repr stands for all that was decided about it."""

    path: Path
    kind: str  # In words.
    header: list[str] | None
    width: int  # The cells of a row, without empty ones at the end.
    sample: list[list[str]] = dataclasses.field(repr=False)  # The first whole rows.
    rows: Callable[[], Iterator[Row]] = dataclasses.field(repr=False)  # Below the header.
    separator: str | None = None

    def name(self, column: int) -> str:
        return show(self.header[column]) if self.header else f"column {column}"

    def columns(self) -> list[list[str]]:
        """Returns the sample by column."""
        return [[row[n] for row in self.sample] for n in range(self.width)]

    def about(self, **taken: Sequence[int]) -> str:
        """Says in words how it is read, given the columns that are taken for each purpose."""
        parts = [f"{role} in {' and '.join(map(self.name, x))}" for role, x in taken.items() if x]
        others = [
            self.name(n) for n in range(self.width) if all(n not in x for x in taken.values())
        ]
        passed = f"; passed over: {', '.join(others[:10])}{', ...' * (len(others) > 10)}"
        return ", ".join([self.kind, *parts]) + passed * bool(others)

    def chosen(self, role: Role) -> list[int]:
        """Returns the columns that the training data's names or the role's setting choose."""
        names = [name.lower() for name in self.header or ()]
        by_name = role.trained and {*map(str.lower, role.trained)} <= {*names}
        found = []
        for column in role.trained if by_name else role.wanted():
            if isinstance(column, str) and names.count(column.lower()) != 1:
                problem = f"unknown column {show(column)}; the header is {show(self.header, 200)}"
                problem = (
                    f"{column!r} names two; rename one" if column.lower() in names else problem
                )
                raise DataError(self.path, f"`{role.option}`: {problem}")
            if isinstance(column, int) and not -self.width <= column < self.width:
                problem = f"`{role.option}` is {column}; the columns are 0 to {self.width - 1}"
                raise DataError(self.path, problem)
            is_name = isinstance(column, str)
            found.append(names.index(str(column).lower()) if is_name else int(column) % self.width)
        return found

    def cells(
        self, columns: Sequence[int], last_text: Role | None = None, lists: int = 0
    ) -> Iterator[Row]:
        """Yields these cells of each row, of which the first `lists` may be JSON lists.

        `last_text` is the role of the table's last column, if that is read as a text.
        """
        width, first, is_json = self.width, columns[0], self.kind.startswith("JSON")
        header = [name.lower() for name in self.header or ()] if not is_json else []
        for line, cells in self.rows():
            if len(cells) != width:
                cells = self._fitted(line, cells, last_text)
            # Files that were joined with `cat` repeat their header.
            maybe = header and cells[first].strip().lower() == header[first]
            if maybe and [cell.strip().lower() for cell in cells] == header[:width]:
                continue
            cells = [cells[column] for column in columns]
            for number, cell in enumerate(cells if is_json else ()):
                if not isinstance(cell, records.Compound) or not cell.problem:
                    continue
                if number >= lists or cell.items is None:
                    raise DataError(f"{self.path}:{line}", cell.problem)
            yield line, cells

    def _fitted(self, line: int, cells: list[str], last_text: Role | None) -> list[str]:
        filled, width = filled_cells(cells), self.width
        if filled <= width and (len(cells) > width or not self.separator):
            return (cells + [""] * width)[:width]
        if last_text and width < filled <= len(self.header or ()):
            if last_text.given is not None:
                return cells[:width]
            # They may be the rest of the text, or notes that give the label away.
            problem = f"has {show(cells[width:filled])} in columns without a name"
            fix = (
                "move that into the text's cell, or set "
                f"`{last_text.option}` to {self.name(width - 1)} to leave such cells out"
            )
            raise DataError(f"{self.path}:{line}", f"{problem}; {fix}")
        fix = "quote a text that holds the separator" if filled > width else "complete the line"
        problem = f"expected {width} cells, got {len(cells)}: {show(cells)}; {fix}"
        raise DataError(
            f"{self.path}:{line}", problem + ", or set `separator`" * bool(self.separator)
        )


def json_table(file: TextFile, kind: str) -> Table:
    first = records.first_records(file, kind, SAMPLE)
    keys = list(dict.fromkeys(key for record in first for key in record))

    def rows() -> Iterator[Row]:
        for line, record in records.read_records(file, kind):
            yield line, [records.cell_of(record, key) for key in keys]

    sample = [[records.cell_of(record, key) for key in keys] for record in first]
    return Table(file.path, kind, None if 0 in keys else keys, len(keys), sample, rows)


def filled_cells(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)
