"""Losses that ask of each class alone whether it applies."""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative
from tfseq.core.structs import Field, Tensor
from tfseq.losses.base import Head, Loss, register_loss


def _zeros_and_ones(head: Head, target: Tensor) -> Tensor:
    """Returns y [N, classes], which is 1 where a class applies."""
    if head.target.is_ids:
        return tf.one_hot(target, head.logits.shape[-1])
    return target


@register_loss("bin_ce")
class BinaryCrossEntropy(Loss):
    """-w y ln sigmoid(z) - (1 - y) ln sigmoid(-z) for each class.

    z is the class's logit, and y is 1 if the class applies. Ids count as one-hot vectors.

    Args:
        pos_weight: w, the factor on the loss of a class that applies. The default is 1.
        over_classes: A target's loss is the mean over the classes, as in RETURNN, or their sum.
    """

    def __init__(
        self, pos_weight: NonNegative | None = None, over_classes: Literal["mean", "sum"] = "mean"
    ) -> None:
        self.pos_weight = pos_weight
        self.over_classes = over_classes

    def check_layer(self, layer: Any) -> None:
        activation = getattr(layer, "activation", None)
        if activation not in (None, "identity", "linear", "sigmoid"):
            problem = f"'bin_ce' needs a sigmoid or logits, but the activation is {activation!r}"
            raise ConfigError("loss", f"{problem}; use the class 'linear'")

    def counts_errors(self, target: Field) -> bool:
        return True

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        labels = _zeros_and_ones(head, target)
        if self.pos_weight is None:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, head.logits)
        else:
            losses = tf.nn.weighted_cross_entropy_with_logits(labels, head.logits, self.pos_weight)
        if self.over_classes == "sum":
            return tf.reduce_sum(losses, -1)
        return tf.reduce_mean(losses, -1)

    def errors(self, head: Head, target: Tensor) -> Tensor:
        if head.target.is_ids:
            return super().errors(head, target)
        is_predicted = head.logits > 0
        applies = tf.reshape(target, tf.shape(head.logits)) > 0.5
        return tf.reduce_mean(tf.cast(is_predicted != applies, tf.float64), -1)

    def probabilities(self, head: Head) -> Tensor:
        return tf.sigmoid(head.logits)


@register_loss("squared_hinge")
class SquaredHinge(Loss):
    """The loss of a linear SVM: the sum over classes of max(0, 1 - (2 y - 1) z)^2."""

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        signs = 2 * _zeros_and_ones(head, target) - 1
        margins = signs * head.logits
        return tf.reduce_sum(tf.square(tf.nn.relu(1 - margins)), -1)
