"""Clamps the error signal inside the backward pass."""

from collections.abc import Callable

import tensorflow as tf

from tfseq.structs import Tensor


def clip_error(x: Tensor, threshold: float, real: Tensor, tally: Tensor | None) -> Tensor:
    """Returns x, and clamps the gradient that flows back through it to +-threshold.

    Args:
        x: [B, N].
        threshold: 0 turns the clamp off.
        real: bool [B, 1]; the other rows are padding, and are not counted.
        tally: float32 [2], whose value is never used. Its gradient is how the backward pass
            reports (elements clamped, elements seen). None means that no gradient is needed,
            which keeps exported graphs plain.
    """
    if not threshold or tally is None:
        return x

    @tf.custom_gradient
    def identity(x: Tensor, tally: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def backward(error: Tensor) -> Tensor:
            clamped = tf.reduce_sum(tf.cast(tf.abs(error) > threshold, tf.float32))
            seen = tf.reduce_sum(tf.cast(real, tf.float32)) * x.shape[-1]
            return tf.clip_by_value(error, -threshold, threshold), tf.stack([clamped, seen])

        return tf.identity(x), backward

    return identity(x, tally)
