"""TF Serving's JSON for a request to predict, and for its answer.

A request has either "instances", a list of rows, or "inputs", a tensor for each name. The answer
has "predictions" or "outputs" in the same layout. A single input or output needs no name.
"""

import base64
import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfseq.core.errors import DataError, show, unknown
from tfseq.lite.server.signatures import Signature, num_rows
from tfseq.serving.padding import Arrays

MODEL_PATH = "/v1/models/tfseq"
DEFAULT_PORT = 8501

_BINARY_SUFFIX = "_bytes"  # Outputs with such a name are sent as base64.
_TYPE_NAMES = {"O": "DT_STRING", "float32": "DT_FLOAT", "int32": "DT_INT32", "int64": "DT_INT64"}


class Query(NamedTuple):
    """A checked request. `by_rows` says whether it came as "instances"."""

    signature: str
    inputs: Arrays
    by_rows: bool


def read_query(body: bytes, signatures: Mapping[str, Signature], max_rows: int) -> Query:
    """Raises a DataError for any request that does not fit its signature."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        fix = 'send {"instances": [...]}, with a file as {"b64": its base64}'
        raise DataError("request", f"is not JSON ({error}); {fix}") from None
    if not isinstance(content, dict) or ("instances" in content) == ("inputs" in content):
        raise DataError("request", 'must be an object with either "instances" or "inputs"')
    name = content.get("signature_name") or "serving_default"
    if not isinstance(name, str) or name not in signatures:
        raise DataError("signature_name", unknown("signature", name, signatures))
    specs = signatures[name].inputs

    by_rows = "instances" in content
    if by_rows:
        columns = _columns_of(content["instances"], specs, max_rows)
    else:
        columns = _named(content["inputs"], specs, "inputs")
    inputs = {key: _array(column, specs[key], key, max_rows) for key, column in columns.items()}
    sizes = {key: len(array) for key, array in inputs.items()}
    if len(set(sizes.values())) > 1:
        raise DataError("inputs", f"have different numbers of rows: {show(sizes, 200)}")
    return Query(name, inputs, by_rows)


def _columns_of(instances: Any, specs: Mapping[str, Any], max_rows: int) -> dict[str, list[Any]]:
    _check_rows(instances, "instances", max_rows)
    rows = [_named(row, specs, f"instances[{number}]") for number, row in enumerate(instances)]
    return {key: [row[key] for row in rows] for key in specs}


def _check_rows(rows: Any, place: str, max_rows: int) -> None:
    if not isinstance(rows, list) or not rows:
        raise DataError(place, f"must be a list with at least one row, but is {show(rows)}")
    if len(rows) > max_rows:
        problem = f"has {len(rows):,} rows, and the limit is {max_rows:,}"
        raise DataError(place, f"{problem}; send several requests, or raise --max_rows")


def _named(value: Any, specs: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Returns a value for each of the signature's inputs."""
    has_names = isinstance(value, dict) and value.keys() != {"b64"}
    if not has_names and len(specs) == 1:
        return dict.fromkeys(specs, value)
    if not has_names or value.keys() != specs.keys():
        problem = f"must be an object with exactly these inputs: {', '.join(specs)}"
        raise DataError(place, f"{problem}; it is {show(value)}")
    return value


def _array(column: Any, spec: Any, name: str, max_rows: int) -> np.ndarray:
    """Returns nested lists as an array with the type and the shape of `spec`."""
    _check_rows(column, name, max_rows)
    shape = []
    values = [column]
    for size in spec.shape:
        if not all(isinstance(value, list) for value in values):
            raise DataError(name, f"must have {len(spec.shape)} levels of lists, rows included")
        lengths = {len(value) for value in values}
        if len(lengths) > 1:
            raise DataError(name, "has lists of different lengths; pad them to one")
        shape.append(lengths.pop() if lengths else size or 0)
        if size not in (None, shape[-1]):
            raise DataError(name, f"has lists of {shape[-1]} values, but the model takes {size}")
        values = [item for value in values for item in value]

    dtype = np.dtype(spec.dtype)
    if dtype.kind == "O":
        values = [_string(value, name) for value in values]
    else:
        _check_numbers(values, dtype, name)
    return np.array(values, dtype).reshape(shape)


def _string(value: Any, name: str) -> bytes:
    if isinstance(value, dict) and isinstance(value.get("b64"), str):
        try:
            return base64.b64decode(value["b64"], validate=True)
        except ValueError:
            problem = f"{show(value['b64'])} is not valid base64"
            raise DataError(name, f"{problem}; send it whole, and without line breaks") from None
    if isinstance(value, str):
        with contextlib.suppress(UnicodeEncodeError):
            return value.encode()
    raise DataError(name, f'must be valid text or {{"b64": ...}}, but has {show(value)}')


def _check_numbers(values: list[Any], dtype: np.dtype, name: str) -> None:
    types: tuple[type, ...] = (int,)
    if dtype.kind == "f":
        types = (int, float)
        limit = float(np.finfo(dtype).max)
    else:
        limit = np.iinfo(dtype).max
    for value in values:
        if type(value) not in types or not abs(value) <= limit:  # NaN is not within it either.
            raise DataError(name, f"must have numbers of type {dtype}, but has {show(value)}")


def answer_body(query: Query, outputs: Arrays) -> bytes:
    columns = {}
    for name, array in outputs.items():
        if array.dtype.kind == "f" and np.isnan(array).any():  # JSON has no such number.
            raise DataError("request", f"makes {name} overflow; send numbers of the usual size")
        columns[name] = _json_values(array, name.endswith(_BINARY_SUFFIX))

    content: Any
    if len(columns) == 1:
        [content] = columns.values()
    elif query.by_rows:
        content = []
        for number in range(num_rows(outputs)):
            content.append({name: column[number] for name, column in columns.items()})
    else:
        content = columns
    return json.dumps({"predictions" if query.by_rows else "outputs": content}).encode()


def _json_values(array: np.ndarray, is_binary: bool) -> list[Any]:
    if array.dtype.kind == "f":  # A float32 gets the fewest digits that give it back.
        return array.astype("S24").astype(np.float64).tolist()
    if array.dtype.kind != "O":
        return array.tolist()
    values = np.empty(math.prod(array.shape), object)
    for number, value in enumerate(array.flat):
        if is_binary:
            values[number] = {"b64": base64.b64encode(value).decode()}
        else:
            values[number] = value.decode(errors="replace")
    return values.reshape(array.shape).tolist()


def describe(signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """Returns the inputs of each signature, as TF Serving's metadata has them."""
    descriptions = {}
    for name, signature in signatures.items():
        inputs = {}
        for key, spec in signature.inputs.items():
            dtype = np.dtype(spec.dtype)
            type_name = _TYPE_NAMES["O" if dtype.kind == "O" else dtype.name]
            sizes = [{"size": str(-1 if size is None else size)} for size in spec.shape]
            inputs[key] = {"dtype": type_name, "tensor_shape": {"dim": sizes}}
        descriptions[name] = {"inputs": inputs}
    return {"signature_def": {"signature_def": descriptions}}
