"""Layers that work on each step alone, without a matrix: activations, sums and normalisation."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.options import NonNegative
from tfseq.core.structs import Tensor
from tfseq.kernels.fused import native_if
from tfseq.kernels.native import shaped
from tfseq.kernels.routines import Routines
from tfseq.layers.base import Layer, Shape, register_layer

_OPERATIONS = dict(add=tf.add, average=tf.add, sub=tf.subtract, mul=tf.multiply)
_OPERATIONS |= dict(truediv=tf.truediv, maximum=tf.maximum, minimum=tf.minimum)

_OF_NETWORKS = "elu gelu leaky_relu log_softmax relu relu6 selu silu softmax softplus softsign"
FUNCTIONS = {
    **{name: getattr(tf.nn, name) for name in _OF_NETWORKS.split()},
    **{name: getattr(tf.math, name) for name in "abs exp log log_sigmoid sigmoid sqrt".split()},
    **dict(square=tf.square, tanh=tf.tanh, swish=tf.nn.silu, identity=tf.identity),
    "linear": tf.identity,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "unit_length": functools.partial(tf.math.l2_normalize, axis=-1),
}


def activation_function(name: str | None, backend: Any = None) -> Callable[[Tensor], Tensor]:
    """Returns the function called `name`; None is the identity."""
    if name is not None and name not in FUNCTIONS:
        raise ValueError(unknown("activation", name, FUNCTIONS))
    if backend and name in ("gelu", "gelu_tanh"):  # TensorFlow makes many passes of them.
        return lambda x: shaped(backend.differentiable(Routines.gelu, [x], name != "gelu"), x)
    return FUNCTIONS[name or "identity"]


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

    def combined(self, inputs: list[Tensor]) -> Tensor:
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
        self.epsilon, self._backend = epsilon, native_if(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", name="scale", autocast=False)
        self.bias = self.add_weight(input_shape[-1:], "zeros", name="bias", autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        if self._backend:
            given = [tf.convert_to_tensor(x) for x in (inputs, self.scale, self.bias)]
            return shaped(self._backend.differentiable(Routines.norm, given, self.epsilon), inputs)
        x = tf.cast(inputs, self.variable_dtype)  # A variance needs more bits than bfloat16 has.
        mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
        normal = (x - mean) * tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(normal * self.scale + self.bias, inputs.dtype)
