"""Layers that work on each step alone, without a matrix: activations, sums and normalisation."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.options import NonNegative
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import STOCK, Ops, ops_for
from tfseq.layers.base import Layer, Shape, register_layer

_OPERATIONS = {
    "add": tf.add,
    "average": tf.add,  # The sum is divided afterwards.
    "sub": tf.subtract,
    "mul": tf.multiply,
    "truediv": tf.truediv,
    "maximum": tf.maximum,
    "minimum": tf.minimum,
}

# The activations, by their names in a config.
FUNCTIONS = {
    "abs": tf.abs,
    "elu": tf.nn.elu,
    "exp": tf.exp,
    "gelu": tf.nn.gelu,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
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
    "unit_length": functools.partial(tf.math.l2_normalize, axis=-1),
}


def activation_function(name: str | None, ops: Ops = STOCK) -> Callable[[Tensor], Tensor]:
    """Returns the function called `name`; None is the identity."""
    if name is None:
        return tf.identity
    if name not in FUNCTIONS:
        raise ValueError(unknown("activation", name, FUNCTIONS))
    if name in ("gelu", "gelu_tanh"):
        return functools.partial(ops.gelu, approximate=name == "gelu_tanh")
    return FUNCTIONS[name]


# The type of an option that names an activation. A config's value is checked by that function.
ActivationName = Annotated[str | None, activation_function]


@register_layer("copy", "dropout")
class Copy(Layer):
    """y = x. In a network it names the concatenation of its sources, after their dropout."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        return tf.identity(inputs)


@register_layer("activation")
class Activation(Copy):
    """y = activation(x), with shape [..., F] -> [..., F]."""

    def __init__(self, activation: ActivationName, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activation

    def call(self, inputs: Tensor, logits: bool = False) -> Tensor:
        """The network asks for the `logits`, before the activation, if the layer has a loss."""
        return inputs if logits else activation_function(self.activation)(inputs)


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
        self.kind = kind
        self.activation = activation
        self.with_bias = with_bias

    def build(self, input_shape: list[Shape]) -> None:
        widths = [shape[-1] for shape in input_shape]
        if len(set(widths) - {1}) > 1:  # A width of 1 is broadcast.
            raise ConfigError("from", f"the sources have widths {widths}; make them equal")
        if self.with_bias:
            width = self.compute_output_shape(input_shape)[-1]
            self.b = self.add_weight(name="b", shape=(width,), initializer="zeros")

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return max(input_shape, key=lambda shape: shape[-1] or 0)

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor] | None) -> Tensor:
        for mask in previous_mask or []:
            if mask is not None:
                return mask
        return None

    def combined(self, inputs: list[Tensor]) -> Tensor:
        """Returns x1 op x2 op ..., before the bias and the activation."""
        y = functools.reduce(_OPERATIONS[self.kind], inputs)
        return y / len(inputs) if self.kind == "average" else y

    def call(self, inputs: list[Tensor], logits: bool = False) -> Tensor:
        y = self.combined(inputs)
        if self.with_bias:
            y += self.b
        return y if logits else activation_function(self.activation)(y)


@register_layer("layer_norm")
class LayerNorm(Copy):
    """y = (x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias (Ba et al., 2016)."""

    def __init__(self, epsilon: NonNegative = 1e-6, kernel: str = "plain", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", name="scale", autocast=False)
        self.bias = self.add_weight(input_shape[-1:], "zeros", name="bias", autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        scale = tf.convert_to_tensor(self.scale)
        bias = tf.convert_to_tensor(self.bias)
        return self.ops.layer_norm(tf.convert_to_tensor(inputs), scale, bias, self.epsilon)
