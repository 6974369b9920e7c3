"""Reads cells that list several labels, or that hold a number."""

import contextlib
import json
import math
import re
from collections.abc import Collection, Iterable

from tfseq.core.errors import DataError, show

FLAGS = dict.fromkeys(["", "0", "0.0", "false", "no"], False)
FLAGS |= dict.fromkeys(["1", "1.0", "true", "yes"], True)
MAX_NUMBER = 1e30  # Predictions are float32.

_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def list_cell(labels: Iterable[str]) -> str:
    """Returns a cell that `label_lists` reads as exactly these labels."""
    return json.dumps([*labels], ensure_ascii=False)


def list_separator(cells: Collection[str]) -> str | None:
    """Returns the first of bar, semicolon and comma that any cell without brackets has."""
    plain = "".join(cell for cell in cells if not _is_bracketed(cell))
    return next((mark for mark in "|;," if mark in plain), None)


def label_lists(cells: Iterable[str], separator: str | None) -> list[list[str]]:
    """Reads `a,b`, and lists as JSON, Python and NumPy write them.

    If all are equally long lists of 0 and 1, the labels are the places of the ones.
    """
    lists = [[" ".join(x.split()) for x in _items(cell, separator)] for cell in cells]
    sizes, values = {*map(len, lists)}, {item for items in lists for item in items}
    if len(sizes) == 1 and min(sizes) > 1 and values <= {"0", "1", "0.", "1.", "0.0", "1.0"}:
        return [[str(n) for n, item in enumerate(items) if float(item)] for items in lists]
    return [list(dict.fromkeys(filter(None, items))) for items in lists]


def _is_bracketed(cell: str) -> bool:
    return bool(re.fullmatch(r"""\[.*\]|\(['"].*\)|\{['"].*\}""", cell))


def _items(cell: str, separator: str | None) -> list[str]:
    if not _is_bracketed(cell):
        return cell.split(separator) if separator else [cell]
    with contextlib.suppress(ValueError, RecursionError):
        return list(map(str, json.loads(cell)))
    if cell[1:].lstrip()[0] in "'\"":
        return [re.sub(r"\\(.)", r"\1", match[2]) for match in _QUOTED.finditer(cell)]
    return cell[1:-1].split() if re.fullmatch(r"[\d. ]*", cell[1:-1]) else cell[1:-1].split(",")


def numbers_of(cells: Collection[str], places: dict[str, str]) -> list[float]:
    """A comma is a decimal point, unless it could stand between thousands in every cell."""
    commas = [cell for cell in cells if "," in cell]
    if commas and (all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in cells)):
        problem = f"the comma in {show(commas[0])} may not be a decimal point"
        raise DataError(places[commas[0]], f"{problem}; write numbers as 1234.5")
    found = []
    for cell in cells:
        plain = cell.replace("\u2212", "-")
        found.append(float(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else math.inf)
        if abs(found[-1]) > MAX_NUMBER:
            fix = "mend it, or check `label_column` and `header`"
            raise DataError(places[cell], f"the label {show(cell)} is no usable number; {fix}")
    return found
