"""The plain time loop, which defines what padding and resets mean."""

import tensorflow as tf

from tfseq.kernels.recurrence import Chunk
from tfseq.layers.cell import Cell, StepContext
from tfseq.layers.noise import Noise
from tfseq.structs import Tensor


def unroll(
    cell: Cell, chunk: Chunk, tally: Tensor | None, noise: Noise | None
) -> tuple[Tensor, Tensor]:
    """Runs `cell.step` over time. At padding the state stands still and the output is zero.

    Returns:
        The outputs [T, B, n_out], and the state after each row's last real step.
    """
    x, state, start, mask, reset, keep = chunk
    steps, rows = tf.shape(x)[0], tf.shape(x)[1]
    if x.shape[0] == 0:
        return tf.zeros([0, rows, cell.n_out], x.dtype), state
    frames = tf.TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x)

    def body(t: Tensor, state: Tensor, outputs: tf.TensorArray) -> Tensor:
        real = mask[t][:, None]
        context = StepContext(keep, real, tally, noise and noise.at(t))
        before = tf.where(reset[t][:, None], start, state)
        clipped = context.clip_error(before, cell.state_clipping_threshold)
        y, after = cell.step(frames.read(t), clipped, context)
        after = tf.ensure_shape(tf.where(real, after, before), state.shape)
        return t + 1, after, outputs.write(t, tf.where(real, y, tf.zeros_like(y)))

    outputs = tf.TensorArray(x.dtype, steps, element_shape=[x.shape[1], cell.n_out])
    _, state, outputs = tf.while_loop(
        lambda t, *_: t < steps, body, (0, state, outputs), maximum_iterations=steps
    )
    return tf.reshape(outputs.stack(), [steps, rows, cell.n_out]), state
