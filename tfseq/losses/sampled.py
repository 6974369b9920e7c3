"""A softmax over a sample of a large vocabulary, whose ids are sorted by falling frequency."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Size
from tfseq.core.structs import Pair, Tensor
from tfseq.losses.base import Head, Scored, register_loss, totals
from tfseq.losses.cross_entropy import CrossEntropy, flat_targets

_LEFT_OUT = -1e30  # The logit of a drawn id that equals the target.


@register_loss("sampling_loss")
class SampledSoftmax(CrossEntropy):
    """Cross-entropy, whose sum over the classes is estimated in training and exact otherwise.

    Each batch draws `num_sampled` distinct ids j. With t the target, and z the logits less the
    logarithm of each id's chance to be drawn:

        loss = ln(exp(z_t) + sum over j != t of exp(z_j)) - z_t

    Args:
        sampler: "log_uniform" is RETURNN's. "ranges" draws one id from each of `num_sampled`
            ranges and leaves z_t uncorrected, so that the sum is an unbiased estimate.
        nce_loss: Uses noise-contrastive estimation (NCE) instead, whose loss is
            softplus(c - z_t) + sum over j of softplus(z_j - c).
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
        if remove_accidental_hits is None:
            remove_accidental_hits = not nce_loss
        self.num_sampled = num_sampled
        self.use_full_softmax = use_full_softmax
        self.nce_loss = nce_loss
        self.nce_log_norm_term = nce_log_norm_term
        self.remove_accidental_hits = remove_accidental_hits
        self.draw = _from_ranges if sampler == "ranges" else _log_uniform

    def check_layer(self, layer: Any) -> None:
        super().check_layer(layer)
        if not hasattr(layer, "weights_of"):
            raise ConfigError("loss", "'sampling_loss' needs the class 'softmax'; use that")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        # A head on a cycle through `prev:` has no `inputs`, and has formed all its logits anyway.
        if not training or self.use_full_softmax or head.inputs is None:
            return super().__call__(head, target, lengths, training)
        target, is_real = flat_targets(head, target, lengths)
        scored = tf.where(is_real & (target >= 0))[:, 0]
        x = tf.gather(tf.reshape(head.inputs, [-1, head.inputs.shape[-1]]), scored)
        target = tf.gather(target, scored)
        target_logits, drawn_logits = self._logits(head, tf.cast(x, tf.float32), target)
        if self.nce_loss:
            losses = tf.nn.softplus(-target_logits) + tf.reduce_sum(tf.nn.softplus(drawn_logits), 1)
        else:  # The target becomes class 0 of a small softmax.
            logits = tf.concat([tf.expand_dims(target_logits, 1), drawn_logits], 1)
            losses = head.ops.cross_entropy(logits, tf.zeros_like(target)).smoothed
        parts = {"loss": losses, "scored": tf.size(target), "count": is_real}
        if head.weights is not None:
            losses = losses * tf.gather(tf.reshape(head.weights, [-1]), scored)
        return tf.reduce_sum(losses), totals(parts)

    def _logits(self, head: Head, x: Tensor, target: Tensor) -> Pair:
        """Returns z - c for inputs [N, F]: that of each target [N], and of the drawn ids [N, M]."""
        num_classes = head.layer.n_out
        num_drawn = min(self.num_sampled, num_classes)
        ids, chances = self.draw(head.noise, num_classes, num_drawn, target)
        rows, biases = head.layer.weights_of(ids)
        biases -= tf.math.log(chances) + self.nce_log_norm_term
        drawn_rows, target_rows = tf.split(rows, [num_drawn, -1])
        drawn_biases, target_biases = tf.split(biases, [num_drawn, -1])
        drawn_rows = tf.ensure_shape(drawn_rows, [num_drawn, x.shape[-1]])
        drawn_logits = head.ops.affine(x, drawn_rows, drawn_biases, transpose=True)
        if self.remove_accidental_hits:
            drawn_logits = tf.where(ids[:num_drawn] == target[:, None], _LEFT_OUT, drawn_logits)
        target_logits = tf.reduce_sum(x * target_rows, 1) + target_biases
        return target_logits, drawn_logits


def _log_uniform(noise: Any, num_classes: int, count: int, target: Tensor) -> Pair:
    """Returns the drawn ids followed by the targets, and each one's chance to be drawn.

    Each id k gets a random waiting time, which is exponential with the rate ln((k + 2) / (k + 1)).
    The `count` ids with the shortest times are a draw without replacement. With s the next shortest
    time, an id's chance is that of waiting less than s, which is 1 - exp(-rate s).
    """
    rates = tf.math.log1p(1 / tf.range(1, num_classes + 1, dtype=tf.float32))
    times = -tf.math.log1p(-noise.uniform(None, [num_classes])[0]) / rates
    # An infinite time stands in for the next id, in case all are drawn.
    earliest = tf.math.top_k(tf.concat([-times, [-np.inf]], 0), count + 1)
    ids = tf.concat([earliest.indices[:count], target], 0)
    minus_next_time = earliest.values[count]
    return ids, -tf.math.expm1(tf.gather(rates, ids) * minus_next_time)


def _from_ranges(noise: Any, num_classes: int, count: int, target: Tensor) -> Pair:
    """Returns what `_log_uniform` does, with one id from each range. Targets get a chance of 1."""
    edges = ranges(num_classes, count)
    sizes = np.diff(edges)
    offsets = tf.cast(noise.uniform(None, [count])[0] * sizes, tf.int32)
    drawn = edges[:-1] + tf.minimum(offsets, sizes - 1)
    drawn_chances = (1 / sizes).astype(np.float32)
    chances = tf.concat([drawn_chances, tf.ones_like(target, tf.float32)], 0)
    return tf.concat([drawn, target], 0), chances


def ranges(num_classes: int, count: int) -> np.ndarray:
    """Returns the int32 edges of `count` ranges of ids, or of one per id if there are fewer.

    By Zipf's law, ranges that grow by a constant factor have equal shares of the text.
    """
    edges = [0]
    for ranges_left in range(min(count, num_classes), 0, -1):
        first_rank = edges[-1] + 1  # The id k has the rank k + 1.
        growth = ((num_classes + 1) / first_rank) ** (1 / ranges_left)
        end = round(first_rank * growth) - 1
        edges.append(max(end, edges[-1] + 1))  # No range is empty.
    return np.array(edges, np.int32)
