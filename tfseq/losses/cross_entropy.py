"""Cross-entropy over one softmax per target."""

from typing import Any

import tensorflow as tf

from tfseq.errors import ConfigError, show
from tfseq.kernels.softmax import surprise
from tfseq.losses.base import Head, Loss, register_loss, totals
from tfseq.options import Rate
from tfseq.structs import Field, Sums, Tensor


@register_loss("ce")
class CrossEntropy(Loss):
    """-ln softmax(logits)[target]

    Args:
        label_smoothing: The probability mass that training spreads over the other classes.
            The score is never smoothed.
    """

    in_nats = True

    def __init__(self, label_smoothing: Rate = 0.0) -> None:
        self.label_smoothing = label_smoothing

    def check_layer(self, layer: Any) -> None:
        if (activation := getattr(layer, "activation", None)) not in ("softmax", "log_softmax"):
            problem = f"'ce' needs a softmax, but the activation is {show(activation)}"
            raise ConfigError("loss", f"{problem}; use the class 'softmax'")

    def check(self, output: Field, target: Field) -> None:
        if not target.is_ids:
            raise ConfigError("loss", f"needs ids, but the target is floats {target}; use 'mse'")
        super().check(output, target)

    def __call__(
        self, head: Head, target: Tensor, lengths: Tensor, training: bool
    ) -> tuple[Tensor, Sums]:
        # Masking the few results is faster than picking the real rows out of the many logits.
        steps = tf.shape(target)[1] if head.target.time else 1
        real, target = (tf.reshape(x, [-1]) for x in (tf.sequence_mask(lengths, steps), target))
        logits, scored = tf.reshape(head.logits, [-1, head.logits.shape[-1]]), real & (target >= 0)
        smoothed, losses, likeliest = surprise(
            getattr(head.layer, "backend", None),
            logits,
            tf.maximum(target, 0),
            self.label_smoothing,
        )
        parts = {"loss": tf.where(scored, losses, 0.0), "scored": scored, "count": real}
        parts["errors"] = real & (likeliest != target)
        return tf.reduce_sum(tf.where(scored, smoothed, 0.0)), totals(parts)
