"""Splits the lines of a TSV or CSV file into rows of cells."""

import collections
import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.errors import DataError
from tfseq.formats.text import MAX_LINE_BYTES

Row = tuple[int, list[str]]  # The number of its first line, and its cells.

_TAB_CELL = re.compile(r'(?:"((?:[^"]|"")*+)"|([^\t]*))(\t|\Z)')
_OPEN_QUOTE = re.compile(r'(?:^|\t)"(?:[^"]|"")*+\Z')
_MAX_CELL_LINES = 1000

# The limit on a cell belongs to the module, so tfseq raises it in a copy of its own.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE_BYTES)


def read_rows(
    lines: Iterable[str], separator: str, path: Path, first: int = 1, speech: bool = False
) -> Iterator[Row]:
    """Yields the rows that are not blank. `first` is the number of the first line.

    With `speech`, a TSV cell keeps enclosing quotes that no spreadsheet would have needed.
    """
    if separator == " ":
        rows: Iterable[Row] = enumerate((line.split(None, 1) for line in lines), first)
    elif separator == "\t":
        rows = _tab_rows(iter(lines), first, speech)
    else:
        rows = _csv_rows(lines, separator, path, first)
    return (row for row in rows if "".join(row[1]).strip())


def _csv_rows(lines: Iterable[str], separator: str, path: Path, first: int) -> Iterator[Row]:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader, done = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield first + done, cells
            done = reader.line_num
    except csv.Error as error:
        problem = f'has a stray or unclosed quote ({error}); quote the cell, and double its "'
        raise DataError(f"{path}:{first + done}", problem) from None


def _tab_rows(lines: Iterator[str], number: int, speech: bool) -> Iterator[Row]:
    """Spreadsheets quote the cells of a TSV, but most programs write quotes as they are.

    So a quote is markup only if it encloses a whole cell, and it takes in a tab or a line end
    only if the lines would not be whole rows without that.
    """
    ahead = collections.deque(itertools.islice(lines, 200))
    counts = collections.Counter(line.count("\t") for line in ahead if "\t" in line)
    tabs = max(counts, key=lambda n: (counts[n], n), default=1)
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, record, taken = line.split("\t"), line, 0
        if '"' in line:
            while _OPEN_QUOTE.search(record) and taken < _MAX_CELL_LINES:
                ahead.extend(itertools.islice(lines, max(0, taken + 1 - len(ahead))))
                if taken == len(ahead) or ahead[taken].count("\t") == line.count("\t") == tabs:
                    break
                record, taken = f"{record}\n{ahead[taken]}", taken + 1
            if not (quoted := _tab_cells(record, speech)):
                quoted, taken = _tab_cells(line, speech), 0
            cells = cells if len(quoted) < len(cells) == tabs + 1 else quoted
        yield number, cells
        number += 1 + taken
        for _ in range(taken):
            ahead.popleft()


def _tab_cells(record: str, speech: bool) -> list[str]:
    """Returns nothing if a line end stands outside quotes."""
    cells = []
    for match in _TAB_CELL.finditer(record):
        if match[1] is None and "\n" in match[2]:
            return []
        if match[1] is None or (speech and not re.search('["\t\n]', match[1])):
            cells.append(match[0].removesuffix("\t"))
        else:
            cells.append(match[1].replace('""', '"'))
        if not match[3]:
            break
    return cells
