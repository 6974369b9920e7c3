"""A weighted sum of embeddings, as a linear model over n-grams needs."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import ops_for
from tfseq.layers.base import Layer, Link, Shape, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.pointwise import ActivationName, activation_function


@register_layer("bag")
class Bag(Layer):
    """y = activation(sum_t v_t W[x_t] + b), for ids x [B, T] -> [B, n_out].

    v is `values` [B, T, 1], or else 1. Time and memory follow the distinct ids of the batch.
    """

    links = {"values": Link(optional=True)}
    takes_ids = True
    stepwise = False
    causal = False

    def __init__(
        self,
        n_out: Size,
        vocab_size: int,
        activation: ActivationName = None,
        forward_weights_init: Init = 0.0,
        bias_init: Init = 0.0,
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.vocab_size = vocab_size
        self.activation = activation
        self.forward_weights_init = forward_weights_init
        self.bias_init = bias_init
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        init = initializer(self.forward_weights_init)
        self.W = self.add_weight((self.vocab_size, self.n_out), init, name="W", autocast=False)
        init = initializer(self.bias_init)
        self.b = self.add_weight((self.n_out,), init, name="b", autocast=False)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.n_out

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def call(
        self,
        inputs: Tensor,
        values: Tensor | None = None,
        mask: Tensor | None = None,
        logits: bool = False,
    ) -> Tensor:
        if mask is None:
            mask = tf.ones_like(inputs, tf.bool)
        values = tf.ones_like(inputs) if values is None else tf.squeeze(values, 2)
        y = tf.cast(self.ops.bag(self.W, inputs, values, mask) + self.b, self.compute_dtype)
        return y if logits else activation_function(self.activation)(y)
