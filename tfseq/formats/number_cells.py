"""Reads cells that hold a number. All cells of a data set have the same decimal mark."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

from tfseq.core.errors import DataError, Place, show

DecimalMark = Literal[".", ","]

MAX_NUMBER = 1e30  # Predictions are float32.

_MARK_NAMES = {".": "point", ",": "comma"}
# Under each decimal mark, these may stand between thousands.
_GROUP_MARKS = {".": ", '\u2019", ",": ". '\u2019"}


def _number_pattern(decimal: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{_GROUP_MARKS[decimal]}])\d{{3}}(?:\1\d{{3}})*"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{digits})(?:[eE][-+]?\d+)?")


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in _MARK_NAMES}


def is_number(cell: str) -> bool:
    """Returns whether a cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def numbers_of(
    cells: Collection[str],
    places: Mapping[str, Place],
    decimal: DecimalMark | None = None,
    separator: str | None = None,
    trained: str | None = None,
) -> list[float]:
    """Returns the number in each cell.

    Args:
        places: Where each cell first stands.
        decimal: The user's option. With None, the cells must show which mark they have.
        separator: That of the table's cells. It is empty for a format such as JSON, whose cells
            may be numbers already. With None, a point is never in doubt.
        trained: The decimal mark of the training data, if this is other data.
    """
    for cell in cells:
        if not is_number(cell):
            raise _unusable(cell, places[cell])
    mark = decimal or shown_mark(cells) or _assumed_mark(cells, places, separator, trained)
    plain_digits = str.maketrans(mark + "\N{MINUS SIGN}", ".-", _GROUP_MARKS[mark])
    numbers = []
    for cell in cells:
        if not _NUMBERS[mark].fullmatch(cell):
            problem = f"{show(cell)} is no number, if the decimal mark is a {_MARK_NAMES[mark]}"
            fix = "write all numbers alike, and check `decimal`"
            raise DataError(places[cell], f"{problem}; {fix}", setting="decimal")
        number = float(cell.translate(plain_digits))
        if abs(number) > MAX_NUMBER:
            raise _unusable(cell, places[cell])
        numbers.append(number)
    return numbers


def _unusable(cell: str, place: Place) -> DataError:
    problem = f"the label {show(cell)} is no usable number"
    fix = "mend it, or check `label_column` and `header`"
    return DataError(place, f"{problem}; {fix}", setting="label_column")


def shown_mark(cells: Collection[str]) -> str | None:
    """Returns the mark of the first cell that has only one reading, such as 2,5 or 1,250.75."""
    for cell in cells:
        marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
    return None


def _assumed_mark(
    cells: Collection[str], places: Mapping[str, Place], separator: str | None, trained: str | None
) -> str:
    """Returns the point for cells that show no decimal mark, unless that is in doubt."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    # Every mark has three digits after it. A program that writes 1.250 with a decimal point also
    # writes 950.000, and spreadsheets take semicolons where the decimal mark is a comma.
    doubtful = [cell for cell in marked if "," in cell]
    has_whole_numbers = len(marked) < len(cells)
    # A true number in JSON or a workbook comes without zeros at its end.
    are_typed = separator or (separator == "" and any(cell.endswith("0") for cell in marked))
    if separator == ";" or trained == "," or (are_typed and has_whole_numbers):
        doubtful = marked
    if doubtful:
        cell = doubtful[0]
        name = "comma" if "," in cell else "point"
        problem = f"the {name} in {show(cell)} may not be a decimal point, but mark thousands"
        fix = "set `decimal` to the table's decimal mark, '.' or ','"
        raise DataError(places[cell], f"{problem}; {fix}", setting="decimal")
    return "."
