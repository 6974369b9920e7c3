"""Draws the next symbol from a distribution."""

import tensorflow as tf

from tfseq.structs import Tensor


def draw(
    log_probs: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor
) -> Tensor:
    """Returns int32 ids [B] drawn from `log_probs` [B, V]. The other arguments are [B].

    Args:
        log_probs: Need not be normalised.
        uniform: The randomness, in [0, 1).
        temperature: Divides the log-probabilities; 0 takes the most likely symbol.
        top_k: Keeps this many of the most likely symbols; 0 keeps all.
        top_p: Of those, keeps the fewest whose share of the probability reaches this.
    """
    size = log_probs.shape[-1]
    ordered, ids = tf.math.top_k(log_probs, size)
    rank = tf.range(size)[None]
    limit = tf.where(temperature > 0, tf.where(top_k > 0, top_k, size), 1)
    scaled = (ordered - ordered[:, :1]) / tf.maximum(temperature, 1e-6)[:, None]
    weights = tf.where(rank < limit[:, None], tf.exp(tf.cast(scaled, tf.float64)), 0)
    before = tf.cumsum(weights, axis=1, exclusive=True)
    reach = tf.cast(top_p, tf.float64)[:, None] * tf.reduce_sum(weights, 1, keepdims=True)
    weights = tf.where((before < reach) | (rank == 0), weights, 0)
    cumulative = tf.cumsum(weights, axis=1)
    point = tf.cast(uniform, tf.float64)[:, None] * cumulative[:, -1:]
    chosen = tf.reduce_sum(tf.cast(cumulative <= point, tf.int32), axis=1)
    return tf.gather(ids, tf.minimum(chosen, size - 1), batch_dims=1)
