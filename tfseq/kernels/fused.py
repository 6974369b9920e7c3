"""Makes differentiable functions of a back end's passes."""

from typing import Any

import tensorflow as tf

from tfseq.kernels.native import Native
from tfseq.kernels.portable import Portable
from tfseq.kernels.recurrence import Backend, Chunk, Recurrence
from tfseq.structs import Tensor

_WORTH_A_CALL = 1 << 14  # Weights; TensorFlow multiplies by fewer before a call has begun.


def run_fused(
    backend: Backend, cell: Recurrence, chunk: Chunk, tally: Tensor, training: bool
) -> tuple[Tensor, Tensor]:
    """Returns the outputs [T, B, N] and the last state [B, S], as `unroll` does.

    Outside training nothing is kept for a backward pass, which then repeats the forward one.
    """

    @tf.custom_gradient
    def recur(*inputs: Tensor) -> Any:
        projected, state, start, _, *weights = map(tf.stop_gradient, inputs)
        count = len(cell.matrices)
        biases = dict(zip(cell.biases, weights[count:], strict=True))
        fixed = Recurrence(cell.form, weights[:count], biases)
        given = chunk._replace(projected=projected, state=state, start=start)
        forward = backend.forward(fixed, given, save=training)

        def gradient(d_outputs: Tensor, d_last: Tensor) -> list[Tensor]:
            kept = forward if training else backend.forward(fixed, given, save=True)
            d_outputs, d_last = tf.convert_to_tensor(d_outputs), tf.convert_to_tensor(d_last)
            found = backend.backward(fixed, given, kept.saved, d_outputs, d_last)
            d_matrices = [
                backend.matmul(_flat(operands), _flat(errors), True, False, None)
                for operands, errors in zip(kept.operands, found.errors, strict=True)
            ]
            d_biases = [tf.raw_ops.BiasAddGrad(out_backprop=found.errors[k]) for k in biases]
            d_tally = tf.stack([tf.cast(found.clamped, tf.float32), _errors_seen(cell, chunk)])
            return [found.projected, found.state, found.start, d_tally, *d_matrices, *d_biases]

        return (forward.outputs, forward.last), gradient

    return recur(*chunk[:3], tally, *cell.matrices, *cell.biases.values())


def affine(
    backend: Backend | None, x: Tensor, matrix: Tensor, bias: Tensor | None, transpose: bool = False
) -> Tensor:
    """[..., F] . [F, N] + [N] -> [..., N], as one product. None is TensorFlow's own."""

    @tf.custom_gradient
    def product(*inputs: Tensor) -> Any:
        flat, matrix, *biases = map(tf.stop_gradient, inputs)
        multiply = (backend or Portable()).matmul

        def gradient(error: Tensor) -> list[Tensor]:
            error = tf.convert_to_tensor(error)
            pair = (error, flat) if transpose else (flat, error)
            return [
                multiply(error, matrix, False, not transpose, None),
                multiply(*pair, True, False, None),
                *(tf.raw_ops.BiasAddGrad(out_backprop=error) for _ in biases),
            ]

        return multiply(flat, matrix, False, transpose, biases[0] if biases else None), gradient

    if isinstance(backend, Native) and matrix.shape.num_elements() >= _WORTH_A_CALL:
        y = product(_flat(x), matrix, *([] if bias is None else [bias]))
    else:
        y = Portable().matmul(_flat(x), matrix, False, transpose, bias)
    result = tf.reshape(y, tf.concat([tf.shape(x)[:-1], [y.shape[1]]], 0))
    result.set_shape([*x.shape[:-1], y.shape[1]])
    return result


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])


def _errors_seen(cell: Recurrence, chunk: Chunk) -> Tensor:
    """Returns how many errors pass a clamp."""
    per_step = chunk.state.shape[1] if cell.form.state_clip else 0
    per_step += chunk.projected.shape[2] if cell.form.gate_clip else 0
    return per_step * tf.reduce_sum(tf.cast(chunk.mask, tf.float32))
