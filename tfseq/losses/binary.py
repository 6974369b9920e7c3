"""Losses that ask of each class alone whether it applies."""

from typing import Any

import tensorflow as tf

from tfseq.errors import ConfigError, show
from tfseq.losses.base import Head, Loss, register_loss
from tfseq.structs import Tensor


def _wanted(head: Head, target: Tensor) -> Tensor:
    return tf.one_hot(target, head.logits.shape[-1]) if head.target.is_ids else target


@register_loss("bin_ce")
class BinaryCrossEntropy(Loss):
    """The sum over classes of -y ln sigmoid(z) - (1 - y) ln sigmoid(-z). Ids count as one-hot."""

    def check_layer(self, layer: Any) -> None:
        if (activation := getattr(layer, "activation", None)) != "sigmoid":
            problem = f"'bin_ce' needs a sigmoid, but the activation is {show(activation)}"
            raise ConfigError("loss", f"{problem}; use the class 'linear' with that activation")

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(_wanted(head, target), head.logits)
        return tf.reduce_sum(losses, -1)

    def probabilities(self, head: Head) -> Tensor:
        return head.output


@register_loss("squared_hinge")
class SquaredHinge(Loss):
    """The loss of a linear SVM: the sum over classes of max(0, 1 - (2 y - 1) z)^2."""

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        margins = (2 * _wanted(head, target) - 1) * head.logits
        return tf.reduce_sum(tf.square(tf.nn.relu(1 - margins)), -1)
