"""Masked losses."""

import tensorflow as tf

from tfseq.kernels.recurrence import Backend
from tfseq.kernels.softmax import surprise
from tfseq.structs import Tensor


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    lengths: Tensor,
    smoothing: float = 0.0,
    backend: Backend | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Sums -ln softmax(logits)[target] over the real targets.

    Args:
        logits: [B, T, V], or [B, V] for one target per row.
        targets: int32 [B, T] or [B]. A negative one is a label that the model lacks: it has
            no loss, and is always an error.
        lengths: [B], the real targets of each row.
        smoothing: The probability mass that the loss spreads over the other V - 1 classes.
        backend: A kernel that may do the work.

    Returns:
        The loss to differentiate, and float64 sums: "loss" (never smoothed), "errors",
        "count", and "scored", the targets that have a loss.
    """
    classes = logits.shape[-1]
    steps = tf.shape(targets)[1] if targets.shape.rank == 2 else 1
    real = tf.reshape(tf.sequence_mask(lengths, steps), [-1])
    logits, targets = tf.reshape(logits, [-1, classes]), tf.reshape(targets, [-1])
    known, targets = targets >= 0, tf.maximum(targets, 0)
    smoothed, losses, likeliest = surprise(backend, logits, targets, smoothing)

    def total(values: Tensor, where: Tensor = real & known, dtype: tf.DType = tf.float64) -> Tensor:
        return tf.reduce_sum(tf.where(where, tf.cast(values, dtype), tf.zeros([], dtype)))

    sums = {"loss": total(losses), "scored": total(real), "count": total(real, real)}
    sums["errors"] = total((likeliest != targets) | ~known, real)
    return total(smoothed, dtype=tf.float32), sums
