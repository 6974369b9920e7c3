"""Reads the rows of a Parquet file, a batch at a time, with the values that JSON would have."""

import contextlib
import decimal
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show

_BATCH_ROWS = 1024
_BUFFER_BYTES = 1 << 20  # Without a buffer, each column of a row group is read whole.
_PANDAS_INDEX = "__index_level_"


def is_parquet(magic: bytes) -> bool:
    """Returns whether the first bytes are Parquet's. A text may start with PAR1 too."""
    return magic.startswith((b"PAR1\x15", b"PAR1\x26"))


def parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each row after its number. A missing value is an empty text, as in a CSV file."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        fix = "run `pip install pyarrow`, or save it as CSV"
        raise DataError(path, f"is a Parquet file; {fix}") from None
    try:
        with open(path, "rb") as raw:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            if file.metadata.num_rows == 0:
                raise DataError(path, "has no rows; check the path")
            yield from enumerate(_rows(file, path), 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(path, f"is a damaged Parquet file ({error}); get a new copy") from None


def _rows(file: Any, path: Path) -> Iterator[dict[str, Any]]:
    schema = file.schema_arrow
    names = [name for name in schema.names if not name.startswith(_PANDAS_INDEX)]
    if len(set(names)) < len(names):
        raise DataError(path, f"names a column twice: {show(names)}; rename one")
    class_names = _class_names(schema.metadata or {})
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        columns = [_values(batch.column(name), class_names.get(name, [])) for name in names]
        for values in zip(*columns, strict=True):
            yield dict(zip(names, values, strict=True))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Returns, by column, the names that Hugging Face's `datasets` stores for class numbers."""
    try:
        features = dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}
    class_names = {}
    for column, feature in features.items():
        match feature:
            case {"names": [*names]} | {"feature": {"names": [*names]}} | [{"names": [*names]}]:
                class_names[column] = names
    return class_names


def _values(column: Any, class_names: list[str]) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):
        # Going through its shortest digits keeps 0.1 from becoming 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_temporal(column.type) or pyarrow.types.is_decimal(column.type):
        column = column.cast(pyarrow.string())
    values = [_plain(value, class_names) for value in column.to_pylist()]
    return ["" if value is None else value for value in values]


def _plain(value: Any, class_names: list[str]) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # It is a map.
        value = {str(_plain(key, [])): item for key, item in value}
    if isinstance(value, dict):
        # A struct has the keys of all rows, with nulls for those that this row never had.
        return {key: _plain(item, []) for key, item in value.items() if item is not None}
    if isinstance(value, decimal.Decimal):
        return str(value)
    if isinstance(value, list):
        return [_plain(item, class_names) for item in value]
    if isinstance(value, int) and 0 <= value < len(class_names):
        return class_names[value]
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, bytes):  # Some writers do not mark their strings as text.
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return value
