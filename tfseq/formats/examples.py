"""Checks examples that come as Python objects or as JSON against their fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, Place, show
from tfseq.core.structs import Field

# Data key -> its steps, as an array [T, *shape] or a list of strings. Without a time axis T is 1.
Example = dict[str, Any]


def checked_example(record: object, fields: Mapping[str, Field], place: Place) -> Example:
    """Returns the values of a record's fields as steps. Keys that are no field are passed over."""
    if not isinstance(record, Mapping):
        raise DataError(place, f"expected a dict with the keys {list(fields)}, got {show(record)}")
    example: Example = {}
    first_key_of_axis: dict[str, str] = {}
    for key, field in fields.items():
        if key not in record:
            raise DataError(place, f"lacks {key!r}; it has {show(list(record))}")
        steps = record[key] if field.time else [record[key]]
        try:
            if field.is_ids and not field.classes:  # A vocabulary will turn them into ids.
                example[key] = _tokens(steps)
            else:
                example[key] = _numbers(steps, field)
        except (ValueError, TypeError) as error:
            raise DataError(place, f"{key!r} is {show(record[key])}: {error}") from None
        if not field.time:
            continue
        other = first_key_of_axis.setdefault(field.time, key)
        if len(example[other]) != len(example[key]):
            sizes = f"{other!r} has {len(example[other])} steps and {key!r} {len(example[key])}"
            raise DataError(place, f"{sizes}, but they share the time axis {field.time!r}")
    return example


def _tokens(steps: Any) -> list[bytes]:
    tokens = steps.split() if isinstance(steps, str) else list(steps)
    if not all(isinstance(token, str | int | np.integer) for token in tokens):
        raise ValueError("give strings or integers")
    return [str(token).encode(errors="replace") for token in tokens]


def _numbers(steps: Any, field: Field) -> np.ndarray:
    array = np.asarray(steps)
    if array.shape == (0,):  # An empty list does not show the shape of a step.
        array = array.reshape(0, *(size for size in field.shape if size))
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.shape[1:] != field.shape:
        axes = [str(size) for size in field.shape]
        if field.time:
            axes.insert(0, "steps")
        raise ValueError(f"give numbers of the shape [{', '.join(axes)}]")
    if field.classes and not np.all((array >= 0) & (array < field.classes) & (array % 1 == 0)):
        raise ValueError(f"give whole numbers from 0 to {field.classes - 1}")
    is_finite = np.abs(array) <= np.finfo(np.float32).max  # This is false for NaN too.
    if not is_finite.all():
        index = tuple(np.argwhere(~is_finite)[0])
        raise ValueError(f"step {index[0]} holds {array[index]}; give finite numbers")
    return array.astype(field.dtype)
