"""Linear recurrences and the short convolution, in stock ops that work on all steps at once.

`Ops` calls these, and gives their equations. The recurrences run in float32. They only multiply
decays, and never divide by one, so no value of a gate can make them overflow.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Pair, Tensor

BLOCK = 16  # Linear attention compares all pairs of steps within a block of this many.
HEAD_EPSILON = 1e-5  # That of the norm of each head's output.
_LOG_OF_ZERO = -1e4  # Its exponential is 0. Minus infinity could give NaN.
_POWERS_OF_TWO = 2 ** np.arange(31, dtype=np.int32)


class Marks(NamedTuple):
    """Says what each step of a chunk is. Both fields are bool [B, T]."""

    real: Tensor  # False at padding, where a state stands still.
    reset: Tensor  # True at the real steps before which the state becomes zero.


def min_gru(projected: Tensor, state: Tensor, marks: Marks) -> Pair:
    """Computes `Ops.min_gru`."""
    is_real = marks.real[:, :, None]
    precise = tf.where(is_real, tf.cast(projected, tf.float32), 0.0)
    gates, candidates = tf.split(precise, 2, -1)
    decays = tf.where(is_real, tf.sigmoid(-gates), 1.0)
    decays = tf.where(marks.reset[:, :, None], 0.0, decays)
    states = linear_scan(decays, tf.sigmoid(gates) * candidates, state)
    return tf.cast(states[:, 1:], projected.dtype), states[:, -1]


def linear_attention(heads: Tensor, state: Tensor, marks: Marks, temperature: float) -> Pair:
    """Computes `Ops.linear_attention`."""
    key_dim, value_dim = state.shape[2:]
    is_real = marks.real[:, :, None, None]
    precise = tf.where(is_real, tf.cast(heads, tf.float32), 0.0)
    sizes = [key_dim, key_dim, key_dim, value_dim, value_dim]
    queries, keys, forget_gates, values, output_gates = tf.split(precise, sizes, -1)
    queries *= key_dim**-0.5
    log_decays = tf.maximum(tf.math.log_sigmoid(forget_gates) / temperature, _LOG_OF_ZERO)
    log_decays = tf.where(is_real, log_decays, 0.0)
    log_decays = tf.where(marks.reset[:, :, None, None], _LOG_OF_ZERO, log_decays)
    if heads.shape[1] == 1:
        y, state = _attend_one_step(queries, keys, values, log_decays, state)
    else:
        y, state = _attend_in_blocks(queries, keys, values, log_decays, state)
    y = unit_rms(y, HEAD_EPSILON) * swish(output_gates)
    return tf.cast(y, heads.dtype), state


def short_convolution(x: Tensor, filters: Tensor, back: Tensor) -> Tensor:
    """Computes `Ops.short_convolution`."""
    num_earlier = filters.shape[0] - 1
    steps = tf.shape(back)[1]
    zero = tf.zeros([], x.dtype)
    terms = []
    for tap, weights in enumerate(tf.unstack(filters)):
        is_seen = back[:, :, None] >= num_earlier - tap
        terms.append(tf.where(is_seen, x[:, tap : tap + steps], zero) * weights)
    return tf.add_n(terms)


def unit_rms(x: Tensor, epsilon: float) -> Tensor:
    """Returns x / sqrt(mean(x^2) + epsilon), on the last axis."""
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + epsilon)


def swish(x: Tensor) -> Tensor:
    """Is tf.nn.silu without its custom gradient, which an export must not have."""
    return x * tf.sigmoid(x)


def linear_scan(decays: Tensor, inputs: Tensor, start: Tensor) -> Tensor:
    """Returns h_0 = start and each h_t = decay_t h_(t-1) + input_t, as [B, 1 + T, ...].

    It takes log2(T) rounds (Hillis and Steele, 1986). After each, an entry sums up twice as many
    steps as before.
    """
    start = start[:, None]
    if inputs.shape[1] == 1:
        return tf.concat([start, decays * start + inputs], 1)
    # The start has a decay of zero, which also cancels whatever `roll` brings round from the end.
    other_axes = [[0, 0]] * (decays.shape.rank - 2)
    decays = tf.pad(decays, [[0, 0], [1, 0], *other_axes])
    sums = tf.concat([start, inputs], 1)

    def double(reach: Tensor, decays: Tensor, sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sums += decays * tf.roll(sums, reach, 1)
        decays *= tf.roll(decays, reach, 1)
        return 2 * reach, decays, sums

    rounds = tf.reduce_sum(tf.cast(tf.shape(sums)[1] > _POWERS_OF_TWO, tf.int32))
    _, _, sums = tf.while_loop(
        lambda *_: True, double, (tf.constant(1), decays, sums), maximum_iterations=rounds
    )
    return sums


def _attend_one_step(
    queries: Tensor, keys: Tensor, values: Tensor, log_decays: Tensor, state: Tensor
) -> Pair:
    """Maps [B, 1, H, ...] and the state [B, H, K, N] to q S as [B, 1, H, N], and the new state."""
    decays = tf.exp(log_decays[:, 0, :, :, None])
    state = decays * state + keys[:, 0, :, :, None] * values[:, 0, :, None]
    y = tf.reduce_sum(queries[:, 0, :, :, None] * state, 2)
    return y[:, None], state


def _attend_in_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, log_decays: Tensor, state: Tensor
) -> Pair:
    """Is `_attend_one_step` for T steps, in the chunkwise form of Yang et al. (2024).

    A step sees its own block through weights, as in attention, and the earlier ones through the
    state. So a state is formed only for each block, and not for each step.
    """
    shape = values.shape
    rows, steps, _, _ = tf.unstack(tf.shape(values))
    block_size = tf.clip_by_value(steps, 1, BLOCK)
    num_blocks = (steps + block_size - 1) // block_size

    def in_blocks(x: Tensor) -> Tensor:
        """Maps [B, T, H, F] to [B, blocks, H, block_size, F]. Steps of zeros change no state."""
        x = tf.pad(x, [[0, 0], [0, -steps % block_size], [0, 0], [0, 0]])
        x = tf.reshape(x, [rows, num_blocks, block_size, *x.shape[2:]])
        return tf.transpose(x, [0, 1, 3, 2, 4])

    queries, keys, values, log_decays = map(in_blocks, (queries, keys, values, log_decays))
    decays_from_start = tf.exp(tf.cumsum(log_decays, 3))
    decays_to_end = tf.exp(tf.cumsum(log_decays, 3, exclusive=True, reverse=True))
    block_decays = tf.exp(tf.reduce_sum(log_decays, 3))
    block_inputs = tf.matmul(keys * decays_to_end, values, transpose_a=True)
    states = linear_scan(tf.expand_dims(block_decays, -1), block_inputs, state)

    y = tf.matmul(queries * decays_from_start, states[:, :-1])
    y += tf.matmul(_weights_within_block(queries, keys, log_decays), values)
    y = tf.transpose(y, [0, 1, 3, 2, 4])
    y = tf.reshape(y, [rows, num_blocks * block_size, *shape[2:]])
    return tf.ensure_shape(y[:, :steps], shape), states[:, -1]


def _weights_within_block(queries: Tensor, keys: Tensor, log_decays: Tensor) -> Tensor:
    """Maps [..., C, K] to [..., C, C]: for s <= t, q_t . (k_s times the decays of s + 1 to t)."""
    steps = tf.range(tf.shape(queries)[-2])
    t = steps[:, None, None]
    s = steps[None, :, None]
    # Each pair has its own sum. A difference of running sums would lose the small terms.
    lies_between = tf.cast((s < steps) & (steps <= t), tf.float32)
    size = tf.size(steps)
    width = queries.shape[-1]
    shape = tf.concat([tf.shape(queries)[:-1], [size]], 0)
    # LiteRT multiplies only tensors of few axes, so the leading ones are joined.
    queries, keys, log_decays = [
        tf.reshape(x, [-1, size, width]) for x in (queries, keys, log_decays)
    ]
    sums = tf.matmul(tf.reshape(lies_between, [1, size * size, size]), log_decays)
    decayed_keys = tf.exp(tf.reshape(sums, [-1, size, size, width])) * tf.expand_dims(keys, 1)
    weights = tf.reshape(tf.matmul(decayed_keys, tf.expand_dims(queries, 3)), shape)
    return tf.where(steps <= steps[:, None], weights, 0.0)
