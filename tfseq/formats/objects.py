"""Turns Python objects into records, and into the content of a file that holds the same data.

DataFrames, series and arrays are known by their methods, so that none of them is imported.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show


def rows_of(given: Any, keys: Sequence[str], place: str) -> Iterator[Any]:
    """Yields the rows of a table as dicts, and the items of anything else as they are.

    A tuple of two or more columns, such as (texts, labels), gets the names `keys`.
    """
    given = given.numpy() if hasattr(type(given), "numpy") else given
    names = getattr(given, "columns", None) if getattr(given, "ndim", 2) == 2 else None
    names = getattr(given, "column_names", None) if hasattr(type(given), "column_names") else names
    names = getattr(getattr(given, "dtype", None), "names", None) if names is None else names
    if isinstance(given, Mapping) or names is not None:
        columns = {name: given[name] for name in (given if names is None else names)}
    elif isinstance(given, tuple) and len(given) == len(keys) > 1 and _are_columns(given):
        columns = {key: _as_array(part) for key, part in zip(keys, given, strict=True)}
    elif (
        isinstance(given, Iterable)
        and not isinstance(given, str | bytes)
        and getattr(given, "shape", None) != ()
    ):
        return map(plain, given)
    else:
        raise DataError(place, f"expected records, a table or a list, got {show(given)}")
    for name, column in columns.items():
        if not _is_column(column):
            raise DataError(place, f"the column {name!r} is {show(column)}; put it in a list")
    if len({*map(len, columns.values())}) > 1:
        sizes = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise DataError(place, f"the columns differ in length: {sizes}")
    rows = zip(*columns.values(), strict=True)
    return (dict(zip(columns, map(plain, row), strict=True)) for row in rows)


def plain(value: Any) -> Any:
    """Returns lists and Python's own scalars. What pandas counts as missing becomes None."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        items = value if isinstance(value, Mapping) else value._asdict()
        return {key: plain(item) for key, item in items.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    value = value.numpy() if hasattr(value, "numpy") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value


def objects_as_json(given: object, keys: Sequence[str], place: str) -> Iterator[bytes]:
    """Yields JSON Lines. A missing value is an empty cell, as it would be in a CSV file."""
    for number, row in enumerate(rows_of(given, keys, place)):
        if isinstance(row, dict) and list(row) == list(range(len(row))):
            row = list(row.values())
        if isinstance(row, dict):
            row = {str(key): "" if value is None else value for key, value in row.items()}
        elif not isinstance(row, list) or not row:
            problem = f"expected a dict, or a pair for {' and '.join(keys)}, got {show(row)}"
            raise DataError(f"{place}[{number}]", problem)
        yield json.dumps(row, default=_text).encode() + b"\n"


def objects_as_text(given: Any, place: str, of_bytes: bool = False) -> Iterator[bytes]:
    """Takes one text, or lines: strings, token lists or a column. `of_bytes` admits numbers."""
    if of_bytes and isinstance(given, np.ndarray) and given.dtype.kind in "iu":
        if given.ndim != 1 or not np.all((given >= 0) & (given < 256)):
            raise DataError(place, "an array of numbers must have one axis, and byte values")
        given = given.astype(np.uint8).tobytes()
    if isinstance(given, str | bytes | bytearray):
        yield given.encode(errors="replace") if isinstance(given, str) else bytes(given)
        return
    for number, row in enumerate(rows_of(given, (), place)):
        if isinstance(row, dict) and (len(row) == 1 or "text" in row):
            row = row["text"] if "text" in row else next(iter(row.values()))
        if isinstance(row, list) and all(isinstance(token, str) for token in row):
            row = " ".join(row)
        if not isinstance(row, str | bytes):
            raise DataError(f"{place}[{number}]", f"expected a line of text, got {show(row)}")
        line = row.encode(errors="replace") if isinstance(row, str) else row
        yield line.removesuffix(b"\n") + b"\n"


def _as_array(column: Any) -> Any:
    """Iterating a DataFrame would give its names, and a tensor is slow to iterate."""
    convert = getattr(column, "to_numpy", None) or getattr(column, "numpy", None)
    return convert() if convert else column


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _are_columns(parts: tuple[Any, ...]) -> bool:
    """A tuple of tuples holds records."""
    return all(_is_column(part) and not isinstance(part, tuple) for part in parts)
