"""A signature as a server needs it: with checked inputs, and with outputs that JSON can hold."""

from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.lite.graphs import Spec, specs_of
from tfseq.lite.predictor import LitePredictor
from tfseq.serving.batches import RowTooLong
from tfseq.serving.outputs import finite
from tfseq.serving.padding import Arrays

# For each kind of NumPy type, the kinds of values that it takes.
_ACCEPTED_KINDS = {"f": "fiu", "i": "iu", "b": "b"}


class Signature:
    """Maps arrays like `inputs` to the outputs of the SavedModel's signature with this name.

    Strings are arrays of bytes objects. A row that is past a limit raises DataError.
    """

    def __init__(self, predictor: LitePredictor, name: str) -> None:
        self.name = name
        self.inputs = specs_of(predictor.manifest["signatures"][name])
        self._predictor = predictor

    def __call__(self, /, **arrays: Any) -> Arrays:
        if arrays.keys() != self.inputs.keys():
            problem = f"takes {', '.join(self.inputs)}, but got {', '.join(arrays) or 'nothing'}"
            raise DataError(self.name, problem)
        request = {name: _checked(arrays[name], spec, name) for name, spec in self.inputs.items()}
        if len({len(x) for x in request.values()}) > 1:
            raise DataError(self.name, "its inputs differ in their rows; give each row all inputs")
        try:
            for problem, rows in self._predictor.faults(self.name, request).items():
                if np.count_nonzero(rows):  # For a few rows, this is faster than `any`.
                    raise RowTooLong(int(rows.argmax()), problem)
            outputs = self._predictor.ask(self.name, request)
        except RowTooLong as error:
            raise DataError(f"row {error.row + 1:,}", error.problem) from None
        return {name: finite(x) for name, x in outputs.items()}


def _checked(value: Any, spec: Spec, name: str) -> np.ndarray:
    """Returns the value as an array like `spec`, or raises DataError."""
    array = _strings(value, name) if spec.dtype == object else _numbers(value, spec.dtype, name)
    fits = array.ndim == len(spec.shape) and all(
        wanted in (None, size) for wanted, size in zip(spec.shape, array.shape, strict=True)
    )
    if not fits:
        raise DataError(name, f"expected the shape {list(spec.shape)}, got {list(array.shape)}")
    return array


def _strings(value: Any, name: str) -> np.ndarray:
    array = np.array(value, object)
    items = array.reshape(-1)
    for number, item in enumerate(items):
        if isinstance(item, str):
            items[number] = item.encode(errors="replace")
        elif not isinstance(item, bytes):
            raise DataError(name, f"expected strings, got {show(item)}")
    return items.reshape(array.shape)


def _numbers(value: Any, dtype: np.dtype, name: str) -> np.ndarray:
    try:
        given = np.asarray(value)
    except ValueError:
        raise DataError(name, "has rows of unequal length; pad them") from None
    if given.size and given.dtype.kind not in _ACCEPTED_KINDS[dtype.kind]:
        raise DataError(name, f"expected {dtype}, got {show(value)}")
    array = given.astype(dtype, copy=False)
    if dtype.kind == "i" and not np.array_equal(array, given):
        raise DataError(name, f"has a number that does not fit {dtype}")
    return array
