"""Penalties on the outputs of layers (Merity et al., 2017)."""

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.network.calls import Pass


def output_penalty(forward: Pass, resets: dict[str, Tensor], row_mask: Tensor) -> Tensor:
    """Returns the sum, over layers and their real steps t, of

        activation_penalty mean(y_t^2) + change_penalty mean((y_t - y_(t-1))^2)

    The means are over the features. No change counts at the start of a sequence or a chunk.

    Args:
        forward: A finished pass, which holds each layer's output y.
        resets: By time axis, bool [B, T], which is true where a new sequence starts.
        row_mask: bool [B], which is false in the rows that are padding.
    """
    total = tf.zeros([])
    for node in forward.built.nodes:
        if not node.penalized:
            continue
        y = tf.cast(forward.whole.values[node.name], tf.float32)
        time = forward.built.fields[node.name].time
        mask = forward.masks[time] if time else row_mask
        if node.common.activation_penalty:
            total += node.common.activation_penalty * _sum_of_mean_squares(y, mask)
        if node.common.change_penalty:
            continues = mask
            if time in resets:
                continues = mask & ~resets[time]
            changes = y[:, 1:] - y[:, :-1]
            total += node.common.change_penalty * _sum_of_mean_squares(changes, continues[:, 1:])
    return total


def _sum_of_mean_squares(y: Tensor, mask: Tensor) -> Tensor:
    """Sums mean(y^2) of the vectors y [..., F] at which `mask` [...] is true."""
    masked = tf.where(mask[..., None], y, 0.0)
    sum_of_squares = 2 * tf.nn.l2_loss(masked)  # l2_loss is half of that sum.
    return sum_of_squares / y.shape[-1]
