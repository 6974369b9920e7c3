"""Attention: a weighted sum over the real steps of another sequence."""

from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field, Pair, Tensor
from tfseq.kernels.fused import native_if
from tfseq.kernels.native import shaped
from tfseq.kernels.routines import Routines
from tfseq.layers.base import Layer, Link, Offered, Shape, register_layer
from tfseq.layers.initializers import Init, initializer


class Attention(Layer):
    """y = sum_j softmax(e)_j value_j, for a list of three inputs.

    The inputs are queries [B, T, A], values [B, S, F] and keys [B, S, A]; y is [B, T, F].
    Queries may also be [B K, A], K for each row in turn. Without any real step, y is zero.
    In a network, `base` names the values and `base_ctx` the keys.
    """

    links = {"base": Link(), "base_ctx": Link(default="base")}
    causal = False

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> Field:
        values, keys = links["base"], links["base_ctx"]
        if values.is_ids or keys.is_ids or not values.time or keys.time != values.time:
            problem = f"needs two sequences on one time axis, got {values} and {keys}"
            raise ConfigError("base", problem)
        return Field("float32", inputs[0].time, (values.width,))

    def in_network(self, inputs: Tensor, offered: Offered) -> Tensor:
        three = [inputs, offered["base"], offered["base_ctx"]]
        mask = [None, offered["base_mask"], offered["base_mask"]]
        if not (show := offered.get("show_attention")):
            return self(three, mask=mask)
        y, weights = self(three, mask=mask, return_weights=True)
        show(weights)
        return y

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Tensor:
        return self.in_network(x, offered)  # All hypotheses share their row's keys.

    def build(self, input_shape: list[Shape]) -> None:
        query, _, keys = (shape[-1] for shape in input_shape)
        if query != keys:
            problem = f"the query is {query} wide and the keys {keys}; project one with `linear`"
            raise ConfigError("base_ctx", problem)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return (*input_shape[0][:-1], input_shape[1][-1])

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor] | None) -> Tensor:
        return previous_mask and previous_mask[0]

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[B, T, A], [B, S, A] -> [B, T, S]"""
        raise NotImplementedError

    def call(
        self, inputs: list[Tensor], mask: Tensor | None = None, return_weights: bool = False
    ) -> Tensor:
        """`mask` has one entry per input. The weights are [B, T, S] or [B K, S]."""
        query, values, keys = inputs
        rows, real = tf.shape(keys)[0], mask[1] if mask else None
        queries = query
        if query.shape.rank == 2:
            each = tf.shape(query)[0] // tf.maximum(rows, 1)
            queries = tf.reshape(query, [rows, each, query.shape[-1]])
        real = tf.ones(tf.shape(keys)[:2], tf.bool) if real is None else real
        y, weights = self._attend(queries, keys, values, real)
        if query.shape.rank == 2:
            y = tf.reshape(y, [tf.shape(query)[0], values.shape[-1]])
            weights = tf.reshape(weights, [tf.shape(query)[0], tf.shape(keys)[1]])
        return (y, weights) if return_weights else y

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Pair:
        energies = tf.cast(self.energies(queries, keys), tf.float32)
        weights = tf.nn.softmax(tf.where(real[:, None], energies, -1e30))
        weights *= tf.cast(real[:, None], tf.float32)
        return tf.matmul(tf.cast(weights, values.dtype), values), weights


@register_layer("dot_attention")
class DotAttention(Attention):
    """e_j = energy_factor (query . key_j)"""

    def __init__(self, energy_factor: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.energy_factor = energy_factor

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        return tf.matmul(queries, keys, transpose_b=True) * self.energy_factor


@register_layer("additive_attention")
class AdditiveAttention(Attention):
    """e_j = v . tanh(query + key_j), after Bahdanau et al. (2015)."""

    native_in_loops = True

    def __init__(
        self, forward_weights_init: Init = "glorot_uniform", kernel: str = "plain", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.forward_weights_init = forward_weights_init
        self._backend = native_if(kernel, self.compute_dtype)

    def build(self, input_shape: list[Shape]) -> None:
        super().build(input_shape)
        init = initializer(self.forward_weights_init)
        self.v = self.add_weight(name="v", shape=(input_shape[0][-1], 1), initializer=init)

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        # Indexing with None would be a slice, whose gradient is slow.
        hidden = tf.tanh(tf.expand_dims(queries, 2) + tf.expand_dims(keys, 1))
        flat = tf.matmul(tf.reshape(hidden, [-1, keys.shape[-1]]), tf.convert_to_tensor(self.v))
        return tf.reshape(flat, tf.shape(hidden)[:3])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Pair:
        y, weights = super()._attend(queries, keys, values, real)  # A graph drops what is unused.
        if self._backend and type(self).energies is AdditiveAttention.energies:
            given = [queries, keys, values, tf.convert_to_tensor(self.v)]
            y = shaped(self._backend.differentiable(Routines.additive, given, real), y)
        return y, weights
