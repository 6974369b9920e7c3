"""Exports an LSTM as TensorFlow's one op for a whole sequence, where a loop has 40 per step."""

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.recurrence import CellRun, Chunk
from tfseq.kernels.stock import Ops

# The op reads the input's weights at every step, so it is fast only if all fit the CPU's cache.
_MAX_WEIGHTS = 1 << 18
# This counts the steps of all rows together. With more, a loop spends its time on products, and no
# longer on the many small ops that BlockLSTM saves.
_MAX_STEPS = 1024


class ExportOps(Ops):
    """The stock ops, with a `recurrence` that may fix the weights that it is traced with."""

    def recurrence(self, run: CellRun, chunk: Chunk) -> Pair:
        weights = run.lstm_weights(_MAX_WEIGHTS)
        if weights is None:
            return super().recurrence(run, chunk)
        with tf.init_scope():
            matrix, bias = [_in_op_order(x) for x in weights]
        outputs, state = tf.cond(
            _fits_op(chunk),
            lambda: _block_lstm(chunk, matrix, bias),
            lambda: run.step_by_step(chunk),
        )
        return outputs, tf.ensure_shape(state, chunk.state.shape)


def _fits_op(chunk: Chunk) -> Tensor:
    """Says whether BlockLSTM should run this chunk.

    The op cannot reset its state, so a new sequence may start only at a row's first real step.
    """
    is_later_step = tf.cumsum(tf.cast(chunk.mask, tf.int32)) > 1
    size = tf.size(chunk.mask)
    return (size > 0) & (size <= _MAX_STEPS) & ~tf.reduce_any(chunk.reset & is_later_step)


def _in_op_order(weights: Tensor) -> Tensor:
    """Reorders the gates on the last axis from [g | i | f | o] to BlockLSTM's [i | g | f | o]."""
    g, i, f, o = tf.split(weights, 4, -1)
    return tf.concat([i, g, f, o], -1)


def _block_lstm(chunk: Chunk, matrix: Tensor, bias: Tensor) -> Pair:
    """Computes `Ops.recurrence`, given [W; R] and b in the op's order."""
    units = bias.shape[0] // 4
    steps, rows = tf.unstack(tf.shape(chunk.mask))
    real_so_far = tf.cumsum(tf.cast(chunk.mask, tf.int32))
    # Each row's real steps move to its front. Padding holds zeros, and so adds nothing.
    new_places = tf.maximum(real_so_far - 1, 0) * rows + tf.range(rows)
    inputs = tf.math.unsorted_segment_sum(chunk.inputs, new_places, steps * rows)
    first_state = tf.where(tf.reduce_any(chunk.reset, 0)[:, None], chunk.start, chunk.state)
    first_h, first_c = tf.split(first_state, 2, 1)
    no_peepholes = tf.zeros([units])
    result = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.cast(steps, tf.int64),
        x=tf.reshape(inputs, [steps, rows, matrix.shape[0] - units]),
        cs_prev=first_c,
        h_prev=first_h,
        w=matrix,
        b=bias,
        wci=no_peepholes,
        wcf=no_peepholes,
        wco=no_peepholes,
        forget_bias=0.0,
        cell_clip=0.0,
    )
    h = tf.reshape(result.h, [-1, units])
    c = tf.reshape(result.cs, [-1, units])
    outputs = tf.where(chunk.mask[..., None], tf.gather(h, new_places), 0.0)
    last_places = new_places[-1]
    last_state = tf.concat([tf.gather(h, last_places), tf.gather(c, last_places)], 1)
    has_real_step = real_so_far[-1][:, None] > 0
    return outputs, tf.where(has_real_step, last_state, first_state)
