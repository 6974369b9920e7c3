"""Splits the lines of a TSV or CSV file into rows of cells."""

import collections
import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError
from tfseq.formats.text import MAX_LINE_BYTES

Row = tuple[int, list[str]]  # The number of its first line, and its cells.

QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"(?!")')
_MAX_CELL_LINES = 1000

# The limit on a cell belongs to the module, so tfseq raises it in a copy of its own.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE_BYTES)


class StrayQuote(DataError):
    """The `csv` module cannot split a line."""


def read_rows(
    lines: Iterable[str], separator: str, path: Path, first: int = 1, speech: bool = False
) -> Iterator[Row]:
    """`first` is the number of the first line.

    With `speech`, a TSV cell keeps enclosing quotes that no spreadsheet would have needed.
    """
    if separator == " ":
        return enumerate((line.split(None, 1) for line in lines), first)
    if separator in ",;|":
        return _csv_rows(lines, separator, path, first)
    return _loose_rows(iter(lines), separator, first, speech)


def all_quoted(lines: Iterable[str], separator: str) -> bool:
    """Whether every cell but the numbers is in quotes, so that no outer quote is text."""
    cells = [cell.strip() for line in lines for cell in line.split(separator)]
    texts = [cell for cell in cells if not re.fullmatch(r"[-\d.]*", cell)]
    return bool(texts) and all(cell[0] == cell[-1] == '"' for cell in texts)


def _csv_rows(lines: Iterable[str], separator: str, path: Path, first: int) -> Iterator[Row]:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader, done = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield first + done, cells
            done = reader.line_num
    except csv.Error as error:
        problem = f'has a stray or unclosed quote ({error}); quote the cell, and double its "'
        raise StrayQuote(f"{path}:{first + done}", problem) from None


def _loose_rows(lines: Iterator[str], tab: str, number: int, speech: bool) -> Iterator[Row]:
    """Spreadsheets quote the cells of a TSV, but most programs write quotes as they are.

    So a quote is markup only if it encloses a whole cell, and it takes in a `tab` or a line end
    only if the lines would not be whole rows without that. No dialect of `csv` reads both.
    """
    cell = re.compile(rf"(?:{QUOTED.pattern}|([^{re.escape(tab)}]*))({re.escape(tab)}|\Z)")
    unclosed = re.compile(rf'(?:^|{re.escape(tab)})"[^"]*(?:""[^"]*)*\Z')

    def split(record: str) -> list[str]:
        """Returns nothing if a line end stands outside quotes."""
        cells = []
        for match in cell.finditer(record):
            if match[1] is None and "\n" in match[2]:
                return []
            as_it_is = match[1] is None or (speech and {'"', tab, "\n"}.isdisjoint(match[1]))
            cells.append(match[0].removesuffix(tab) if as_it_is else match[1].replace('""', '"'))
            if not match[3]:
                break
        return cells

    ahead = collections.deque(itertools.islice(lines, 200))
    counts = collections.Counter(line.count(tab) for line in ahead if tab in line)
    tabs = max(counts, key=lambda n: (counts[n], n), default=0)
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, record, taken = line.split(tab), line, 0
        if '"' in line:
            while unclosed.search(record) and taken < _MAX_CELL_LINES:
                ahead.extend(itertools.islice(lines, max(0, taken + 1 - len(ahead))))
                if taken == len(ahead) or ahead[taken].count(tab) == line.count(tab) == tabs > 0:
                    break
                record, taken = f"{record}\n{ahead[taken]}", taken + 1
            if not (quoted := split(record)):
                quoted, taken = split(line), 0
            cells = cells if len(quoted) < len(cells) == tabs + 1 else quoted
        yield number, cells
        number += 1 + taken
        for _ in range(taken):
            ahead.popleft()
