"""Cross-entropy from logits, which at large vocabularies is bound by memory."""

import functools
from typing import Any

import tensorflow as tf

from tfseq.kernels.native import Native
from tfseq.kernels.recurrence import Backend
from tfseq.structs import Tensor


def surprise(
    backend: Backend | None, logits: Tensor, targets: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores float32 logits [N, V] against int32 targets [N].

    Returns:
        [N] each: the cross-entropy when `smoothing` is spread over the other V - 1 classes;
        -ln softmax(logits)[target], which has no gradient; and the likeliest class.
    """
    classes = logits.shape[1]
    spread = smoothing / (classes - 1) if classes > 1 else 0.0
    if not isinstance(backend, Native):
        smoothed = losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        if spread:
            # -ln p(k) = -ln p(target) + logit(target) - logit(k)
            smoothed += tf.reduce_sum(logits * tf.one_hot(targets, classes, smoothing, -spread), 1)
        return smoothed, tf.stop_gradient(losses), tf.argmax(logits, 1, tf.int32)

    def call(routine: Any, types: Any, *more: Tensor) -> Any:
        run = functools.partial(routine, backend.threads, spread)
        inputs = [tf.stop_gradient(logits), targets, *more]
        return tf.numpy_function(run, inputs, types, stateful=False)

    found = call(backend.library.softmax, [tf.float32, tf.float32, tf.int32])
    smoothed, losses, likeliest = (tf.ensure_shape(x, targets.shape) for x in found)

    def backward(error: Tensor) -> Tensor:
        gradient = call(backend.library.softmax_gradient, tf.float32, error)
        return tf.ensure_shape(gradient, logits.shape)

    return (
        tf.custom_gradient(lambda _: (tf.identity(smoothed), backward))(logits),
        losses,
        likeliest,
    )
