"""Opens a table of unknown layout. It finds the kind of file, the separator and the header."""

import collections
import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.delimited import Row, StrayQuote, all_quoted, read_rows
from tfseq.formats.detect.header import find_header
from tfseq.formats.records import json_kind
from tfseq.formats.table import SAMPLE, Role, Table, filled_cells, json_table
from tfseq.formats.text import TextFile
from tfseq.formats.workbook import workbook_rows

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}

_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')  # A first line that names the separator.
_MIN_NAMED_ROWS = 3  # Fewer rows could all have a cell too many by mistake.


class _Dialect(NamedTuple):
    """How a file becomes rows. A workbook has no separator."""

    path: Path
    separator: str | None = None
    skipped_lines: int = 0
    keeps_quotes: bool = False

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        if self.separator is None:
            return workbook_rows(self.path)
        lines = itertools.islice(lines, self.skipped_lines, None)
        first_line = 1 + self.skipped_lines
        return read_rows(lines, self.separator, self.path, first_line, self.keeps_quotes)

    def __str__(self) -> str:
        if self.separator is None:
            return "an Excel workbook"
        return f"separated by {SEPARATORS.get(self.separator, repr(self.separator))}"


def open_table(
    file: TextFile,
    roles: Sequence[Role],
    separator: str | None = None,
    header: bool | None = None,
    labels: Collection[str] = (),
    speech: bool = False,
) -> Table:
    """Returns the table in a CSV or TSV file, in JSON records or in a workbook.

    Args:
        roles: The columns that will be read, whose names give a header away.
        separator, header: The options of the data set. None detects them.
        labels: The labels of the training data. A row that has one is no header.
        speech: Whether every cell may be a sentence. Then a header needs two usual names, and
            quotes around a cell may belong to its text.
    """
    if not separator:
        kind = json_kind(file)
        if kind:
            return json_table(file, kind)
    min_names = 2 if speech else 1
    dialect = _find_dialect(file, roles, separator, min_names, speech)
    rows = _sample(dialect.rows(file.first_lines()))
    width = _usual_width(rows)

    names = None
    doubt = None
    header_line = 0
    kind = f"{dialect}, no header"
    index = find_header(rows, width, roles, header, labels, min_names)
    if index is not None:
        header_line, header_cells = rows[index]
        rows = rows[index + 1 :]
        names = [cell.strip() for cell in header_cells]
        if _have_a_cell_more(rows, names):  # R gives its row names no cell of the header.
            names.insert(0, "")
            doubt = _doubt_about_row_names(rows, dialect.separator)
        width = filled_cells(names)
        kind = f"{dialect}, header in line {header_line}"

    sample = []
    for _, cells in rows:
        if file.is_workbook:
            cells = cells + [""] * width
        if len(cells) >= width:
            sample.append([cell.strip() for cell in cells[:width]])

    def all_rows() -> Iterator[Row]:
        return (row for row in dialect.rows(file.lines()) if row[0] > header_line)

    def filled_rows() -> Iterator[Row]:
        for row in dialect.rows(file.lines()):
            line, cells = row
            # In a table of one column, a blank row is an empty text.
            if line > header_line and (width == 1 or "".join(cells).strip()):
                yield row

    return Table(
        file.path,
        kind,
        names,
        width,
        sample,
        filled_rows,
        dialect.separator,
        doubt=doubt,
        all_rows=all_rows,
    )


def _find_dialect(
    file: TextFile, roles: Sequence[Role], separator: str | None, min_names: int, speech: bool
) -> _Dialect:
    if file.is_workbook:
        return _Dialect(file.path)
    if not file.head.strip():
        raise DataError(file.path, "is empty; check the path")
    if file.head.split(None, 1)[0] == "{":
        raise DataError(file.path, "is one JSON object; write an array of them, or one per line")
    lines = file.first_lines()
    hint = _EXCEL_HINT.fullmatch(lines[0])
    if separator == "\\t":
        separator = "\t"
    if not separator:
        separator = hint[1] if hint else _find_separator(lines, file.path, roles, min_names)
    skipped_lines = 1 if hint else 0
    keeps_quotes = speech and not all_quoted(lines, separator)
    return _Dialect(file.path, separator, skipped_lines, keeps_quotes)


def _find_separator(lines: list[str], path: Path, roles: Sequence[Role], min_names: int) -> str:
    """Returns the one that gives a header, or else tabs, or the one that splits most evenly."""
    evenness = {}
    for separator in SEPARATORS:
        rows = _sample(read_rows(lines, separator, path))
        width = _usual_width(rows)
        if find_header(rows, max(2, width), roles, min_names=min_names) is not None:
            return separator
        if width > 1:
            evenness[separator] = sum(len(cells) == width for _, cells in rows) / len(rows)
    if "\t" in evenness:  # Texts are full of commas, but seldom hold tabs.
        return "\t"
    best = [separator for separator in evenness if evenness[separator] == max(evenness.values())]
    if len(best) == 1:
        return best[0]
    if best:
        problem = f"can be split at {' or '.join(map(repr, best))}; set `separator` to one"
    else:
        first_line = next(line for line in lines if line.strip())
        problem = f"{show(first_line)} has no tab, comma or semicolon"
        problem += "; set `separator` (' ' splits off the first word)"
    raise DataError(path, problem, setting="separator")


def _have_a_cell_more(rows: list[Row], names: list[str]) -> bool:
    have_one_more = all(filled_cells(cells) == len(names) + 1 for _, cells in rows)
    return len(rows) >= _MIN_NAMED_ROWS and have_one_more


def _doubt_about_row_names(rows: list[Row], separator: str | None) -> str | None:
    """Describes the doubt, if the rows may as well have a cell that their separator has split."""
    columns = list(zip(*(cells for _, cells in rows), strict=False))
    row_names = columns[0]
    are_names = len(set(row_names)) == len(rows) and not any(" " in name for name in row_names)
    hold_digits = [all(cell.lstrip("-").isdecimal() for cell in cells) for cells in columns]
    has_split_number = separator == "," and (True, True) in itertools.pairwise(hold_digits)
    if are_names and not has_split_number:
        return None
    problem = f"every row has a cell more than the header, such as {show(rows[0][1])}"
    return f"{problem}; quote a number or text that holds the separator, or name the first column"


def _sample(rows: Iterator[Row]) -> list[Row]:
    """Returns the first rows that are not blank."""
    sample = []
    with contextlib.suppress(StrayQuote):  # The separator is wrong, or the head cuts a cell.
        for line, cells in rows:
            if "".join(cells).strip():
                sample.append((line, cells))
            if len(sample) == SAMPLE:
                break
    return sample


def _usual_width(rows: list[Row]) -> int:
    """Returns the commonest number of cells, without columns at the end that are always empty."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    commonest = max(counts, key=lambda width: (counts[width], width), default=0)
    return max((filled_cells(cells) for _, cells in rows if len(cells) == commonest), default=0)
