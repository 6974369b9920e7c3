"""Activation functions by name, and the layer that applies one."""

from collections.abc import Callable
from typing import Annotated, Any

import tensorflow as tf

from tfseq.errors import unknown
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.structs import Tensor

_FUNCTIONS = {
    "abs": tf.abs,
    "elu": tf.nn.elu,
    "exp": tf.exp,
    "gelu": tf.nn.gelu,
    "identity": tf.identity,
    "leaky_relu": tf.nn.leaky_relu,
    "linear": tf.identity,
    "log": tf.math.log,
    "log_sigmoid": tf.math.log_sigmoid,
    "log_softmax": tf.nn.log_softmax,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "selu": tf.nn.selu,
    "sigmoid": tf.sigmoid,
    "silu": tf.nn.silu,
    "softmax": tf.nn.softmax,
    "softplus": tf.nn.softplus,
    "softsign": tf.nn.softsign,
    "sqrt": tf.sqrt,
    "square": tf.square,
    "swish": tf.nn.silu,
    "tanh": tf.tanh,
}


def activation_function(name: str | None) -> Callable[[Tensor], Tensor]:
    """Returns the function called `name`; None is the identity."""
    if name is not None and name not in _FUNCTIONS:
        raise ValueError(unknown("activation", name, _FUNCTIONS))
    return _FUNCTIONS[name or "identity"]


ActivationName = Annotated[str | None, activation_function]


@register_layer("activation")
class Activation(Layer):
    """y = activation(x), with shape [..., F] -> [..., F]."""

    def __init__(self, activation: ActivationName, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activation

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor, logits: bool = False) -> Tensor:
        return inputs if logits else activation_function(self.activation)(inputs)
