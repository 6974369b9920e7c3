"""An exported LSTM as TensorFlow's one op for a whole sequence, where a loop has 40 per step."""

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.recurrence import Chunk

MAX_WEIGHTS = 1 << 18  # The op reads the input's weights at every step, so all must stay cached.
_MAX_STEPS = 1024  # Of all rows. With more, the loop's products outweigh its small ops.


def fits(chunk: Chunk) -> Tensor:
    """The op knows no resets, so one may stand only at a row's first real step."""
    later = tf.cumsum(tf.cast(chunk.mask, tf.int32)) > 1
    size = tf.size(chunk.mask)
    return (size > 0) & (size <= _MAX_STEPS) & ~tf.reduce_any(chunk.reset & later)


def reordered(weights: Tensor) -> Tensor:
    """The op takes i before g."""
    g, i, f, o = tf.split(weights, 4, -1)
    return tf.concat([i, g, f, o], -1)


def block_lstm(chunk: Chunk, matrix: Tensor, bias: Tensor) -> Pair:
    """As `unroll`, for the input itself in `chunk.projected`, and `reordered` [W; R] and b."""
    units, (steps, rows) = bias.shape[0] // 4, tf.unstack(tf.shape(chunk.mask))
    real, counts = chunk.mask[..., None], tf.cumsum(tf.cast(chunk.mask, tf.int32))
    # Each row's real steps move to its front. Padding holds zeros, and so adds nothing.
    places = tf.maximum(counts - 1, 0) * rows + tf.range(rows)
    x = tf.math.unsorted_segment_sum(chunk.projected, places, steps * rows)
    first = tf.where(tf.reduce_any(chunk.reset, 0)[:, None], chunk.start, chunk.state)
    h, c = tf.split(first, 2, 1)
    found = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.cast(steps, tf.int64),
        x=tf.reshape(x, [steps, rows, matrix.shape[0] - units]),
        cs_prev=c,
        h_prev=h,
        w=matrix,
        b=bias,
        forget_bias=0.0,
        cell_clip=0.0,
        **dict.fromkeys(["wci", "wcf", "wco"], tf.zeros([units])),
    )
    h, c = (tf.reshape(x, [-1, units]) for x in (found.h, found.cs))
    last = tf.concat([tf.gather(x, places[-1]) for x in (h, c)], 1)
    y = tf.where(real, tf.gather(h, places), 0.0)
    return y, tf.where(counts[-1][:, None] > 0, last, first)
