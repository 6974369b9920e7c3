"""Draws symbols. A number u in [0, 1) takes the first, from the likeliest down, at which the
probabilities add up to more than u. kernels/c/sample.h does the same.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor

_SORTED = 2048  # Of more symbols, only one of this many buckets is sorted.
_NEGLIGIBLE = 60.0  # In nats below the likeliest.


class Controls(NamedTuple):
    """Each is [B]."""

    temperature: Tensor  # Divides the logits; 0 takes the likeliest symbol.
    top_k: Tensor  # Keeps this many of the likeliest symbols; 0 keeps all.
    top_p: Tensor  # Of those, keeps the fewest whose share of the probability reaches this.

    def limit(self, size: int) -> Tensor:
        """Returns how many of `size` symbols may be drawn."""
        most = tf.where(self.top_k > 0, tf.minimum(self.top_k, size), size)
        return tf.where(self.temperature > 0, most, 1)

    def factor(self) -> Tensor:
        return 1 / tf.maximum(self.temperature, 1e-6)


def drawer(size: int, controls: Controls) -> Callable[[Tensor, Tensor], Tensor]:
    """Returns a function from logits [B, size] and float64 u [B, 1] to int32 ids [B]."""
    limit, factor = controls.limit(size), controls.factor()
    wide, share = (tf.cast(x, tf.float64)[:, None] for x in (factor, controls.top_p))
    if size <= _SORTED:
        barred = tf.where(tf.sequence_mask(limit, size), tf.zeros([], tf.float64), -1e300)
        return lambda logits, u: _sorted(logits, u, size, wide, share, barred)

    def row(given: tuple[Tensor, ...]) -> Tensor:
        logits, u, limit, factor, wide, share = given
        return tf.cond(
            limit < size,
            lambda: _sorted(logits[None], u[None], limit, wide, share)[0],
            lambda: _bucketed(logits, u, factor, share),
        )

    return lambda logits, u: tf.map_fn(
        row,
        (logits, u, limit, factor, wide, share),
        fn_output_signature=tf.TensorSpec([], tf.int32),
    )


def _sorted(
    logits: Tensor, u: Tensor, count: Tensor, factor: Tensor, share: Tensor, barred: Tensor = None
) -> Tensor:
    ordered, ids = tf.math.top_k(logits, count)
    scaled = tf.cast(ordered, tf.float64) * factor
    sums = tf.cumsum(tf.nn.softmax(scaled if barred is None else scaled + barred), axis=1)
    total = tf.reduce_min(tf.where(sums >= share, sums, 1), 1, keepdims=True)
    return tf.gather(ids, tf.argmax(sums > u * total, 1), batch_dims=1)


def _bucketed(logits: Tensor, u: Tensor, factor: Tensor, share: Tensor) -> Tensor:
    """Takes one row [V]. The buckets' sums tell which of them holds the symbol."""
    gaps = (logits - tf.reduce_max(logits)) * factor
    span = tf.clip_by_value(-tf.reduce_min(gaps), 1e-20, _NEGLIGIBLE)
    buckets = tf.cast(tf.clip_by_value(gaps * (-_SORTED / span), 0, _SORTED), tf.int32)
    weights = tf.cast(tf.exp(gaps), tf.float64)
    masses = tf.math.unsorted_segment_sum(weights, buckets, _SORTED + 1)
    ends = tf.cumsum(masses)

    def crossing(passed: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the first symbol whose sum has `passed`, and that sum."""
        bucket = tf.argmax(passed(ends), output_type=tf.int32)
        ids = tf.pad(tf.cast(tf.where(buckets == bucket)[:, 0], tf.int32), [[0, 1]])
        count = tf.maximum(tf.size(ids) - 1, 1)  # Only NaN leaves the bucket empty.
        ids = tf.gather(ids, tf.math.top_k(tf.gather(logits, ids[:count]), count).indices)
        sums = ends[bucket] - tf.cumsum(tf.gather(weights, ids), exclusive=True, reverse=True)
        place = tf.argmax(passed(sums))
        return ids[place], sums[place]

    whole = ends[-1]
    total = tf.cond(share[0] < 1, lambda: crossing(lambda x: x >= share * whole)[1], lambda: whole)
    return crossing(lambda x: x > u * total)[0]
