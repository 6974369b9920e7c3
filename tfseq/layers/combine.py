"""Layers that join several sources."""

import functools
from typing import Any, Literal

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.layers.activation import ActivationName, activation_function
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.structs import Tensor

_OPERATIONS = {
    "add": tf.add,
    "average": tf.add,
    "sub": tf.subtract,
    "mul": tf.multiply,
    "truediv": tf.truediv,
    "maximum": tf.maximum,
    "minimum": tf.minimum,
}


@register_layer("copy", "dropout")
class Copy(Layer):
    """y = x. In a network it names the concatenation of its sources, after their dropout."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        return tf.identity(inputs)


@register_layer("combine")
class Combine(Layer):
    """y = activation(x1 op x2 op ... + b), element-wise, for a list of [..., F] or [..., 1]."""

    takes_list = True

    def __init__(
        self,
        kind: Literal["add", "average", "sub", "mul", "truediv", "maximum", "minimum"],
        activation: ActivationName = None,
        with_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kind, self.activation, self.with_bias = kind, activation, with_bias

    def build(self, input_shape: list[Shape]) -> None:
        widths = [shape[-1] for shape in input_shape]
        if len(set(widths) - {1}) > 1:
            raise ConfigError("from", f"the sources have widths {widths}; make them equal")
        if self.with_bias:
            width = self.compute_output_shape(input_shape)[-1]
            self.b = self.add_weight(name="b", shape=(width,), initializer="zeros")

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return max(input_shape, key=lambda shape: shape[-1] or 0)

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor] | None) -> Tensor:
        return next((mask for mask in previous_mask or () if mask is not None), None)

    def call(self, inputs: list[Tensor], logits: bool = False) -> Tensor:
        y = functools.reduce(_OPERATIONS[self.kind], inputs)
        if self.kind == "average":
            y /= len(inputs)
        if self.with_bias:
            y += self.b
        return y if logits else activation_function(self.activation)(y)
