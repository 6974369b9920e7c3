"""A short causal convolution of each feature by itself, as before a linear recurrence."""

from typing import Annotated, Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.options import Range
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Marks
from tfseq.layers.base import Shape, check_sequence, register_layer
from tfseq.layers.scanning import Scanning


@register_layer("short_conv")
class ShortConv(Scanning):
    """y_t = w_1 * x_(t-n+1) + ... + w_n * x_t, element-wise: [B, T, F] -> [B, T, F].

    It sees zeros before the start of a sequence, and its state is the last n - 1 inputs.
    Untrained, it returns its input.

    Args:
        filter_size: n.
    """

    def __init__(self, filter_size: Annotated[int, Range(2, 65)] = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filter_size = filter_size

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        width: Any = input_shape[-1]
        self._width = width
        # The vectors w lie end to end, so that an optimizer does not take them for a matrix.
        identity = np.zeros(self.filter_size * width, np.float32)
        identity[-width:] = 1
        self.w = self.add_weight(identity.shape, keras.initializers.Constant(identity), name="w")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.filter_size - 1, self._width])

    def scan(self, x: Tensor, state: Tensor, marks: Marks) -> Pair:
        num_earlier = self.filter_size - 1
        history = tf.concat([tf.cast(state, x.dtype), x], 1)
        # This numbers the sequence of each step of the history. That of the state is 0.
        chunk_sequences = tf.cumsum(tf.cast(marks.reset, tf.int32), 1)
        sequences = tf.pad(chunk_sequences, [[0, 0], [num_earlier, 0]])
        steps = tf.shape(x)[1]
        back = tf.zeros_like(chunk_sequences)
        for tap in range(num_earlier):
            back += tf.cast(sequences[:, tap : tap + steps] == chunk_sequences, tf.int32)

        filters = tf.reshape(self.w, [self.filter_size, self._width])
        y = tf.ensure_shape(self.ops.short_convolution(history, filters, back), x.shape)

        lengths = tf.math.count_nonzero(marks.real, 1, dtype=tf.int32)
        last_steps = lengths[:, None] + tf.range(num_earlier)
        last_inputs = tf.cast(tf.gather(history, last_steps, batch_dims=1), tf.float32)
        last_sequence = tf.reduce_max(sequences, 1, keepdims=True)  # LiteRT fails on [:, -1:].
        goes_on = tf.gather(sequences, last_steps, batch_dims=1) == last_sequence
        return y, tf.where(goes_on[:, :, None], last_inputs, 0.0)
