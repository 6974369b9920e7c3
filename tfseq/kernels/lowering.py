"""Restates single TensorFlow ops that LiteRT's converter refuses, or gets wrong, in builtin ones.

The converter shows `lowered` each op as it is traced. So these rules reach every layer, a user's
own too, and no layer has to avoid a spelling such as x[:, None].
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor

_Rule = Callable[[tf.Operation], Tensor | None]

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772
_INDEX_BITS = 31
# Formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7.
_ERF_SLOPE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)

# These ops are mostly part of a GELU, for which the converter has a fast op if they stay.
LAST_RESORTS = ("Erf", "Erfc")


def lowered(op: tf.Operation, as_last_resort: bool) -> Tensor | None:
    """Returns what stands for the op's output, or None if the op can stay."""
    rule = _RULES.get(op.type)
    if op.type in LAST_RESORTS and not as_last_resort:
        return None
    replacement = rule(op) if rule else None
    if replacement is not None:
        replacement.set_shape(op.outputs[0].shape)
    return replacement


def sums_over_time(op: tf.Operation) -> bool:
    """Says whether the op adds floats along a free axis, in an order that may follow its size."""
    if not op.inputs or not op.inputs[0].dtype.is_floating or not op.inputs[0].shape.rank:
        return False
    shape = op.inputs[0].shape
    if op.type in ("Softmax", "LogSoftmax"):
        return shape[-1] is None
    if op.type in ("Sum", "Mean"):
        axes = tf.get_static_value(op.inputs[1])
        return axes is None or any(shape[int(axis)] is None for axis in np.ravel(axes))
    if op.type == "BatchMatMulV2":
        return shape[-2 if op.get_attr("adj_x") else -1] is None
    return op.type == "Einsum"


def _identity(op: tf.Operation) -> Tensor:
    return tf.identity(op.inputs[0])


def _slice_with_new_axes(op: tf.Operation) -> Tensor | None:
    """Adds the axes of x[:, None] first. The converter can do that only for a fixed shape."""
    new_axes = op.get_attr("new_axis_mask")
    ellipsis = op.get_attr("ellipsis_mask")
    if not new_axes:
        return None
    x, begin, end, strides = op.inputs
    count = begin.shape[0]
    places = [place for place in range(count) if new_axes >> place & 1]
    first_after_ellipsis = ellipsis.bit_length() if ellipsis else count
    for place in places:
        if place < first_after_ellipsis:
            x = tf.expand_dims(x, place)
    for place in reversed(places):
        if place >= first_after_ellipsis:
            x = tf.expand_dims(x, place - count)

    from_start = op.get_attr("begin_mask") | new_axes
    to_end = op.get_attr("end_mask") | new_axes
    takes_all = (from_start & to_end) | ellipsis == (1 << count) - 1
    if takes_all and np.all(tf.get_static_value(strides) == 1):
        return x
    shrunk = op.get_attr("shrink_axis_mask")
    return tf.strided_slice(x, begin, end, strides, from_start, to_end, ellipsis, 0, shrunk)


def _reshape(op: tf.Operation) -> Tensor | None:
    """Gives a constant shape where one -1 will do, which LiteRT's fast kernels demand."""
    shape = op.outputs[0].shape
    if shape.rank is None or shape.as_list().count(None) != 1 or 0 in shape:
        return None
    return tf.reshape(op.inputs[0], [-1 if size is None else size for size in shape])


def _softplus(op: tf.Operation) -> Tensor:
    """The converter's own log(1 + exp(x)) overflows."""
    x = op.inputs[0]
    return tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x)))


def _softsign(op: tf.Operation) -> Tensor:
    x = op.inputs[0]
    return x / (1 + tf.abs(x))


def _selu(op: tf.Operation) -> Tensor:
    x = op.inputs[0]
    return _SELU_SCALE * (tf.nn.relu(x) + _SELU_ALPHA * (tf.exp(tf.minimum(x, 0)) - 1))


def _erf(op: tf.Operation) -> Tensor:
    x = op.inputs[0]
    t = 1 / (1 + _ERF_SLOPE * tf.abs(x))
    series = 0.0
    for coefficient in _ERF_COEFFICIENTS:
        series = (series + coefficient) * t
    magnitude = 1 - series * tf.exp(-x * x)
    erf = tf.where(x < 0, -magnitude, magnitude)
    return erf if op.type == "Erf" else 1 - erf


def _roll(op: tf.Operation) -> Tensor | None:
    x, shift, axis = op.inputs
    axis = tf.get_static_value(axis)
    if axis is None or np.ndim(axis):
        return None
    size = tf.shape(x)[int(axis)]
    return tf.gather(x, (tf.range(size) - tf.cast(shift, tf.int32)) % size, axis=int(axis))


def _search_sorted(op: tf.Operation) -> Tensor:
    """Finds the places of values [B, M] in sorted rows [B, N], bit by bit from the highest."""
    rows, values = op.inputs
    size = tf.shape(rows)[1]
    comes_before = tf.less if op.type == "LowerBound" else tf.less_equal

    def try_bit(bit: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        further = places + bit
        passed = tf.gather(rows, tf.minimum(further, size) - 1, batch_dims=1)
        places = tf.where((further <= size) & comes_before(passed, values), further, places)
        places.set_shape(values.shape)
        return bit // 2, places

    powers = 2 ** np.arange(_INDEX_BITS, dtype=np.int32)
    highest_bit = tf.reduce_max(tf.where(powers <= size, powers, 0))
    start = (highest_bit, tf.zeros_like(values, tf.int32))
    _, places = tf.while_loop(lambda bit, _: bit > 0, try_bit, start)
    return tf.cast(places, op.get_attr("out_type"))


_RULES: dict[str, _Rule] = {
    "EnsureShape": _identity,
    "Erf": _erf,
    "Erfc": _erf,
    "LowerBound": _search_sorted,
    "Reshape": _reshape,
    "Roll": _roll,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "StridedSlice": _slice_with_new_axes,
    "UpperBound": _search_sorted,
}
