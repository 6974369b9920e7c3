"""Changes the rate of a recording in stock ops, with the filter of plain/resampling.py."""

import math

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.preprocess.plain.resampling import KAISER_BETA, ZERO_CROSSINGS

_PHASES = 64  # One product of matrices gives so many neighbouring outputs of every period.


def resampled(samples: Tensor, rate: Tensor, new_rate: int) -> Tensor:
    """Maps float32 [N] at the scalar `rate` to [ceil(N new_rate / rate)]."""
    return tf.cond(
        tf.equal(rate, new_rate), lambda: samples, lambda: _filtered(samples, rate, new_rate)
    )


def _filtered(samples: Tensor, rate: Tensor, new_rate: int) -> Tensor:
    """Returns y_m = sum_k x_k h(m down - k up), where up / down is the ratio of the rates.

    The weights repeat after a period of whole multiples of `down` inputs and `up` outputs.
    """
    divisors = tf.constant([n for n in range(1, new_rate + 1) if new_rate % n == 0])
    divisor = tf.reduce_max(tf.where(rate % divisors == 0, divisors, 1))
    up = tf.cast(new_rate // divisor, tf.int64)
    down = tf.cast(rate // divisor, tf.int64)
    reach = ZERO_CROSSINGS * tf.maximum(up, down)
    taps = tf.pad(_taps(reach) * tf.cast(up, tf.float32), [[1, 1]])  # It is zero beyond its reach.

    repeats = _divided_up(_PHASES, up)
    size = tf.size(samples, tf.int64)
    num_periods = _divided_up(size, repeats * down)
    period_starts = tf.range(num_periods) * repeats * down
    padded = tf.pad(samples, [[1, 1]])

    def outputs_from(first: Tensor) -> Tensor:
        """Returns the outputs [_PHASES, periods] from the `first` of each period on."""
        outputs = first + tf.range(_PHASES, dtype=tf.int64)
        inputs = tf.range((first * down - reach) // up, (outputs[-1] * down + reach) // up + 1)
        distances = outputs[:, None] * down - inputs * up
        weights = tf.gather(taps, tf.clip_by_value(distances + reach + 1, 0, 2 * reach + 2))
        places = tf.clip_by_value(period_starts[:, None] + inputs + 1, 0, size + 1)
        frames = tf.gather(padded, places)
        return tf.matmul(weights, frames, transpose_b=True)

    firsts = tf.range(0, repeats * up, _PHASES, dtype=tf.int64)
    blocks = tf.map_fn(outputs_from, firsts, fn_output_signature=tf.float32, parallel_iterations=1)
    by_phase = tf.reshape(blocks, [tf.size(firsts, tf.int64) * _PHASES, num_periods])
    by_period = tf.transpose(by_phase[: repeats * up])
    return tf.reshape(by_period, [-1])[: _divided_up(size * up, down)]


def _taps(reach: Tensor) -> Tensor:
    """Returns the low-pass filter [2 reach + 1], whose sum is 1."""
    places = tf.cast(tf.range(-reach, reach + 1), tf.float64) / tf.cast(reach, tf.float64)
    angles = places * ZERO_CROSSINGS * math.pi
    sinc = tf.where(tf.equal(angles, 0), tf.ones_like(angles), tf.sin(angles) / angles)
    heights = KAISER_BETA * tf.sqrt(1 - tf.square(places))
    taps = sinc * tf.math.bessel_i0e(heights) * tf.exp(heights)
    return tf.cast(taps / tf.reduce_sum(taps), tf.float32)


def _divided_up(dividend: Tensor, divisor: Tensor) -> Tensor:
    return (dividend + divisor - 1) // divisor
