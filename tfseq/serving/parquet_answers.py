"""Writes answers as Parquet, whose columns need their types before the first row is written.

A column may show its type late, as a list of labels does that is empty at first. So the rows wait
in a temporary file, a group at a time, until the types of all of them are known.
"""

import itertools
import json
import os
import tempfile
from collections.abc import Iterable
from typing import IO, Any

from tfseq.serving.outputs import Answer, as_text, json_line

_GROUP_BYTES = 1 << 22  # Rows of about this size, as JSON, are in memory at once.
_MAX_EXACT_IN_FLOAT = 1 << 53  # A float64 would round a larger integer.


def write_parquet(file: IO[bytes], records: Iterable[Answer]) -> None:
    """Writes a row per record. A column whose values have no common type is written as text."""
    import pyarrow
    import pyarrow.parquet

    # The rows wait beside the output, since the usual folder for temporary files may be in memory.
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as waiting:
        waiting.writelines(json_line(record) + b"\n" for record in records)
        waiting.seek(0)
        types: dict[str, Any] = {}
        with_long_integers = set()
        while columns := _next_group(waiting):
            for name, values in columns.items():
                types[name] = _common_type(types.get(name, pyarrow.null()), values)
                if any(isinstance(x, int) and abs(x) > _MAX_EXACT_IN_FLOAT for x in values):
                    with_long_integers.add(name)
        for name, kind in types.items():
            has_no_type = kind is None or pyarrow.types.is_null(kind)
            if has_no_type or (name in with_long_integers and pyarrow.types.is_floating(kind)):
                types[name] = pyarrow.string()
        schema = pyarrow.schema(types)

        waiting.seek(0)
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            while columns := _next_group(waiting):
                arrays = [_array(columns[name], kind) for name, kind in types.items()]
                writer.write_table(pyarrow.table(arrays, schema=schema))


def _next_group(waiting: IO[bytes]) -> dict[str, list[Any]]:
    """Returns the next rows by column, or nothing at the end."""
    records = [json.loads(line) for line in waiting.readlines(_GROUP_BYTES)]
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    return {name: [record[name] for record in records] for name in names}


def _common_type(earlier: Any, values: list[Any]) -> Any:
    """Returns the Arrow type that holds both the `earlier` type and `values`, or else None."""
    import pyarrow

    if earlier is None:
        return None
    try:
        later = pyarrow.array(_without_empty_cells(values)).type
        schemas = [pyarrow.schema({"column": kind}) for kind in (earlier, later)]
        common = pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pyarrow.ArrowException, OverflowError):
        return None
    return None if "struct<>" in str(common) else common  # Parquet has no empty objects.


def _array(values: list[Any], kind: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_string(kind):
        texts = [None if value is None else as_text(value) for value in values]
        return pyarrow.array(texts, pyarrow.string())
    return pyarrow.array(_without_empty_cells(values), kind)


def _without_empty_cells(values: list[Any]) -> list[Any]:
    """Replaces each empty text by None, since among numbers or lists it is a missing value."""
    return [None if value == "" else value for value in values]
