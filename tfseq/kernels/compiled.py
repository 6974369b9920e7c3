"""The portable time loop under XLA, which compiles one program for each shape that it meets.

Shapes are therefore padded to a few sizes, and all layers of one form and width share a program.
The loops still run only over the real steps.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.portable import Portable
from tfseq.kernels.recurrence import Backward, Chunk, Form, Forward, Recurrence

_PADDED_STEPS = 2 ** np.arange(6, 31, dtype=np.int32)  # 64, 128, 256, ...
_PADDED_ROWS = 2 ** np.array([0, *range(4, 31)], np.int32)  # 1, 16, 32, ...


class Compiled(Portable):
    """A TimeLoop that pads its inputs, runs `Portable` compiled, and cuts the results."""

    name = "portable (XLA)"

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        padded = _run_compiled("forward", cell, chunk, save)
        return Forward(
            outputs=cut_steps(padded.outputs, chunk.mask),
            last=cut_rows(padded.last, chunk.mask),
            operands=[cut_steps(x, chunk.mask) for x in padded.operands],
            saved=padded.saved,
        )

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        d_outputs = pad_steps(d_outputs)
        d_last = pad_rows(d_last)
        padded = _run_compiled("backward", cell, chunk, saved, d_outputs, d_last)
        return Backward(
            d_inputs=cut_steps(padded.d_inputs, chunk.mask),
            d_state=cut_rows(padded.d_state, chunk.mask),
            d_start=cut_rows(padded.d_start, chunk.mask),
            errors=[cut_steps(x, chunk.mask) for x in padded.errors],
            clamped=padded.clamped,
        )


def program_count() -> int:
    """Returns how many programs XLA has compiled for recurrences in this process."""
    return int(_programs().size())


@functools.cache
def _programs() -> Any:
    """Returns the table in which graphs note each function and shape that they run."""
    with tf.init_scope(), tf.device("CPU:0"):
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)


@functools.cache
def _compiled_function(method: str, form: Form) -> Any:
    """Returns Portable's "forward" or "backward" under XLA. The cache lets layers share it."""

    def run(steps: Tensor, matrices: Any, biases: Any, *arguments: Any) -> Any:
        cell = Recurrence(form, matrices, biases)
        return getattr(Portable(steps), method)(cell, *arguments)

    return tf.function(run, jit_compile=True, autograph=False)


def _run_compiled(method: str, cell: Recurrence, chunk: Chunk, *more: Any) -> Any:
    """Calls `Portable.forward` or `Portable.backward` on the padded chunk."""
    padded = Chunk(
        inputs=pad_steps(chunk.inputs),
        state=pad_rows(chunk.state),
        start=pad_rows(chunk.start),
        mask=pad_steps(chunk.mask),
        reset=pad_steps(chunk.reset),
        keep=None if chunk.keep is None else pad_rows(chunk.keep),
    )
    arguments = [tf.shape(chunk.mask)[0], cell.matrices, cell.biases, padded, *more]
    function = _compiled_function(method, cell.form)
    if tf.executing_eagerly():  # A single call does not repay a compilation.
        return function.python_function(*arguments)
    return counted_call(function, arguments, padded.mask)


def counted_call(function: Any, arguments: list[Any], mask: Tensor) -> Any:
    """Calls a compiled function. With each shape of `mask`, it is one more for `program_count`."""
    name = function.get_concrete_function(*arguments).name
    shape = tf.strings.reduce_join(tf.as_string(tf.shape(mask)), separator=" ")
    _programs().insert(tf.strings.join([name, shape], " "), tf.constant(0, tf.int64))
    return function(*arguments)


def pad_steps(x: Tensor) -> Tensor:
    """Pads the first two axes of [T, B, ...]."""
    return _pad(x, [_PADDED_STEPS, _PADDED_ROWS])


def pad_rows(x: Tensor) -> Tensor:
    """Pads the first axis of [B, ...]."""
    return _pad(x, [_PADDED_ROWS])


def pad_rows_and_steps(x: Tensor) -> Tensor:
    """Pads the first two axes of [B, T, ...]."""
    return _pad(x, [_PADDED_ROWS, _PADDED_STEPS])


def _pad(x: Tensor, allowed_sizes: list[np.ndarray]) -> Tensor:
    """Pads each leading axis to its next allowed size, with zeros, which in a mask are padding."""
    num_axes = len(allowed_sizes)
    paddings = [[0, 0]] * x.shape.rank
    for axis, size in enumerate(tf.unstack(tf.shape(x)[:num_axes])):
        allowed = allowed_sizes[axis]
        padded_size = tf.gather(allowed, tf.searchsorted(allowed, [size])[0])
        paddings[axis] = [0, padded_size - size]
    # This op hides the static sizes, so that layers that know different ones share one trace.
    shape = [None] * num_axes + x.shape[num_axes:]
    return tf.raw_ops.PlaceholderWithDefault(input=tf.pad(x, paddings), shape=shape)


def cut_steps(x: Tensor, mask: Tensor) -> Tensor:
    """Undoes `pad_steps` for [T, B, W], given the chunk's own mask."""
    width = x.shape[-1]
    cut = tf.slice(x, [0, 0, 0], tf.concat([tf.shape(mask), [width]], 0))
    return tf.ensure_shape(cut, [*mask.shape, width])


def cut_rows(x: Tensor, mask: Tensor) -> Tensor:
    """Undoes `pad_rows` for [B, W], given the chunk's own mask."""
    width = x.shape[-1]
    cut = tf.slice(x, [0, 0], tf.concat([tf.shape(mask)[1:], [width]], 0))
    return tf.ensure_shape(cut, [mask.shape[1], width])
