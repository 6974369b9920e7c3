"""A softmax over a sample of a large vocabulary."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.kernels.fused import affine, surprise
from tfseq.losses.base import Head, Scored, register_loss, totals
from tfseq.losses.cross_entropy import CrossEntropy
from tfseq.options import Size
from tfseq.structs import Tensor


@register_loss("sampling_loss")
class SampledSoftmax(CrossEntropy):
    """Cross-entropy, whose sum over the classes is estimated in training and exact otherwise.

    The ids are cut into `num_sampled` ranges, which widen as words get rarer. Each batch draws one
    id j from each range, to stand for all its n_j ids. With z the logits and t the target:

        loss = ln(exp(z_t) + sum over j != t of n_j exp(z_j)) - z_t
    """

    def __init__(self, num_sampled: Size = 1024) -> None:
        super().__init__()
        self.num_sampled = num_sampled

    def check_layer(self, layer: Any) -> None:
        super().check_layer(layer)
        if not hasattr(layer, "weights_of"):
            raise ConfigError("loss", "'sampling_loss' needs the class 'softmax'; use that")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        if not training or head.inputs is None:  # On a cycle, all logits are formed anyway.
            return super().__call__(head, target, lengths, training)
        steps = tf.shape(target)[1] if head.target.time else 1
        real, target = (tf.reshape(x, [-1]) for x in (tf.sequence_mask(lengths, steps), target))
        places = tf.where(real & (target >= 0))[:, 0]
        x = tf.gather(tf.reshape(head.inputs, [-1, head.inputs.shape[-1]]), places)
        x, target = tf.cast(x, tf.float32), tf.gather(target, places)

        edges = ranges(head.layer.n_out, self.num_sampled)
        sizes, count = np.diff(edges), len(edges) - 1
        offsets = tf.cast(head.noise.uniform(None, [count])[0] * sizes, tf.int32)
        drawn = edges[:-1] + tf.minimum(offsets, sizes - 1)
        rows, biases = head.layer.weights_of(tf.concat([drawn, target], 0))
        rows, own_rows = tf.split(rows, [count, -1])
        biases, own_biases = tf.split(biases, [count, -1])
        rows = tf.ensure_shape(rows, [count, x.shape[-1]])
        others = affine(head.layer.backend, x, rows, biases + np.log(sizes), transpose=True)
        others = tf.where(drawn == target[:, None], -1e30, others)
        own = tf.reduce_sum(x * own_rows, 1) + own_biases
        logits = tf.concat([tf.expand_dims(own, 1), others], 1)
        losses = surprise(head.layer.backend, logits, tf.zeros_like(target))[0]
        parts = {"loss": losses, "scored": tf.size(target), "count": real}
        return tf.reduce_sum(losses), totals(parts)


def ranges(classes: int, count: int) -> np.ndarray:
    """Returns the int32 edges of `count` ranges of ids, or of one per id if there are fewer.

    By Zipf's law, ranges that grow by a constant factor have equal shares of the text.
    """
    edges = [0]
    for left in range(min(count, classes), 0, -1):
        wanted = round((edges[-1] + 1) * ((classes + 1) / (edges[-1] + 1)) ** (1 / left)) - 1
        edges.append(max(edges[-1] + 1, wanted))
    return np.array(edges, np.int32)
