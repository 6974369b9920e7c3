"""Checks examples that come as Python objects or as JSON against their fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.core.structs import Field

# Data key -> its steps, as an array [T, *shape] or a list of strings. Without a time axis T is 1.
Example = dict[str, Any]


def checked_example(given: object, fields: Mapping[str, Field], place: str) -> Example:
    """Ids without `classes` are strings. Keys that are no field are passed over."""
    if not isinstance(given, Mapping):
        raise DataError(place, f"expected a dict with the keys {list(fields)}, got {show(given)}")
    example, first = Example(), dict[str, str]()
    for key, field in fields.items():
        if key not in given:
            raise DataError(place, f"lacks {key!r}; it has {show(list(given))}")
        try:
            example[key] = _steps(given[key] if field.time else [given[key]], field)
        except (ValueError, TypeError) as error:
            raise DataError(place, f"{key!r} is {show(given[key])}: {error}") from None
        other = first.setdefault(field.time, key) if field.time else key
        if len(example[other]) != len(example[key]):
            sizes = f"{other!r} has {len(example[other])} steps and {key!r} {len(example[key])}"
            raise DataError(place, f"{sizes}, but they share the time axis {field.time!r}")
    return example


def _steps(value: Any, field: Field) -> Any:
    if field.is_ids and not field.classes:
        tokens = value.split() if isinstance(value, str) else list(value)
        if not all(isinstance(token, str | int | np.integer) for token in tokens):
            raise ValueError("give strings or integers")
        return [str(token).encode(errors="replace") for token in tokens]
    array = np.asarray(value)
    array = array.reshape(0, *filter(None, field.shape)) if array.shape == (0,) else array
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.shape[1:] != field.shape:
        axes = ", ".join(["steps"] * bool(field.time) + list(map(str, field.shape)))
        raise ValueError(f"give numbers of the shape [{axes}]")
    if field.classes and not np.all((array >= 0) & (array < field.classes) & (array % 1 == 0)):
        raise ValueError(f"give whole numbers from 0 to {field.classes - 1}")
    for place in np.argwhere(~(np.abs(array) <= np.finfo(np.float32).max)):
        raise ValueError(f"step {place[0]} holds {array[tuple(place)]}; give finite numbers")
    return array.astype(field.dtype)
