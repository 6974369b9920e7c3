"""Draws symbols from logits by races, so that rounding hardly ever changes a draw.

Each runner gets an exponential waiting time at the rate of its probability, and the first one
wins. The logits of a row change in their last bits with the size of its batch. That would reorder
the many unlikely symbols that sampling.py adds up, but it changes a race only in a dead heat.

One race of V symbols needs V random numbers. So blocks of symbols race first, then the parts of the
winning block, and so on. That gives the same distribution.
"""

import math

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.network.sampling import Controls

_ROUNDS = 3
_HALF_STEP = 2.0**-24  # Moves a uniform float32 from [0, 1) into (0, 1).


def numbers_per_draw(size: int) -> int:
    """Returns how many uniform numbers it takes to draw one of `size` symbols."""
    return _ROUNDS * _runners(size)


def draw(logits: Tensor, controls: Controls, uniform: Tensor) -> Tensor:
    """Draws int32 ids [N] from logits [N, V], with uniform numbers [N, numbers_per_draw(V)]."""
    size = logits.shape[1]
    runners = _runners(size)
    gaps = logits - tf.reduce_max(logits, axis=1, keepdims=True)
    masses = tf.exp(gaps * tf.expand_dims(controls.factor(), 1))
    masses = tf.where(masses >= _lowest_kept(masses, controls), masses, 0.0)
    masses = tf.pad(masses, [[0, 0], [0, runners**_ROUNDS - size]])

    ids = 0
    waiting_times = -tf.math.log(uniform + _HALF_STEP)
    for number, times in enumerate(tf.split(waiting_times, _ROUNDS, axis=1), 1):
        blocks = tf.reshape(masses, [-1, runners, runners ** (_ROUNDS - number)])
        winners = tf.argmax(tf.reduce_sum(blocks, axis=2) / times, axis=1, output_type=tf.int32)
        masses = tf.gather(blocks, winners, batch_dims=1)
        ids = ids * runners + winners
    return ids


def _runners(size: int) -> int:
    return math.ceil(size ** (1 / _ROUNDS))


def _lowest_kept(masses: Tensor, controls: Controls) -> Tensor:
    """Returns [N, 1], the least of the masses [N, V] that top-k and top-p leave in the race."""
    size = masses.shape[1]
    limits = tf.expand_dims(controls.limit(size), 1)
    top_p = tf.expand_dims(controls.top_p, 1)
    has_top_k = limits < size
    is_cut = has_top_k | (top_p < 1)
    totals = tf.reduce_sum(masses, axis=1, keepdims=True)

    # All symbols below this mass together have less than top-p drops, so they need no sorting.
    is_candidate = masses >= (1 - top_p) * totals / size
    num_candidates = tf.reduce_sum(tf.cast(is_candidate, tf.int32), axis=1, keepdims=True)
    counts = tf.where(has_top_k, limits, num_candidates)
    count = tf.maximum(tf.reduce_max(tf.where(is_cut, counts, 1)), 1)

    likeliest = tf.math.top_k(masses, count).values
    is_within = tf.range(count) < counts
    top_k_totals = tf.reduce_sum(tf.where(is_within, likeliest, 0.0), axis=1, keepdims=True)
    wanted = top_p * tf.where(has_top_k, top_k_totals, totals)
    is_kept = is_within & (tf.cumsum(likeliest, axis=1, exclusive=True) < wanted)
    lowest = tf.reduce_min(tf.where(is_kept, likeliest, 1.0), axis=1, keepdims=True)
    return tf.where(is_cut, lowest, 0.0)
