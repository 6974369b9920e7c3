"""Tells from static shapes and attributes whether an op keeps to the rows of its input.

A tensor holds rows if it is [B], or [B, width] with any further axes of size 1 before the last.
"""

import re
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.traced.program import Unsupported

_MANY_ROWS = 1 << 31  # More than any index in a graph, so a slice that drops rows shows that.


def width_of(x: Tensor) -> int:
    """Returns the width of a tensor that holds rows."""
    if x.dtype not in (tf.float32, tf.bool):
        raise Unsupported(f"values of type {x.dtype.name}")
    if x.shape.rank == 1:
        return 1
    if not x.shape.rank or not x.shape[-1] or sum(size != 1 for size in x.shape[:-1]) > 1:
        raise Unsupported(f"a tensor of shape {x.shape}")
    return int(x.shape[-1])


def check_last_axis(op: tf.Operation, x: Tensor, axis: Tensor) -> None:
    """Checks that the op works along the columns of x."""
    axes = np.ravel(_static(op, axis)).tolist()
    if x.shape.rank < 2 or axes not in ([-1], [x.shape.rank - 1]):
        raise Unsupported(f"the op {op.type} across rows")


def first_column(op: tf.Operation) -> int:
    """Returns where a StridedSlice begins, which must take adjacent columns of all rows."""
    x = op.inputs[0]
    shape = x.shape.as_list()
    rows_axis = next((axis for axis, size in enumerate(shape[:-1]) if size != 1), 0)
    shape[rows_axis] = _MANY_ROWS
    sliced = np.broadcast_to(np.arange(width_of(x)), shape)[_index(op)]
    if sliced.size != _MANY_ROWS * width_of(op.outputs[0]):
        raise Unsupported("a slice across rows")
    return int(sliced.flat[0])


def _index(op: tf.Operation) -> tuple[Any, ...]:
    """Returns a StridedSlice as the index that Python would write."""
    begins, ends, strides = (_static(op, x) for x in op.inputs[1:])
    if np.any(strides != 1):
        raise Unsupported("a slice with a stride")
    index: list[Any] = []
    for place, (begin, end) in enumerate(zip(begins, ends, strict=True)):
        bit = 1 << place
        if op.get_attr("ellipsis_mask") & bit:
            index.append(...)
        elif op.get_attr("new_axis_mask") & bit:
            index.append(None)
        elif op.get_attr("shrink_axis_mask") & bit:
            index.append(begin)
        else:
            start = None if op.get_attr("begin_mask") & bit else begin
            stop = None if op.get_attr("end_mask") & bit else end
            index.append(slice(start, stop))
    return tuple(index)


def transposes_matrix(op: tf.Operation) -> bool:
    """Says whether a product is x . transpose(matrix). Otherwise it must be x . matrix."""
    if op.type == "MatMul" and not op.get_attr("transpose_a"):
        return bool(op.get_attr("transpose_b"))
    if op.type == "BatchMatMulV2" and not op.get_attr("adj_x"):
        return bool(op.get_attr("adj_y"))
    if op.type == "Einsum":
        equation = op.get_attr("equation").decode()
        if re.fullmatch(r"(.+)(\w),\2(\w)->\1\3", equation):
            return False
        if re.fullmatch(r"(.+)(\w),(\w)\2->\1\3", equation):
            return True
    raise Unsupported(f"this form of the op {op.type}")


def _static(op: tf.Operation, x: Tensor) -> np.ndarray:
    value = tf.get_static_value(x)
    if value is None:
        raise Unsupported(f"the op {op.type} with computed indices")
    return np.asarray(value)
