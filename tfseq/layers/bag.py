"""A weighted sum of embeddings, as a linear model over n-grams needs."""

from typing import Any

import tensorflow as tf

from tfseq.core.internals import own_copy
from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import SparseMatrix, ops_for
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
        real_steps = tf.where(mask)
        distinct_ids, columns = tf.unique(tf.gather_nd(inputs, real_steps), tf.int64)
        # This matrix has a row for each text, and a column for each distinct id.
        bags = SparseMatrix(
            values=tf.cast(tf.gather_nd(values, real_steps), tf.float32),
            rows=real_steps[:, 0],
            columns=columns,
            row_count=tf.shape(inputs)[0],
        )
        # Reading rows of a variable that replicas mirror would copy all of it.
        embeddings = tf.gather(own_copy(self.W), distinct_ids)
        y = tf.cast(self.ops.sparse_product(bags, embeddings) + self.b, self.compute_dtype)
        return y if logits else activation_function(self.activation)(y)
