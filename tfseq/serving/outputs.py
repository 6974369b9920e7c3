"""Turns the outputs of a signature into answers: as Python values, as cells, and as JSON."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfseq.core.structs import Tensor

Answer = dict[str, Any]  # The outputs for one input, as Python values.

FLOOR = -1e30  # Stands for minus infinity, which JSON lacks.

_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


def split_rows(outputs: dict[str, Tensor], suffixes: Sequence[str]) -> Iterator[Answer]:
    """Yields each row of a batch of outputs. A sequence is cut to the `length` of its layer.

    `suffixes` are the endings of the names of each layer's outputs; see `Objective.suffix`.
    """
    length_names = {name: "length" + suffix_of(name, suffixes) for name in outputs}
    columns = [plain(np.asarray(x)) for x in outputs.values()]
    for values in zip(*columns, strict=True):
        row = dict(zip(outputs, values, strict=True))
        for name, value in row.items():
            if isinstance(value, list):
                row[name] = value[: row.get(length_names[name])]
        yield row


def suffix_of(name: str, suffixes: Sequence[str]) -> str:
    """The main layer's suffix is empty and fits every name, so the longest match counts."""
    return max((suffix for suffix in suffixes if name.endswith(suffix)), key=len)


def json_line(answer: Answer) -> bytes:
    """Returns an answer as JSON, without a line feed. Infinities and NaN become null."""
    return _as_json(answer).encode(errors="replace")


def _as_json(value: Any) -> str:
    return json.dumps(plain(value, finite=True), ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    """Returns a value as one cell. Lists and dicts are JSON, and None is empty."""
    value = plain(value)
    if value is None:
        return ""
    if isinstance(value, list | dict | bool):
        return _as_json(value)
    return str(value)


def tab_separated(cells: Iterable[Any]) -> bytes:
    """Returns cells as one line, in which their own tabs and line ends are spelled out."""
    return "\t".join(as_text(cell).translate(_ESCAPES) for cell in cells).encode(errors="replace")


def plain(value: Any, finite: bool = False) -> Any:
    """Turns arrays into lists and bytes into text. With `finite`, infinities become None.

    A float32 gets the fewest digits that give it back, so that 0.1 is not 0.10000000149.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32:
        value = value.astype(str).astype(np.float64)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [plain(item, finite) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, finite) for key, item in value.items()}
    if finite and isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def finite(x: np.ndarray) -> np.ndarray:
    """Replaces minus infinity by FLOOR, and infinity by -FLOOR."""
    if x.dtype.kind != "f" or not np.count_nonzero(np.isinf(x)):
        return x
    return np.nan_to_num(x, nan=np.nan, posinf=-FLOOR, neginf=FLOOR)
