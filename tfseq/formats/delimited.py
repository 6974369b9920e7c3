"""Splits the lines of a TSV or CSV file into rows of cells."""

import collections
import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, Line
from tfseq.formats.text import MAX_LINE_BYTES

Row = tuple[int, list[str]]  # The number of its first line, and its cells.

QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"(?!")')
_MAX_CELL_LINES = 1000  # A quote that stays open for longer is a part of the text.
_SAMPLE_LINES = 200  # These show how many separators a whole row has.

# The limit on a cell's size is global to the `csv` module. So tfseq loads a private copy of the
# module and raises the limit there, which leaves the user's own `csv` as it was.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE_BYTES)


class StrayQuote(DataError):
    """The `csv` module cannot split a line."""


def read_rows(
    lines: Iterable[str], separator: str, path: Path, first: int = 1, keeps_quotes: bool = False
) -> Iterator[Row]:
    """Yields the rows of `lines`, of which the first has the number `first`.

    With `keeps_quotes`, a TSV cell keeps enclosing quotes that no spreadsheet would have needed,
    as those of direct speech.
    """
    if separator == " ":
        return enumerate((line.split(None, 1) for line in lines), first)
    if separator in ",;|":
        return _csv_rows(lines, separator, path, first)
    return _LooseRows(iter(lines), separator, keeps_quotes).rows(first)


def all_quoted(lines: Iterable[str], separator: str) -> bool:
    """Returns whether every cell but the numbers is in quotes, so that no outer quote is text."""
    cells = [cell.strip() for line in lines for cell in line.split(separator)]
    texts = [cell for cell in cells if not re.fullmatch(r"[-\d.]*", cell)]
    return bool(texts) and all(cell[0] == cell[-1] == '"' for cell in texts)


def _csv_rows(lines: Iterable[str], separator: str, path: Path, first: int) -> Iterator[Row]:
    ended_lines = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(ended_lines, delimiter=separator, strict=True, skipinitialspace=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        problem = f'has a stray or unclosed quote ({error}); quote the cell, and double its "'
        raise StrayQuote(Line(path, number), problem) from None


class _LooseRows:
    """Splits a TSV file, whose quotes may be markup or text.

    Spreadsheets quote the cells of a TSV, but most programs write quotes as they are. So a quote
    is markup only if it encloses a whole cell, and it takes in a separator or a line end only if
    the lines would not be whole rows without that. No dialect of `csv` reads both.
    """

    def __init__(self, lines: Iterator[str], separator: str, keeps_quotes: bool) -> None:
        self._lines = lines
        self._separator = separator
        self._keeps_quotes = keeps_quotes
        escaped = re.escape(separator)
        # Its groups are the inside of a quoted cell, a bare cell, and the separator after either.
        self._cell = re.compile(rf"(?:{QUOTED.pattern}|([^{escaped}]*))({escaped}|\Z)")
        self._open_quote = re.compile(rf'(?:^|{escaped})"[^"]*(?:""[^"]*)*\Z')
        self._ahead = collections.deque(itertools.islice(lines, _SAMPLE_LINES))
        counts = collections.Counter(line.count(separator) for line in self._ahead)
        del counts[0]
        self._separators_per_row = max(counts, key=lambda n: (counts[n], n), default=0)

    def rows(self, number: int) -> Iterator[Row]:
        """Yields all rows. `number` is that of the first line."""
        while True:
            line = self._ahead.popleft() if self._ahead else next(self._lines, None)
            if line is None:
                return
            cells = line.split(self._separator)
            num_lines = 1
            if '"' in line:
                quoted_cells, num_lines = self._read_quoted(line)
                is_whole_row = len(cells) == self._separators_per_row + 1
                if not is_whole_row or len(quoted_cells) >= len(cells):
                    cells = quoted_cells
            yield number, cells
            number += num_lines

    def _read_quoted(self, line: str) -> tuple[list[str], int]:
        """Returns the cells of the row that starts in `line`, and the number of its lines."""
        record = line
        num_more = 0
        while self._open_quote.search(record) and num_more < _MAX_CELL_LINES:
            if num_more == len(self._ahead):
                following = next(self._lines, None)
                if following is None:
                    break
                self._ahead.append(following)
            if self._is_whole_row(line) and self._is_whole_row(self._ahead[num_more]):
                break
            record += "\n" + self._ahead[num_more]
            num_more += 1
        cells = self._split(record)
        if not cells:
            return self._split(line), 1
        for _ in range(num_more):
            self._ahead.popleft()
        return cells, 1 + num_more

    def _is_whole_row(self, line: str) -> bool:
        return line.count(self._separator) == self._separators_per_row > 0

    def _split(self, record: str) -> list[str]:
        """Returns the cells of one or more lines, or none if a line end stands outside quotes."""
        cells = []
        for match in self._cell.finditer(record):
            inside, bare, separator = match.groups()
            if inside is None:
                if "\n" in bare:
                    return []
                cells.append(bare)
            elif self._keeps_quotes and {'"', self._separator, "\n"}.isdisjoint(inside):
                cells.append(f'"{inside}"')
            else:
                cells.append(inside.replace('""', '"'))
            if not separator:
                break
        return cells
