"""A softmax over a sample of a large vocabulary, whose ids are sorted by falling frequency."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.kernels.fused import affine, surprise
from tfseq.losses.base import Head, Scored, register_loss, totals
from tfseq.losses.cross_entropy import CrossEntropy


@register_loss("sampling_loss")
class SampledSoftmax(CrossEntropy):
    """Cross-entropy, whose sum over the classes is estimated in training and exact otherwise.

    Each batch draws `num_sampled` distinct ids j. With t the target, and z the logits less the
    logarithm of each id's chance to be drawn:

        loss = ln(exp(z_t) + sum over j != t of exp(z_j)) - z_t

    Args:
        sampler: "log_uniform" is RETURNN's. "ranges" draws one id from each of `num_sampled`
            ranges and leaves z_t uncorrected, so that the sum is an unbiased estimate.
        nce_loss: The loss is softplus(c - z_t) + sum over j of softplus(z_j - c) instead.
        nce_log_norm_term: c.
        remove_accidental_hits: Leaves out j = t. NCE keeps it by default.
        use_full_softmax: Samples nothing.
    """

    def __init__(
        self,
        num_sampled: Size = 128,
        sampler: Literal["log_uniform", "ranges"] = "log_uniform",
        nce_loss: bool = False,
        nce_log_norm_term: float = 0.0,
        remove_accidental_hits: bool | None = None,
        use_full_softmax: bool = False,
    ) -> None:
        super().__init__()
        if nce_log_norm_term and not nce_loss:
            raise ConfigError("nce_log_norm_term", "needs nce_loss; set that, or remove this")
        if nce_loss and sampler == "ranges":
            raise ConfigError("sampler", "must be 'log_uniform' for NCE; remove it")
        self.num_sampled, self.use_full_softmax = num_sampled, use_full_softmax
        self.nce_loss, self.nce_log_norm_term = nce_loss, nce_log_norm_term
        hits = remove_accidental_hits
        self.removes_hits = not nce_loss if hits is None else hits
        self.draw = _from_ranges if sampler == "ranges" else _log_uniform

    def check_layer(self, layer: Any) -> None:
        super().check_layer(layer)
        if not hasattr(layer, "weights_of"):
            raise ConfigError("loss", "'sampling_loss' needs the class 'softmax'; use that")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        # On a cycle, all logits are formed anyway.
        if not training or self.use_full_softmax or head.inputs is None:
            return super().__call__(head, target, lengths, training)
        steps = tf.shape(target)[1] if head.target.time else 1
        real, target = (tf.reshape(x, [-1]) for x in (tf.sequence_mask(lengths, steps), target))
        places = tf.where(real & (target >= 0))[:, 0]
        x = tf.gather(tf.reshape(head.inputs, [-1, head.inputs.shape[-1]]), places)
        x, target = tf.cast(x, tf.float32), tf.gather(target, places)

        count = min(self.num_sampled, head.layer.n_out)
        ids, chances = self.draw(head.noise, head.layer.n_out, count, target)
        rows, biases = head.layer.weights_of(ids)
        rows, own_rows = tf.split(rows, [count, -1])
        biases -= tf.math.log(chances) + self.nce_log_norm_term
        biases, own_biases = tf.split(biases, [count, -1])
        rows = tf.ensure_shape(rows, [count, x.shape[-1]])
        others = affine(head.layer.backend, x, rows, biases, transpose=True)
        if self.removes_hits:
            others = tf.where(ids[:count] == target[:, None], -1e30, others)
        own = tf.reduce_sum(x * own_rows, 1) + own_biases
        if self.nce_loss:
            losses = tf.nn.softplus(-own) + tf.reduce_sum(tf.nn.softplus(others), 1)
        else:
            logits = tf.concat([tf.expand_dims(own, 1), others], 1)
            losses = surprise(head.layer.backend, logits, tf.zeros_like(target))[0]
        parts = {"loss": losses, "scored": tf.size(target), "count": real}
        if head.weights is not None:
            losses = losses * tf.gather(tf.reshape(head.weights, [-1]), places)
        return tf.reduce_sum(losses), totals(parts)


def _log_uniform(noise: Any, classes: int, count: int, target: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the drawn ids followed by the targets, and each one's chance to be drawn.

    Id k turns up at the rate ln((k + 2) / (k + 1)). The first `count` ids to do so are a draw
    without replacement, and the time at which the next one does gives the chances.
    """
    rates = tf.math.log1p(1 / tf.range(1, classes + 1, dtype=tf.float32))
    times = -tf.math.log1p(-noise.uniform(None, [classes])[0]) / rates
    first = tf.math.top_k(tf.concat([-times, [-np.inf]], 0), count + 1)
    ids = tf.concat([first.indices[:count], target], 0)
    return ids, -tf.math.expm1(tf.gather(rates, ids) * first.values[count])


def _from_ranges(noise: Any, classes: int, count: int, target: Tensor) -> tuple[Tensor, Tensor]:
    edges = ranges(classes, count)
    sizes = np.diff(edges)
    offsets = tf.cast(noise.uniform(None, [count])[0] * sizes, tf.int32)
    ids = tf.concat([edges[:-1] + tf.minimum(offsets, sizes - 1), target], 0)
    return ids, tf.concat([np.float32(1 / sizes), tf.ones_like(target, tf.float32)], 0)


def ranges(classes: int, count: int) -> np.ndarray:
    """Returns the int32 edges of `count` ranges of ids, or of one per id if there are fewer.

    By Zipf's law, ranges that grow by a constant factor have equal shares of the text.
    """
    edges = [0]
    for left in range(min(count, classes), 0, -1):
        wanted = round((edges[-1] + 1) * ((classes + 1) / (edges[-1] + 1)) ** (1 / left)) - 1
        edges.append(max(edges[-1] + 1, wanted))
    return np.array(edges, np.int32)
