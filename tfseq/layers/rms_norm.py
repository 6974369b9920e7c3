"""Root mean square normalisation (Zhang and Sennrich, 2019)."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import NonNegative
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import ops_for
from tfseq.layers.base import Layer, Shape, register_layer


@register_layer("rms_norm")
class RMSNorm(Layer):
    """y = x / sqrt(mean(x^2) + epsilon) * scale, with shape [..., F] -> [..., F]."""

    def __init__(self, epsilon: NonNegative = 1e-6, kernel: str = "plain", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", name="scale", autocast=False)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        scale = tf.convert_to_tensor(self.scale)
        return self.ops.rms_norm(tf.convert_to_tensor(inputs), scale, self.epsilon)
