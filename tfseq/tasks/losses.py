"""Masked losses."""

import tensorflow as tf

from tfseq.kernels.recurrence import Backend
from tfseq.kernels.softmax import surprise
from tfseq.layers.crf import CRF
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


def chain_cross_entropy(
    crf: CRF, logits: Tensor, targets: Tensor, lengths: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """As `cross_entropy`, with -ln p of each whole row, and the errors of its likeliest path.

    A row with a label that the model lacks has no loss.
    """
    real = tf.sequence_mask(lengths, tf.shape(targets)[1])
    known = tf.reduce_all((targets >= 0) | ~real, 1)
    losses = tf.where(known, -crf.log_likelihood(logits, targets, real), 0.0)
    parts = {
        "loss": losses,
        "scored": real & known[:, None],
        "count": real,
        "errors": real & (crf.best_path(logits, real) != targets),
    }
    sums = {name: tf.reduce_sum(tf.cast(part, tf.float64)) for name, part in parts.items()}
    return tf.reduce_sum(losses), sums
