"""Pools windows of steps, which shortens a sequence. reduce.py pools all of them."""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.layers.base import Shape, check_sequence, register_layer
from tfseq.layers.windowed import Padding, Width, Widths, Windowed, only_width


@register_layer("pool")
class Pool(Windowed):
    """Takes the maximum or the mean of each window's real steps: [B, T, F] -> [B, S, F].

    Args:
        strides: The default is `pool_size`, so that windows do not overlap.
    """

    def __init__(
        self,
        mode: Literal["max", "avg"],
        pool_size: Widths,
        padding: Padding = "valid",
        dilation_rate: Width = 1,
        strides: Widths | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mode = mode
        size = only_width(pool_size, "pool_size")
        self.set_window(size, padding, dilation_rate, only_width(strides or size, "strides"))

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.windowed_shape(input_shape, input_shape[-1])

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        starts = self.starts(inputs)
        windows = self.ops.windows(inputs, mask, self.offsets, starts)
        is_real = self.ops.windows(tf.ones_like(inputs[..., :1]), mask, self.offsets, starts)
        counts = tf.reduce_sum(is_real, axis=2)
        if self.mode == "avg":
            return tf.reduce_sum(windows, axis=2) / tf.maximum(counts, 1)
        lowest = tf.constant(inputs.dtype.min, inputs.dtype)
        maxima = tf.reduce_max(tf.where(is_real > 0, windows, lowest), axis=2)
        return tf.where(counts > 0, maxima, tf.zeros_like(maxima))
