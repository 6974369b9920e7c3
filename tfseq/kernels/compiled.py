"""Runs the portable back end under XLA, on few enough shapes to bound the compilations."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.kernels.portable import Portable
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.structs import Tensor

# XLA compiles once per shape, so steps and rows are padded to one of these.
_SIZES = np.unique([m << e for e in range(24) for m in (4, 5, 6, 7)]).astype(np.int32)


class Compiled(Portable):
    """A Backend.

    Attributes:
        shapes: One entry for each compilation so far.
    """

    def __init__(self) -> None:
        self.shapes: set[tuple[Any, ...]] = set()

    def __str__(self) -> str:
        return "portable (XLA)"

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        def run(matrices: Any, biases: Any, padded: Chunk) -> Forward:
            return Portable().forward(Recurrence(cell.form, matrices, biases), padded, save)

        found = self._compiled(run, cell, _padded_chunk(chunk))
        operands = [_cut(x, chunk.mask, 2) for x in found.operands]
        last = _cut(found.last, chunk.mask, 1)
        return Forward(_cut(found.outputs, chunk.mask, 2), last, operands, found.saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        def run(matrices: Any, biases: Any, *inputs: Any) -> Backward:
            return Portable().backward(Recurrence(cell.form, matrices, biases), *inputs)

        inputs = (_padded_chunk(chunk), saved, _pad(d_outputs, 2), _pad(d_last, 1))
        found = self._compiled(run, cell, *inputs)
        return Backward(
            _cut(found.projected, chunk.mask, 2),
            _cut(found.state, chunk.mask, 1),
            _cut(found.start, chunk.mask, 1),
            [_cut(x, chunk.mask, 2) for x in found.errors],
            found.clamped,
        )

    def _compiled(self, run: Any, cell: Recurrence, chunk: Chunk, *more: Any) -> Any:
        if tf.executing_eagerly():  # Nothing would keep the compiled program for the next call.
            return run(cell.matrices, cell.biases, chunk, *more)
        site = object()
        tf.numpy_function(lambda shape: self.shapes.add((site, *shape)), [tf.shape(chunk.mask)], [])
        function = tf.function(run, jit_compile=True, autograph=False)
        return function(cell.matrices, cell.biases, chunk, *more)


def _padded_chunk(chunk: Chunk) -> Chunk:
    axes = (2, 1, 1, 2, 2, 1)
    return Chunk(*(x if x is None else _pad(x, n) for x, n in zip(chunk, axes, strict=True)))


def _pad(x: Tensor, axes: int) -> Tensor:
    """Pads the first `axes` axes with zeros, which for a mask means padding."""
    sizes = tf.shape(x)[:axes]
    extra = tf.gather(_SIZES, tf.searchsorted(_SIZES, sizes)) - sizes
    after = tf.pad(extra, [[0, x.shape.rank - axes]])
    padded = tf.pad(x, tf.stack([tf.zeros_like(after), after], 1))
    return tf.ensure_shape(padded, [None] * axes + list(x.shape[axes:]))


def _cut(x: Tensor, mask: Tensor, axes: int) -> Tensor:
    """Undoes `_pad`, for [T, B, W] or [B, W]."""
    sizes = tf.concat([tf.shape(mask)[2 - axes :], [x.shape[-1]]], 0)
    return tf.ensure_shape(
        tf.slice(x, [0] * (axes + 1), sizes), [*mask.shape[2 - axes :], x.shape[-1]]
    )
