"""Mean squared error."""

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.losses.base import Head, Loss, register_loss


@register_loss("mse")
class MeanSquaredError(Loss):
    """The mean of (output - target)^2 over the features. Ids count as one-hot vectors."""

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        if head.target.is_ids:
            target = tf.one_hot(target, head.output.shape[-1])
        return tf.reduce_mean(tf.square(head.output - target), -1)

    def probabilities(self, head: Head) -> Tensor:
        return head.output
