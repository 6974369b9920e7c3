"""Reads the table of an Excel workbook."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.delimited import Row
from tfseq.formats.files import check_expansion
from tfseq.formats.records import cell_of

_ROWS_TO_JUDGE = 100  # The first rows of a sheet show whether it holds a table.


def workbook_rows(path: Path) -> Iterator[Row]:
    """Yields every row of the one sheet with data, with each formula's last result."""
    try:
        import openpyxl
    except ImportError:
        fix = "run `pip install openpyxl`, or save it as CSV"
        raise DataError(path, f"is an Excel workbook; {fix}") from None
    with zipfile.ZipFile(path) as archive, open(path, "rb") as file:
        check_expansion(path, sum(member.file_size for member in archive.infolist()))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _data_sheet(book.worksheets, path)
            for number, values in enumerate(sheet.values, 1):
                yield number, [_cell(value) for value in values]
        except DataError:
            raise
        except Exception as error:  # The library lets those of its parsers through.
            raise DataError(path, f"is a damaged workbook ({error}); save it again") from None


def _data_sheet(sheets: list[Any], path: Path) -> Any:
    """Returns the first visible sheet with content, unless another could as well be the data."""
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state a wrong size.
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if _width(sheet) > 0]
    if not filled:
        return visible[0] if visible else sheets[0]
    first, *others = filled
    # Beside a table of several columns, a sheet of one column holds notes.
    table_width = min(2, _width(first))
    rivals = [sheet.title for sheet in others if _width(sheet) >= table_width]
    if rivals:
        problem = f"has data in the sheets {show([first.title, *rivals], 120)}"
        raise DataError(path, f"{problem}; hide all but one, or save each as a file of its own")
    if others:
        log.info("%s: only the sheet %s is read", path, show(first.title))
    return first


def _width(sheet: Any) -> int:
    """Returns the largest number of cells that one of the first rows fills."""
    rows = itertools.islice(sheet.values, _ROWS_TO_JUDGE)
    counts = [sum(value not in (None, "") for value in row) for row in rows]
    return max(counts, default=0)


def _cell(value: Any) -> str:
    """Returns the text that a CSV file would have for a value."""
    from openpyxl.utils.escape import unescape

    if value is None:
        return ""
    if isinstance(value, str):
        # Excel writes a carriage return as _x000D_. Its escapes are units of UTF-16.
        units = unescape(value).encode("utf-16-le", "surrogatepass")
        value = units.decode("utf-16-le", "replace").replace("\r\n", "\n").replace("\r", " ")
    cell = cell_of({0: value}, 0)
    return cell if cell else str(value)  # A date is no JSON value, so its cell is empty.
