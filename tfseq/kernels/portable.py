"""The back end made of TensorFlow ops, for any device and float type."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.kernels.equations import EQUATIONS
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.structs import Tensor


class Portable:
    """A Backend that runs each pass as a while loop."""

    def __str__(self) -> str:
        return "portable"

    def matmul(
        self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
    ) -> Tensor:
        product = tf.matmul(a, b, transpose_a, transpose_b)
        return product if bias is None else tf.nn.bias_add(product, bias)

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        step, units = EQUATIONS[cell.form.kind][0], cell.matrices[0].shape[0]

        def body(t: Tensor, state: Tensor) -> tuple[Tensor, Any]:
            operands = []

            def product(stage: int, x: Tensor) -> Tensor:
                operands.append(x if chunk.keep is None else x * chunk.keep)
                a = tf.matmul(operands[-1], cell.matrices[stage])
                return tf.nn.bias_add(a, cell.biases[stage]) if stage in cell.biases else a

            real = chunk.mask[t][:, None]
            before = tf.where(chunk.reset[t][:, None], chunk.start, state)
            after, saved = step(chunk.projected[t], before, product, len(cell.matrices))
            y = tf.where(real, after[:, :units], tf.zeros([], after.dtype))
            return tf.where(real, after, before), (y, operands, saved) if save else (y, [], [])

        last, (outputs, operands, saved) = _scan(body, chunk.state, chunk.mask, reverse=False)
        return Forward(outputs, last, operands, saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        form, zero = cell.form, tf.zeros([], d_last.dtype)
        step, units = EQUATIONS[form.kind][1], cell.matrices[0].shape[0]
        transposed = [tf.transpose(matrix) for matrix in cell.matrices]
        shared = not form.kind.startswith("gru")  # The input's gradient is stage 0's errors.

        def body(t: Tensor, carried: Any) -> tuple[Any, Any]:
            (ds, d_start, clamped), errors = carried, [None] * len(transposed)

            def product(stage: int, error: Tensor) -> Tensor:
                errors[stage] = error
                dx = tf.matmul(error, transposed[stage])
                return dx if chunk.keep is None else dx * chunk.keep

            def clip(error: Tensor, limit: float = form.gate_clip) -> Tensor:
                nonlocal clamped
                if not limit:
                    return error
                clamped += tf.math.count_nonzero(tf.abs(error) > limit)
                return tf.clip_by_value(error, -limit, limit)

            # A padded step gets no error, so all that it passes on is zero too.
            real, reset = chunk.mask[t][:, None], chunk.reset[t][:, None]
            dy = tf.pad(d_outputs[t], [[0, 0], [0, ds.shape[1] - units]])
            notes = tf.nest.map_structure(lambda x: x[t], saved)
            back, dp = step(notes, tf.where(real, ds + dy, zero), product, clip)
            ds = tf.where(real, clip(back, form.state_clip), ds)
            carried = (tf.where(reset, zero, ds), d_start + tf.where(reset, ds, zero), clamped)
            return carried, (errors, [] if shared else [dp])

        first = (d_last, tf.zeros_like(d_last), tf.zeros([], tf.int64))
        (d_state, d_start, clamped), (errors, dp) = _scan(body, first, chunk.mask, reverse=True)
        return Backward((dp or errors)[0], d_state, d_start, errors, clamped)


def _scan(body: Callable[..., Any], carried: Any, mask: Tensor, reverse: bool) -> Any:
    """Runs body(t, carried) -> (carried, nest of [B, W]); stacks the nests as [T, B, W]."""
    steps, rows = tf.shape(mask)[0], tf.shape(mask)[1]
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), carried)
    traced = tf.function(body, autograph=False).get_concrete_function(
        tf.TensorSpec([], tf.int32), specs
    )
    like = traced.structured_outputs[1]
    lists = [
        tf.raw_ops.TensorListReserve(
            element_shape=[rows, x.shape[1]], num_elements=steps, element_dtype=x.dtype
        )
        for x in tf.nest.flatten(like)
    ]

    def iterate(i: Tensor, carried: Any, lists: list[Tensor]) -> Any:
        t = steps - 1 - i if reverse else i
        after, results = body(t, carried)
        after = tf.nest.map_structure(lambda x, spec: tf.ensure_shape(x, spec.shape), after, specs)
        pairs = zip(lists, tf.nest.flatten(results), strict=True)
        return (
            i + 1,
            after,
            [tf.raw_ops.TensorListSetItem(input_handle=h, index=t, item=x) for h, x in pairs],
        )

    _, carried, lists = tf.while_loop(lambda i, *_: i < steps, iterate, (0, carried, lists))
    stacked = []
    for handle, x in zip(lists, tf.nest.flatten(like), strict=True):
        shape = [rows, x.shape[1]]
        whole = tf.raw_ops.TensorListStack(
            input_handle=handle, element_shape=shape, element_dtype=x.dtype
        )
        stacked.append(tf.ensure_shape(whole, [*mask.shape, x.shape[1]]))
    return carried, tf.nest.pack_sequence_as(like, stacked)
