"""Penalties on the outputs of layers (Merity et al., 2017)."""

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.network.calls import Pass


def output_penalty(done: Pass, resets: dict[str, Tensor], filled: Tensor) -> Tensor:
    """Returns the sum, over layers and their real steps t, of

        activation_penalty mean(y_t^2) + change_penalty mean((y_t - y_(t-1))^2)

    The means are over the features. No change counts at the start of a sequence or a chunk.
    `filled` is bool [B], false in the rows that are padding.
    """
    total = tf.zeros([])
    for node in (node for node in done.built.nodes if node.penalized):
        y, time = (
            tf.cast(done.whole.values[node.name], tf.float32),
            done.built.fields[node.name].time,
        )
        real = done.masks[time] if time else filled
        if factor := node.common.activation_penalty:
            total += factor * _summed_means(y, real)
        if factor := node.common.change_penalty:
            follows = real & ~resets[time] if time in resets else real
            total += factor * _summed_means(y[:, 1:] - y[:, :-1], follows[:, 1:])
    return total


def _summed_means(y: Tensor, counted: Tensor) -> Tensor:
    return 2 * tf.nn.l2_loss(tf.where(counted[..., None], y, 0.0)) / y.shape[-1]
