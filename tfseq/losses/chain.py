"""Cross-entropy of whole label sequences, under a CRF."""

from typing import Any

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.losses.base import Head, register_loss, totals
from tfseq.losses.cross_entropy import CrossEntropy
from tfseq.structs import Sums, Tensor


@register_loss("chain")
class Chain(CrossEntropy):
    """-ln p of each row's labels. A row with a label that the model lacks has no loss."""

    readable = False  # The output would be the marginals, which take a pass of their own.

    def check_layer(self, layer: Any) -> None:
        if not hasattr(layer, "log_likelihood"):
            raise ConfigError("loss", "'chain' needs the class 'crf'; use that, or the loss 'ce'")
        if self.label_smoothing:
            raise ConfigError("loss_opts", "a CRF has no label_smoothing; remove it")

    def __call__(
        self, head: Head, target: Tensor, lengths: Tensor, training: bool
    ) -> tuple[Tensor, Sums]:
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
