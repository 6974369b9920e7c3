"""Draws symbols from logits, with a temperature, top-k and top-p.

The caller supplies the randomness, as a number u in [0, 1) for each draw. Go through the symbols
from the likeliest down, and add up their probabilities: u draws the first symbol at which that sum
exceeds u. kernels/c/sample.h and draws.py follow the same rule, so all draw the same symbols.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.network.draws import MIN_TEMPERATURE

_MAX_SYMBOLS_TO_SORT = 2048  # Sorting a larger vocabulary at each step would be too slow.
# A larger vocabulary is spread over this many buckets, and one more for the negligible symbols.
_NUM_BUCKETS = 2048
_NEGLIGIBLE_GAP = 60.0  # A symbol this many nats below the likeliest is as good as never drawn.
_MIN_SPAN = 1e-20  # Keeps the width of the buckets above 0 if all logits are equal.
_EXCLUDED = -1e300  # Added to a float64 logit, this makes its probability 0.


class Controls(NamedTuple):
    """How each of B rows is sampled. Every field is [B]."""

    temperature: Tensor  # Divides the logits; 0 takes the likeliest symbol.
    top_k: Tensor  # Keeps this many of the likeliest symbols; 0 keeps all.
    top_p: Tensor  # Of those, keeps the fewest whose probabilities add up to at least this.

    def limit(self, size: int) -> Tensor:
        """Returns how many of the likeliest of `size` symbols may be drawn."""
        num_kept = tf.where(self.top_k > 0, tf.minimum(self.top_k, size), size)
        return tf.where(self.temperature > 0, num_kept, 1)

    def factor(self) -> Tensor:
        """Returns the inverse temperature, which multiplies the logits."""
        return 1 / tf.maximum(self.temperature, MIN_TEMPERATURE)


def uniform_numbers(seeds: Tensor, steps: Tensor, streams: Tensor | None = None) -> Tensor:
    """Returns [B, steps] numbers in [0, 1). Those of a row depend only on its seed and stream."""

    def of_row(key: Tensor) -> Tensor:
        return tf.random.stateless_uniform([steps], key, alg="philox")

    if streams is None:
        streams = tf.zeros_like(seeds)
    keys = tf.stack([seeds, streams], axis=1)
    keys = tf.pad(keys, [[0, 1], [0, 0]])  # One more, since map_fn cannot stack no rows.
    numbers = tf.map_fn(of_row, keys, fn_output_signature=tf.float32)
    return tf.reshape(numbers[:-1], [tf.size(seeds), steps])


def drawer(size: int, controls: Controls) -> Callable[[Tensor, Tensor], Tensor]:
    """Returns a function that draws int32 ids [B] from logits [B, size] and float64 u [B, 1].

    The work on `controls` is done here, so that a loop does not repeat it for each symbol.
    """
    limit = controls.limit(size)
    factor = controls.factor()
    factor64 = tf.cast(factor, tf.float64)[:, None]
    top_p = tf.cast(controls.top_p, tf.float64)[:, None]

    if size <= _MAX_SYMBOLS_TO_SORT:
        # All rows are sorted together, and each then excludes the symbols past its own limit.
        top_k_bias = tf.where(tf.sequence_mask(limit, size), tf.zeros([], tf.float64), _EXCLUDED)
        return lambda logits, u: _draw_sorted(logits, u, size, factor64, top_p, top_k_bias)

    def draw_row(row: tuple[Tensor, ...]) -> Tensor:
        logits, u, limit, factor, factor64, top_p = row
        return tf.cond(
            limit < size,
            lambda: _draw_sorted(logits[None], u[None], limit, factor64, top_p)[0],
            lambda: _draw_bucketed(logits, u, factor, top_p),
        )

    def draw_row_by_row(logits: Tensor, u: Tensor) -> Tensor:
        rows = (logits, u, limit, factor, factor64, top_p)
        return tf.map_fn(draw_row, rows, fn_output_signature=tf.TensorSpec([], tf.int32))

    return draw_row_by_row


def _draw_sorted(
    logits: Tensor, u: Tensor, k: Tensor, factor: Tensor, top_p: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Draws ids [B] from the k largest of logits [B, V]. `bias` [B, k] is added to those."""
    sorted_logits, sorted_ids = tf.math.top_k(logits, k)
    scaled_logits = tf.cast(sorted_logits, tf.float64) * factor
    if bias is not None:
        scaled_logits += bias
    cumulative = tf.cumsum(tf.nn.softmax(scaled_logits), axis=1)
    # Top-p keeps the symbols up to the first sum that reaches it. Scaling u by that sum is the
    # same as normalising their probabilities again.
    kept_mass = tf.reduce_min(tf.where(cumulative >= top_p, cumulative, 1), axis=1, keepdims=True)
    rank = tf.argmax(cumulative > u * kept_mass, axis=1)
    return tf.gather(sorted_ids, rank, batch_dims=1)


def _draw_bucketed(logits: Tensor, u: Tensor, factor: Tensor, top_p: Tensor) -> Tensor:
    """Draws from one row of logits [V] as `_draw_sorted` does, but sorts only a few of them.

    The symbols go into buckets by how far they lie below the likeliest. The buckets' sums tell
    which bucket holds the drawn symbol, and only that bucket is sorted.
    """
    gaps = (logits - tf.reduce_max(logits)) * factor  # These are at most 0.
    span = tf.clip_by_value(-tf.reduce_min(gaps), _MIN_SPAN, _NEGLIGIBLE_GAP)
    buckets = tf.cast(tf.clip_by_value(gaps * (-_NUM_BUCKETS / span), 0, _NUM_BUCKETS), tf.int32)
    masses = tf.cast(tf.exp(gaps), tf.float64)  # The probabilities, before they are normalised.
    bucket_masses = tf.math.unsorted_segment_sum(masses, buckets, _NUM_BUCKETS + 1)
    cumulative_by_bucket = tf.cumsum(bucket_masses)

    def first_symbol(is_enough: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the first symbol whose cumulative mass `is_enough`, and that mass."""
        bucket = tf.argmax(is_enough(cumulative_by_bucket), output_type=tf.int32)
        ids = _sorted_ids(logits, buckets == bucket)
        bucket_end = cumulative_by_bucket[bucket]
        mass_after = tf.cumsum(tf.gather(masses, ids), exclusive=True, reverse=True)
        cumulative = bucket_end - mass_after
        rank = tf.argmax(is_enough(cumulative))
        return ids[rank], cumulative[rank]

    total_mass = cumulative_by_bucket[-1]

    def top_p_mass() -> Tensor:
        _, mass = first_symbol(lambda cumulative: cumulative >= top_p * total_mass)
        return mass

    kept_mass = tf.cond(top_p[0] < 1, top_p_mass, lambda: total_mass)
    symbol, _ = first_symbol(lambda cumulative: cumulative > u * kept_mass)
    return symbol


def _sorted_ids(logits: Tensor, mask: Tensor) -> Tensor:
    """Returns the ids at which `mask` [V] is true, from the highest logit down."""
    ids = tf.cast(tf.where(mask)[:, 0], tf.int32)
    # NaN logits can leave the mask empty. A spare id 0 then stands in, so that nothing fails.
    ids = tf.pad(ids, [[0, 1]])
    count = tf.maximum(tf.size(ids) - 1, 1)
    order = tf.math.top_k(tf.gather(logits, ids[:count]), count).indices
    return tf.gather(ids, order)
