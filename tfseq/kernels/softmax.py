"""Cross-entropy from logits, which at large vocabularies is bound by memory."""

from typing import Any

import tensorflow as tf

from tfseq.kernels.native import Native
from tfseq.kernels.recurrence import Backend
from tfseq.structs import Tensor


def surprise(backend: Backend | None, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns -ln softmax(logits)[target] and the likeliest class, [N] each, for float32 [N, V]."""
    if not isinstance(backend, Native):
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        return losses, tf.argmax(logits, axis=1, output_type=tf.int32)

    def run(logits: Any, targets: Any) -> Any:
        return backend.library.softmax(backend.threads, logits, targets)

    types = [tf.float32, tf.float32, tf.int32]
    found = tf.numpy_function(run, [tf.stop_gradient(logits), targets], types, stateful=False)
    losses, gradient, likeliest = map(
        tf.ensure_shape, found, (targets.shape, logits.shape, targets.shape)
    )

    @tf.custom_gradient
    def with_gradient(logits: Tensor) -> Any:
        return tf.identity(losses), lambda error: gradient * tf.expand_dims(error, 1)

    return with_gradient(logits), likeliest
