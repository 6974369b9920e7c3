"""Cross-entropy: over one softmax per target, or over whole label sequences under a CRF."""

from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Rate
from tfseq.core.structs import Field, Tensor
from tfseq.kernels.fused import surprise
from tfseq.losses.base import Head, Loss, Scored, register_loss, totals


@register_loss("ce")
class CrossEntropy(Loss):
    """-ln softmax(logits)[target]. Training moves `label_smoothing` to the other classes."""

    in_nats = True

    def __init__(self, label_smoothing: Rate = 0.0) -> None:
        self.label_smoothing = label_smoothing

    def check_layer(self, layer: Any) -> None:
        if (activation := getattr(layer, "activation", None)) not in ("softmax", "log_softmax"):
            problem = f"'ce' needs a softmax, but the activation is {show(activation)}"
            raise ConfigError("loss", f"{problem}; use the class 'softmax'")

    def check(self, output: Field, target: Field) -> None:
        if not target.is_ids:
            fix = "use 'mse', or 'bin_ce' for several labels"
            raise ConfigError("loss", f"needs ids, but the target is floats {target}; {fix}")
        super().check(output, target)

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        # Masking the few results is faster than picking the real rows out of the many logits.
        steps = tf.shape(target)[1] if head.target.time else 1
        real, target = (tf.reshape(x, [-1]) for x in (tf.sequence_mask(lengths, steps), target))
        logits, scored = tf.reshape(head.logits, [-1, head.logits.shape[-1]]), real & (target >= 0)
        backend, known = getattr(head.layer, "backend", None), tf.maximum(target, 0)
        smoothed, losses, likeliest = surprise(backend, logits, known, self.label_smoothing)
        parts = {"loss": tf.where(scored, losses, 0.0), "scored": scored, "count": real}
        parts["errors"] = real & (likeliest != target)
        smoothed = smoothed if head.weights is None else smoothed * tf.reshape(head.weights, [-1])
        return tf.reduce_sum(tf.where(scored, smoothed, 0.0)), totals(parts)


@register_loss("chain")
class Chain(CrossEntropy):
    """-ln p of each row's labels. A row with a label that the model lacks has no loss."""

    readable = False  # The output would be the marginals, which take a pass of their own.

    def check_layer(self, layer: Any) -> None:
        if not hasattr(layer, "log_likelihood"):
            raise ConfigError("loss", "'chain' needs the class 'crf'; use that, or the loss 'ce'")
        if self.label_smoothing:
            raise ConfigError("loss_opts", "a CRF has no label_smoothing; remove it")

    def check(self, output: Field, target: Field) -> None:
        if target.weights:
            raise ConfigError("loss", "a CRF scores whole rows, so it takes no weights; use 'ce'")
        super().check(output, target)

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        real = tf.sequence_mask(lengths, tf.shape(target)[1])
        known = tf.reduce_all((target >= 0) | ~real, 1)
        losses = tf.where(known, -head.layer.log_likelihood(head.logits, target, real), 0.0)
        parts = {"loss": losses, "scored": real & known[:, None], "count": real}
        parts["errors"] = real & (self.best_ids(head) != target)
        return tf.reduce_sum(losses), totals(parts)

    def probabilities(self, head: Head) -> Tensor:
        return head.layer.marginals(head.logits, head.mask)

    def best_ids(self, head: Head) -> Tensor:
        return head.layer.best_path(head.logits, head.mask)
