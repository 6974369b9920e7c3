"""Reads cells that list several labels, or that hold a number."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Mapping

from tfseq.core.errors import DataError, Place, show

# How a column of flags spells yes and no, in lower case.
FLAGS = dict.fromkeys(["", "0", "0.0", "false", "no"], False)
FLAGS |= dict.fromkeys(["1", "1.0", "true", "yes"], True)
MAX_NUMBER = 1e30  # Predictions are float32.

_ZEROS_AND_ONES = {"0", "1", "0.", "1.", "0.0", "1.0"}
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def list_cell(labels: Iterable[str]) -> str:
    """Returns a cell that `label_lists` reads as exactly these labels."""
    return json.dumps(list(labels), ensure_ascii=False)


def list_separator(cells: Collection[str]) -> str | None:
    """Returns the first of bar, semicolon and comma that any cell without brackets has."""
    unbracketed = "".join(cell for cell in cells if not _is_bracketed(cell))
    for separator in "|;,":
        if separator in unbracketed:
            return separator
    return None


def label_lists(cells: Iterable[str], separator: str | None) -> list[list[str]]:
    """Returns the labels of each cell. It reads `a,b`, and the lists of JSON, Python and NumPy.

    If all are equally long lists of 0 and 1, the labels are the places of the ones.
    """
    lists = []
    for cell in cells:
        lists.append([" ".join(item.split()) for item in _items(cell, separator)])
    if _are_multi_hot(lists):
        return [[str(index) for index, item in enumerate(items) if float(item)] for items in lists]
    return [[label for label in dict.fromkeys(items) if label] for items in lists]


def _are_multi_hot(lists: list[list[str]]) -> bool:
    lengths = {len(items) for items in lists}
    values = {item for items in lists for item in items}
    return len(lengths) == 1 and min(lengths) > 1 and values <= _ZEROS_AND_ONES


def _is_bracketed(cell: str) -> bool:
    return bool(re.fullmatch(r"""\[.*\]|\(['"].*\)|\{['"].*\}""", cell))


def _items(cell: str, separator: str | None) -> list[str]:
    if not _is_bracketed(cell):
        return cell.split(separator) if separator else [cell]
    with contextlib.suppress(ValueError, RecursionError):
        return [str(item) for item in json.loads(cell)]
    inside = cell[1:-1]
    if inside.lstrip().startswith(("'", '"')):  # Python's and NumPy's strings.
        return [re.sub(r"\\(.)", r"\1", match[2]) for match in _QUOTED.finditer(cell)]
    if re.fullmatch(r"[\d. ]*", inside):  # NumPy's numbers.
        return inside.split()
    return inside.split(",")


def numbers_of(cells: Collection[str], places: Mapping[str, Place]) -> list[float]:
    """Returns the number in each cell. `places` says where each cell first stands.

    A comma is a decimal point, unless a cell has a full stop or every comma could be a thousand's.
    """
    with_comma = [cell for cell in cells if "," in cell]
    could_be_thousands = all(_THOUSANDS.fullmatch(cell) for cell in with_comma)
    if with_comma and (could_be_thousands or any("." in cell for cell in cells)):
        problem = f"the comma in {show(with_comma[0])} may not be a decimal point"
        raise DataError(places[with_comma[0]], f"{problem}; write numbers as 1234.5")
    numbers = []
    for cell in cells:
        number = _parse_number(cell)
        if number is None or abs(number) > MAX_NUMBER:
            problem = f"the label {show(cell)} is no usable number"
            fix = "mend it, or check `label_column` and `header`"
            raise DataError(places[cell], f"{problem}; {fix}", setting="label_column")
        numbers.append(number)
    return numbers


def _parse_number(cell: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(cell):
        return None
    return float(cell.replace(",", "."))
