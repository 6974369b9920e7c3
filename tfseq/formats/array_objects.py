"""Writes sequences of numbers that are given as Python objects into an .npz file."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.formats.arrays import LENGTH, NUMBER_KINDS, USUAL_KEYS
from tfseq.formats.objects import rows_of


def objects_as_arrays(data: object, place: str) -> bytes:
    """Returns an .npz file for (inputs, targets), or for records with a sequence per data key."""
    columns: dict[str, list[np.ndarray]] = {}
    for number, row in enumerate(rows_of(data, USUAL_KEYS, place)):
        for key, value in _as_record(row).items():
            earlier = columns.setdefault(str(key), [])
            steps = _as_steps(value, earlier)
            if steps is None:
                problem = f"{key!r} is {show(value)}; give numbers, as wide as the first sequence's"
                raise DataError(f"{place}[{number}]", problem)
            earlier.append(steps)
    if not columns:
        return b""

    arrays: dict[str, Any] = {}
    for key, sequences in columns.items():
        filled = [steps for steps in sequences if len(steps)]
        joined = np.concatenate(filled) if filled else np.zeros(0, int)
        arrays[key] = joined.astype(np.float32) if joined.ndim > 1 else joined
        arrays[key + LENGTH] = np.array([len(steps) for steps in sequences])
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def _as_record(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, list) and len(row) == 2:
        return {"data": row[0], "classes": row[1]}
    return {"data": row, "classes": None}


def _as_steps(value: Any, earlier: list[np.ndarray]) -> np.ndarray | None:
    """Returns a sequence as an array, or None unless it is numbers as wide as the earlier ones."""
    try:
        steps = np.atleast_1d(value)
    except ValueError:
        return None
    if steps.dtype.kind not in NUMBER_KINDS:
        return None
    first = next((sequence for sequence in earlier if len(sequence)), steps)
    if len(steps) and steps.shape[1:] != first.shape[1:]:
        return None
    return steps
