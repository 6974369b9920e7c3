"""Attention with one head: a weighted sum over the real steps of another sequence."""

from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field, Pair, Tensor
from tfseq.kernels.ops import noted, ops_for
from tfseq.layers.base import Layer, Link, Offered, Shape, register_layer
from tfseq.layers.initializers import Init, initializer


class Attention(Layer):
    """y = sum_j softmax(e)_j value_j, for a list of three inputs.

    The inputs are queries [B, T, A], values [B, S, F] and keys [B, S, A]; y is [B, T, F].
    In a beam search the queries are [B K, A], for the K hypotheses of each row in turn.
    A step is real if it is not padding. Without any real step, y is zero.
    In a network, `base` names the values and `base_ctx` the keys.
    """

    links = {"base": Link(), "base_ctx": Link(default="base")}
    causal = False

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> Field:
        values = links["base"]
        keys = links["base_ctx"]
        if values.is_ids or keys.is_ids or not values.time or keys.time != values.time:
            problem = f"needs two sequences on one time axis, got {values} and {keys}"
            raise ConfigError("base", problem)
        return Field("float32", inputs[0].time, (values.width,))

    def in_network(self, inputs: Tensor, offered: Offered) -> Tensor:
        """Turns the network's links into the list of three inputs that `call` takes."""
        query_values_keys = [inputs, offered["base"], offered["base_ctx"]]
        masks = [None, offered["base_mask"], offered["base_mask"]]
        show_attention = offered.get("show_attention")
        if show_attention is None:
            return self(query_values_keys, mask=masks)
        y, weights = self(query_values_keys, mask=masks, return_weights=True)
        show_attention(weights)
        return y

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Tensor:
        return self.in_network(x, offered)  # All hypotheses share their row's keys.

    def build(self, input_shape: list[Shape]) -> None:
        query_shape, _, keys_shape = input_shape
        if query_shape[-1] != keys_shape[-1]:
            problem = f"the query is {query_shape[-1]} wide and the keys {keys_shape[-1]}"
            raise ConfigError("base_ctx", f"{problem}; project one with `linear`")

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        query_shape, values_shape, _ = input_shape
        return (*query_shape[:-1], values_shape[-1])

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor] | None) -> Tensor:
        return previous_mask[0] if previous_mask else None

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Returns e: [B, T, A], [B, S, A] -> [B, T, S]."""
        raise NotImplementedError

    def call(
        self, inputs: list[Tensor], mask: Tensor | None = None, return_weights: bool = False
    ) -> Tensor:
        """`mask` has one entry per input. The weights are [B, T, S] or [B K, S]."""
        queries, values, keys = inputs
        key_mask = mask[1] if mask else None
        if key_mask is None:
            key_mask = tf.ones(tf.shape(keys)[:2], tf.bool)
        if queries.shape.rank == 2:
            y, weights = self._attend_single_steps(queries, keys, values, key_mask)
        else:
            y, weights = self._attend(queries, keys, values, key_mask)
        return (y, weights) if return_weights else y

    def _attend_single_steps(
        self, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor
    ) -> Pair:
        """Treats the K hypotheses of each row, in queries [B K, A], as K steps of that row."""
        rows = tf.shape(keys)[0]
        num_queries = tf.shape(queries)[0]
        queries = tf.reshape(queries, [rows, num_queries // tf.maximum(rows, 1), queries.shape[-1]])
        y, weights = self._attend(queries, keys, values, key_mask)
        y = tf.reshape(y, [num_queries, values.shape[-1]])
        return y, tf.reshape(weights, [num_queries, tf.shape(keys)[1]])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor) -> Pair:
        return self.ops.weighted_sum(self.energies(queries, keys), values, key_mask)


@register_layer("dot_attention")
class DotAttention(Attention):
    """e_j = energy_factor (query . key_j)"""

    def __init__(self, energy_factor: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.energy_factor = energy_factor

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        return tf.matmul(queries, keys, transpose_b=True) * self.energy_factor

    def _attend_single_steps(
        self, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor
    ) -> Pair:
        y, weights = super()._attend_single_steps(queries, keys, values, key_mask)
        if type(self).energies is not DotAttention.energies:  # A subclass has its own formula.
            return y, weights
        scaled = queries * self.energy_factor
        no_vector = tf.zeros([])
        return noted(y, "attention", scaled, keys, values, no_vector, key_mask), weights


@register_layer("additive_attention")
class AdditiveAttention(Attention):
    """e_j = v . tanh(query + key_j), after Bahdanau et al. (2015)."""

    native_in_loops = True

    def __init__(
        self, forward_weights_init: Init = "glorot_uniform", kernel: str = "plain", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.forward_weights_init = forward_weights_init
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: list[Shape]) -> None:
        super().build(input_shape)
        init = initializer(self.forward_weights_init)
        self.v = self.add_weight(name="v", shape=(input_shape[0][-1], 1), initializer=init)

    def energies(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self.ops.additive_energies(queries, keys, tf.convert_to_tensor(self.v))

    def _has_own_formula(self) -> bool:
        """Says whether this is a subclass with other `energies`."""
        return type(self).energies is not AdditiveAttention.energies

    def _attend_single_steps(
        self, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor
    ) -> Pair:
        y, weights = super()._attend_single_steps(queries, keys, values, key_mask)
        if self._has_own_formula():
            return y, weights
        vector = tf.convert_to_tensor(self.v)
        return noted(y, "attention", queries, keys, values, vector, key_mask), weights

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor) -> Pair:
        if self._has_own_formula():
            return super()._attend(queries, keys, values, key_mask)
        vector = tf.convert_to_tensor(self.v)
        return self.ops.additive_attention(queries, keys, values, vector, key_mask)
