"""Layer normalisation (Ba et al., 2016)."""

from typing import Any

import tensorflow as tf

from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.options import NonNegative
from tfseq.structs import Tensor


@register_layer("layer_norm")
class LayerNorm(Layer):
    """y = (x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias, over the last axis."""

    def __init__(self, epsilon: NonNegative = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(name="scale", shape=input_shape[-1:], initializer="ones")
        self.bias = self.add_weight(name="bias", shape=input_shape[-1:], initializer="zeros")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        x = tf.cast(inputs, self.variable_dtype)  # A variance needs more bits than bfloat16 has.
        mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
        normal = (x - mean) * tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(normal, inputs.dtype) * self.scale + self.bias
