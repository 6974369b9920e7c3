"""Cross-entropy: over one softmax per target, or over whole label sequences under a CRF."""

from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Rate
from tfseq.core.structs import NO_TARGET, Field, Pair, Tensor
from tfseq.losses.base import Head, Loss, Scored, check_softmax, register_loss, totals


def flat_targets(head: Head, target: Tensor, lengths: Tensor) -> Pair:
    """Returns the ids [B, T] or [B] as [N], and whether each is real."""
    steps = tf.shape(target)[1] if head.target.time else 1
    target = tf.reshape(target, [-1])
    return target, tf.reshape(tf.sequence_mask(lengths, steps), [-1]) & (target != NO_TARGET)


@register_loss("ce")
class CrossEntropy(Loss):
    """-ln softmax(logits)[target].

    The loss that is trained on moves the probability `label_smoothing` from the target to the other
    classes. The reported score does not.
    """

    in_nats = True

    def __init__(self, label_smoothing: Rate = 0.0) -> None:
        self.label_smoothing = label_smoothing

    def check_layer(self, layer: Any) -> None:
        check_softmax(layer, "ce")

    def check(self, output: Field, target: Field) -> None:
        if not target.is_ids:
            fix = "use 'mse', or 'bin_ce' for several labels"
            raise ConfigError("loss", f"needs ids, but the target is floats {target}; {fix}")
        super().check(output, target)

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        # Masking the few results is faster than picking the real rows out of the many logits.
        target, is_real = flat_targets(head, target, lengths)
        is_scored = is_real & (target >= 0)
        logits = tf.reshape(head.logits, [-1, head.logits.shape[-1]])
        cross_entropy = head.ops.cross_entropy(logits, tf.maximum(target, 0), self.label_smoothing)
        parts = {
            "loss": tf.where(is_scored, cross_entropy.plain, 0.0),
            "scored": is_scored,
            "count": is_real,
            "errors": is_real & (cross_entropy.likeliest != target),
        }
        losses = cross_entropy.smoothed
        if head.weights is not None:
            losses *= tf.reshape(head.weights, [-1])
        return tf.reduce_sum(tf.where(is_scored, losses, 0.0)), totals(parts)


@register_loss("chain")
class Chain(CrossEntropy):
    """The loss of a `crf` layer: -ln p of each row's whole sequence of labels.

    A row with a negative id, which is a label that the model lacks, has no loss.
    """

    # No other layer may read this head. Its output would be the marginals, which cost another pass.
    readable = False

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
        is_real = tf.sequence_mask(lengths, tf.shape(target)[1])
        row_is_scored = tf.reduce_all((target >= 0) | ~is_real, 1)
        log_likelihood = head.layer.log_likelihood(head.logits, target, is_real)
        losses = tf.where(row_is_scored, -log_likelihood, 0.0)
        parts = {
            "loss": losses,
            "scored": is_real & row_is_scored[:, None],
            "count": is_real,
            "errors": is_real & (self.best_ids(head) != target),
        }
        return tf.reduce_sum(losses), totals(parts)

    def probabilities(self, head: Head) -> Tensor:
        return head.layer.marginals(head.logits, head.mask)

    def best_ids(self, head: Head) -> Tensor:
        return head.layer.best_path(head.logits, head.mask)
