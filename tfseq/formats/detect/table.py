"""Opens any table: it finds the kind of file, the separator and the header."""

import collections
import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tfseq.core.errors import DataError, show
from tfseq.formats import records
from tfseq.formats.delimited import Row, StrayQuote, all_quoted, read_rows
from tfseq.formats.detect.header import find_header
from tfseq.formats.table import SAMPLE, Role, Table, filled_cells, json_table
from tfseq.formats.text import TextFile
from tfseq.formats.workbook import workbook_rows

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}


def open_table(
    file: TextFile,
    roles: Sequence[Role],
    separator: str | None = None,
    header: bool | None = None,
    labels: Collection[str] = (),
    speech: bool = False,
) -> Table:
    """`labels` are those of the training data. With `speech`, every cell may be a sentence."""
    path, least, lines = file.path, 1 + speech, file.first_lines()
    kind, skip = "an Excel workbook", 0
    if not file.is_workbook:
        if not file.head.strip():
            raise DataError(path, "is empty; check the path")
        if not separator and (found := records.json_kind(file)):
            return json_table(file, found)
        if file.head.split(None, 1)[0] == "{":
            raise DataError(path, "is one JSON object; write an array of them, or one per line")
        hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])  # Excel's own mark.
        skip, separator = bool(hint), "\t" if separator == "\\t" else separator
        separator = separator or (hint[1] if hint else _find_separator(lines, path, roles, least))
        kind = f"separated by {SEPARATORS.get(separator, repr(separator))}"
        speech = speech and not all_quoted(lines, separator)

    def read(lines: Iterable[str]) -> Iterator[Row]:
        if file.is_workbook:
            return workbook_rows(path)
        return read_rows(
            itertools.islice(lines, skip, None), str(separator), path, 1 + skip, speech
        )

    rows = _sample(read(lines))
    names, width, start = None, _usual_width(rows), 0
    if (place := find_header(rows, width, roles, header, labels, least)) is not None:
        (start, names), rows = rows[place], rows[place + 1 :]
        names = [name.strip() for name in names]
        if len(rows) > 2 and all(filled_cells(cells) == len(names) + 1 for _, cells in rows):
            names.insert(0, "")  # R gives its row names no cell of the header.
        width = filled_cells(names)
    kind += f", header in line {start}" if names else ", no header"
    whole = (cells + [""] * width * file.is_workbook for _, cells in rows)
    sample = [[x.strip() for x in cells[:width]] for cells in whole if len(cells) >= width]

    def below() -> Iterator[Row]:
        return (
            row
            for row in read(file.lines())
            if row[0] > start and (width == 1 or "".join(row[1]).strip())
        )

    return Table(path, kind, names, width, sample, below, separator)


def _find_separator(lines: list[str], path: Path, roles: Sequence[Role], least: int) -> str:
    """Returns the one that gives a header, or else tabs, or the one that splits most evenly."""
    shares = {}
    for separator in SEPARATORS:
        rows = _sample(read_rows(lines, separator, path))
        width = _usual_width(rows)
        if find_header(rows, max(2, width), roles, least=least) is not None:
            return separator
        if width > 1:
            shares[separator] = sum(len(cells) == width for _, cells in rows) / len(rows)
    best = [separator for separator, share in shares.items() if share == max(shares.values())]
    if "\t" in shares or len(best) == 1:  # Texts are full of commas, but seldom hold tabs.
        return "\t" if "\t" in shares else best[0]
    problem = f"can be split at {' or '.join(map(repr, best))}; set `separator` to one"
    if not best:
        problem = f"{show(next(filter(str.strip, lines)))} has no tab, comma or semicolon"
        problem += "; set `separator` (' ' splits off the first word)"
    raise DataError(path, problem)


def _sample(rows: Iterator[Row]) -> list[Row]:
    found: list[Row] = []
    with contextlib.suppress(StrayQuote):  # A wrong separator, or a cut cell.
        found.extend(itertools.islice((x for x in rows if "".join(x[1]).strip()), SAMPLE))
    return found


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells, without columns at the end that are always empty."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda n: (counts[n], n), default=0)
    return max((filled_cells(cells) for _, cells in rows if len(cells) == width), default=0)
