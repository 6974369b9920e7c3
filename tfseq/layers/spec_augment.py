"""SpecAugment (Park et al., 2019), which hides parts of a spectrogram in training."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Count, Rate
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, check_sequence, register_layer
from tfseq.layers.noise import Noise


@register_layer("spec_augment")
class SpecAugment(Layer):
    """In training, replaces spans of features and of steps by the row's mean. [B, T, F] stays.

    A span's width and place are uniform, and depend on the row's own length alone.

    Args:
        feature_masks, time_masks: The spans of each row.
        feature_share, time_share: The widest span, as a share of the features or the real steps.
    """

    stepwise = False

    def __init__(
        self,
        feature_masks: Count = 2,
        feature_share: Rate = 0.2,
        time_masks: Count = 5,
        time_share: Rate = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.feature_masks = feature_masks
        self.feature_share = feature_share
        self.time_masks = time_masks
        self.time_share = time_share

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
    ) -> Tensor:
        if not training:
            return inputs
        noise = Noise.or_fresh(noise)
        if mask is None:
            mask = tf.ones(tf.shape(inputs)[:2], tf.bool)
        mask = tf.cast(mask, tf.bool)
        lengths = tf.reduce_sum(tf.cast(mask, tf.float32), axis=1)
        width = inputs.shape[-1]
        widths = tf.ones_like(lengths) * width

        steps = tf.shape(inputs)[1]
        in_time = _spans(noise.fork("time"), self.time_masks, self.time_share, lengths, steps)
        in_features = _spans(
            noise.fork("features"), self.feature_masks, self.feature_share, widths, width
        )
        real_values = tf.where(mask[..., None], tf.cast(inputs, tf.float32), 0.0)
        means = tf.reduce_sum(real_values, axis=[1, 2]) / tf.maximum(lengths * width, 1)
        is_hidden = in_time[:, :, None] | in_features[:, None, :]
        y = tf.where(is_hidden, tf.cast(means, inputs.dtype)[:, None, None], inputs)
        return tf.ensure_shape(y, inputs.shape)


def _spans(noise: Noise, count: int, share: float, lengths: Tensor, size: Tensor) -> Tensor:
    """Returns bool [B, size], which is true in `count` random spans within `lengths` [B]."""
    rows = tf.size(lengths)
    if not count:
        return tf.zeros([rows, size], tf.bool)
    widths = noise.fork("widths").uniform(rows, [count]) * share * lengths[:, None]
    starts = noise.fork("starts").uniform(rows, [count]) * (lengths[:, None] - widths)
    middles = tf.cast(tf.range(size), tf.float32) + 0.5
    is_inside = (middles >= starts[..., None]) & (middles < (starts + widths)[..., None])
    return tf.reduce_any(is_inside, axis=1)
