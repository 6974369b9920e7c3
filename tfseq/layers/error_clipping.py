"""Clamps the error signal inside the backward pass."""

from collections.abc import Callable

import tensorflow as tf

from tfseq.structs import Tensor


def clip_error(x: Tensor, threshold: float, real: Tensor | None, tally: Tensor | None) -> Tensor:
    """Returns x, and clamps the gradient that flows back through it to +-threshold.

    Args:
        x: [..., N].
        threshold: 0 turns the clamp off.
        real: bool [..., 1]; the other places are padding, and are not counted. None is all.
        tally: float32 [2], whose value is never used. Its gradient is how the backward pass
            reports (elements clamped, elements seen). None means that no gradient is needed,
            which keeps exported graphs plain.
    """
    if not threshold or tally is None:
        return x

    @tf.custom_gradient
    def identity(x: Tensor, tally: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def backward(error: Tensor) -> Tensor:
            error = tf.convert_to_tensor(error)
            clamped = tf.reduce_sum(tf.cast(tf.abs(error) > threshold, tf.float32))
            count = tf.size(error) if real is None else tf.math.count_nonzero(real) * x.shape[-1]
            seen = tf.cast(count, tf.float32)
            return tf.clip_by_value(error, -threshold, threshold), tf.stack([clamped, seen])

        return tf.identity(x), backward

    return identity(x, tally)
