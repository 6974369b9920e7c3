"""Reads and writes variables by rows, so that a large table is never copied whole."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor

# Once a variable is accessed by rows, TensorFlow copies it for each whole read. So only the
# sizes that embedding tables have are split.
_MAX_UNSPLIT_ELEMENTS = 1 << 24  # 64 MB in float32.
_ELEMENTS_PER_BLOCK = 1 << 20

Rows = Tensor | None  # Row numbers, or None for the whole variable.


def row_blocks(shape: Sequence[int]) -> list[Rows]:
    """Returns consecutive blocks of rows that cover a variable. A small one is a single block."""
    size = math.prod(shape)
    if size <= _MAX_UNSPLIT_ELEMENTS:
        return [None]
    num_rows = shape[0]
    num_blocks = min(num_rows, math.ceil(size / _ELEMENTS_PER_BLOCK))
    return list(np.array_split(np.arange(num_rows), num_blocks))


def read_rows(variable: tf.Variable, ids: Rows) -> Tensor:
    return variable.read_value() if ids is None else variable.sparse_read(ids)


def write_rows(variable: tf.Variable, ids: Rows, values: Tensor) -> None:
    if ids is None:
        variable.assign(values)
    else:
        variable.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(values), ids))


def copies_of(variable: Any) -> Sequence[tf.Variable]:
    """Returns each replica's own tf.Variable behind a Keras, mirrored or plain variable."""
    if not isinstance(variable, tf.Variable):
        variable = variable.value  # A Keras variable wraps TensorFlow's.
    return getattr(variable, "values", [variable])  # A mirrored one has a value per replica.
