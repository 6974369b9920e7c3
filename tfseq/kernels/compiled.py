"""The portable back end under XLA, which compiles one program for each shape that it meets.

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

_STEPS = 1 << np.arange(6, 31, dtype=np.int32)
_ROWS = 1 << np.array([0, *range(4, 31)], np.int32)


class Compiled(Portable):
    def __str__(self) -> str:
        return "portable (XLA)"

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        found = _run("forward", cell, chunk, save)
        operands = [_cut(x, chunk.mask, 2) for x in found.operands]
        last = _cut(found.last, chunk.mask, 1)
        return Forward(_cut(found.outputs, chunk.mask, 2), last, operands, found.saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        found = _run("backward", cell, chunk, saved, _pad(d_outputs, 2), _pad(d_last, 1))
        state, start = (_cut(x, chunk.mask, 1) for x in (found.state, found.start))
        projected, *errors = (_cut(x, chunk.mask, 2) for x in (found.projected, *found.errors))
        return Backward(projected, state, start, errors, found.clamped)


def program_count() -> int:
    """Returns how many programs XLA has compiled for recurrences in this process."""
    return int(_programs().size())


@functools.cache
def _programs() -> Any:
    with tf.init_scope(), tf.device("CPU:0"):
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)


@functools.cache
def _function(method: str, form: Form) -> Any:
    def run(steps: Tensor, matrices: Any, biases: Any, *inputs: Any) -> Any:
        return getattr(Portable(steps), method)(Recurrence(form, matrices, biases), *inputs)

    return tf.function(run, jit_compile=True, autograph=False)


def _run(method: str, cell: Recurrence, chunk: Chunk, *more: Any) -> Any:
    axes = (2, 1, 1, 2, 2, 1)
    padded = Chunk(*(x if x is None else _pad(x, n) for x, n in zip(chunk, axes, strict=True)))
    inputs = tf.shape(chunk.mask)[0], cell.matrices, cell.biases, padded, *more
    function = _function(method, cell.form)
    if tf.executing_eagerly():  # A single call does not repay a compilation.
        return function.python_function(*inputs)
    name = function.get_concrete_function(*inputs).name
    shape = tf.strings.reduce_join(tf.as_string(tf.shape(padded.mask)), separator=" ")
    _programs().insert(tf.strings.join([name, shape], " "), tf.constant(0, tf.int64))
    return function(*inputs)


def _pad(x: Tensor, axes: int) -> Tensor:
    """Pads [T, B, ...] or [B, ...] with zeros, which for a mask means padding."""
    pairs = zip((_STEPS, _ROWS)[-axes:], tf.unstack(tf.shape(x)[:axes]), strict=True)
    extra = [[0, tf.gather(sizes, tf.searchsorted(sizes, [n])[0]) - n] for sizes, n in pairs]
    padded = tf.pad(x, extra + [[0, 0]] * (x.shape.rank - axes))
    # Without static sizes, layers that know different ones still share their function.
    return tf.raw_ops.PlaceholderWithDefault(input=padded, shape=[None] * axes + x.shape[axes:])


def _cut(x: Tensor, mask: Tensor, axes: int) -> Tensor:
    """Undoes `_pad`, for [T, B, W] or [B, W]."""
    sizes = tf.concat([tf.shape(mask)[2 - axes :], [x.shape[-1]]], 0)
    cut = tf.slice(x, [0] * (axes + 1), sizes)
    return tf.ensure_shape(cut, [*mask.shape[2 - axes :], x.shape[-1]])
