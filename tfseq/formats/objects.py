"""Turns Python objects into records, and into the content of a file that holds the same data.

DataFrames, series and arrays are known by their methods, so that none of them is imported.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show


def rows_of(data: Any, keys: Sequence[str], place: str) -> Iterator[Any]:
    """Yields the rows of a table as dicts, and the items of anything else as they are.

    A tuple of two or more columns, such as (texts, labels), gets the names `keys`.
    """
    if hasattr(type(data), "numpy"):  # It is a tensor.
        data = data.numpy()
    columns = _columns_of(data, keys)
    if columns is not None:
        _check_columns(columns, place)
        rows = zip(*columns.values(), strict=True)
        return (dict(zip(columns, map(plain, row), strict=True)) for row in rows)
    is_scalar = isinstance(data, str | bytes) or getattr(data, "shape", None) == ()
    if is_scalar or not isinstance(data, Iterable):
        raise DataError(place, f"expected records, a table or a list, got {show(data)}")
    return map(plain, data)


def _columns_of(data: Any, keys: Sequence[str]) -> dict[Any, Any] | None:
    """Returns the columns of a table by name, or None if `data` is no table."""
    names = _column_names(data)
    if names is not None:
        return {name: data[name] for name in names}
    if isinstance(data, Mapping):
        return dict(data)
    has_one_per_key = isinstance(data, tuple) and len(data) == len(keys) > 1
    # A tuple of tuples holds records.
    if has_one_per_key and all(_is_column(part) and not isinstance(part, tuple) for part in data):
        return {key: _as_array(part) for key, part in zip(keys, data, strict=True)}
    return None


def _column_names(data: Any) -> Any:
    names = None
    if hasattr(type(data), "column_names"):  # Arrow's tables and Hugging Face's data sets.
        names = data.column_names
    elif getattr(data, "ndim", 2) == 2:  # A DataFrame. A series may have an item called "columns".
        names = getattr(data, "columns", None)
    if names is None:  # NumPy's structured arrays.
        names = getattr(getattr(data, "dtype", None), "names", None)
    return names


def _check_columns(columns: dict[Any, Any], place: str) -> None:
    for name, column in columns.items():
        if not _is_column(column):
            raise DataError(place, f"the column {name!r} is {show(column)}; put it in a list")
    if len({len(column) for column in columns.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise DataError(place, f"the columns differ in length: {sizes}")


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _as_array(column: Any) -> Any:
    """Converts a DataFrame, whose items would be its names, and a tensor, whose items are slow."""
    if hasattr(column, "to_numpy"):
        return column.to_numpy()
    if hasattr(column, "numpy"):
        return column.numpy()
    return column


def plain(value: Any) -> Any:
    """Returns lists and Python's own scalars. What pandas counts as missing becomes None."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    if hasattr(value, "numpy"):
        value = value.numpy()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):  # Its own order may differ between processes.
        return sorted(map(plain, value), key=str)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType") or value != value:  # NaN differs from itself.
        return None
    return value


def objects_as_json(data: object, keys: Sequence[str], place: str) -> Iterator[bytes]:
    """Yields JSON Lines. A missing value is an empty cell, as it would be in a CSV file."""
    for number, row in enumerate(rows_of(data, keys, place)):
        has_unnamed_columns = isinstance(row, dict) and list(row) == list(range(len(row)))
        if has_unnamed_columns:
            row = list(row.values())
        if isinstance(row, dict):
            row = {str(key): "" if value is None else value for key, value in row.items()}
        elif not isinstance(row, list) or not row:
            problem = f"expected a dict, or a pair for {' and '.join(keys)}, got {show(row)}"
            raise DataError(f"{place}[{number}]", problem)
        yield json.dumps(row, default=_as_string).encode() + b"\n"


def objects_as_text(data: Any, place: str, of_bytes: bool = False) -> Iterator[bytes]:
    """Yields the content of a text file.

    `data` is one text, or lines: strings, lists of tokens, or a column. With `of_bytes`, it may
    also be an array of byte values.
    """
    if of_bytes and isinstance(data, np.ndarray) and data.dtype.kind in "iu":
        if data.ndim != 1 or not np.all((data >= 0) & (data < 256)):
            raise DataError(place, "an array of numbers must have one axis, and byte values")
        data = data.astype(np.uint8).tobytes()
    if isinstance(data, str | bytes | bytearray):
        yield _as_bytes(data)
        return
    for number, row in enumerate(rows_of(data, (), place)):
        if isinstance(row, dict) and "text" in row:
            row = row["text"]
        elif isinstance(row, dict) and len(row) == 1:
            row = next(iter(row.values()))
        if isinstance(row, list) and all(isinstance(token, str) for token in row):
            row = " ".join(row)
        if not isinstance(row, str | bytes):
            raise DataError(f"{place}[{number}]", f"expected a line of text, got {show(row)}")
        line = row.encode(errors="replace") if isinstance(row, str) else row
        yield line.removesuffix(b"\n") + b"\n"


def _as_bytes(text: str | bytes | bytearray) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else bytes(text)


def _as_string(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
