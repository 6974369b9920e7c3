"""Attention with several heads (Vaswani et al., 2017): within a sequence, and over another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import autocast
from tfseq.core.options import NonNegative, Rate, Size
from tfseq.core.structs import Field, Nest, Pair, Tensor
from tfseq.kernels.ops import Drop, View, ops_for
from tfseq.layers.base import (
    Layer,
    Limit,
    Link,
    Offered,
    Shape,
    check_sequence,
    only_step,
    register_layer,
)
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.lora import Adaptable
from tfseq.layers.noise import Noise
from tfseq.layers.positions import positions_of
from tfseq.layers.rms_norm import RMSNorm
from tfseq.layers.rotary import Rotary
from tfseq.layers.windows import OFFSETS_LINK, steps_ahead

Show = Callable[[Tensor], None]  # It takes attention weights [B, T, S], for a picture.

_PICTURED_QUERIES = 40  # A picture shows the weights of only the first queries.
_DEFAULT_MAX_LENGTH = 1024
_MAX_SUGGESTED_HEADS = 16  # An error message suggests values of num_heads up to this.


class _Projection(NamedTuple):
    """The weights of x W + b, whose result holds one head after another."""

    matrix: keras.Variable
    bias: keras.Variable | None
    num_heads: int


class MultiHead(Adaptable):
    """Each of H heads gives softmax(q . k / sqrt(K / H)) v. The output joins them.

    Args:
        num_heads: H.
        total_key_dim: K, the width of all heads' queries together, and of their keys.
        n_out: V, the same for the values.
        attention_dropout: Drops weights after the softmax.
        with_bias: Whether the projections have a bias.
        forward_weights_init: The initialiser of their matrices.
        kernel: As for Linear.
    """

    def __init__(
        self,
        num_heads: Size,
        total_key_dim: Size,
        n_out: Size,
        attention_dropout: Rate = 0.0,
        with_bias: bool = False,
        forward_weights_init: Init = "glorot_uniform",
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_heads(num_heads, total_key_dim, "total_key_dim")
        check_heads(num_heads, n_out, "n_out")
        self.num_heads = num_heads
        self.total_key_dim = total_key_dim
        self.n_out = n_out
        self.attention_dropout = attention_dropout
        self.with_bias = with_bias
        self.forward_weights_init = forward_weights_init
        self._key_dim = total_key_dim // num_heads
        self._value_dim = n_out // num_heads
        self.ops = ops_for(kernel, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def _add_projection(
        self, name: str, n_in: int | None, num_heads: int, head_dim: int
    ) -> _Projection:
        """Adds a matrix called `name`, and its bias."""
        width = num_heads * head_dim
        matrix = self.add_weight((n_in, width), initializer(self.forward_weights_init), name=name)
        bias = self.add_weight((width,), "zeros", name=f"b_{name}") if self.with_bias else None
        self.add_adapter(matrix)
        return _Projection(matrix, bias, num_heads)

    def _project(self, x: Tensor, mask: Tensor | None, projection: _Projection) -> Tensor:
        """Maps [B, T, F] to the heads [B, T, H, N], at least where `mask` is true."""
        matrix = tf.convert_to_tensor(projection.matrix)
        bias = tf.convert_to_tensor(projection.bias) if self.with_bias else None
        y = self.ops.affine(x, matrix, bias, needed=mask)
        y = self.adapted(y, x, projection.matrix, mask)
        return _as_heads(y, projection.num_heads, matrix.shape[1] // projection.num_heads)

    def _drop(self, noise: Noise | None, training: bool) -> Drop | None:
        if training and self.attention_dropout:
            return Noise.or_fresh(noise).drop(self.attention_dropout)
        return None


def _as_heads(x: Tensor, num_heads: int, head_dim: int) -> Tensor:
    """[B, T, ...] -> [B, T, num_heads, head_dim]"""
    heads = tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], num_heads, head_dim])
    return tf.ensure_shape(heads, [*x.shape[:2], num_heads, head_dim])


def zero_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zeros the padding of [B, T, F], since a weight of zero would not cancel a NaN there."""
    if mask is None:
        return x
    # This op copies whole steps, several times as fast as tf.where broadcasts a condition.
    steps = tf.reshape(x, [-1, x.shape[2]])
    steps = tf.raw_ops.Select(condition=tf.reshape(mask, [-1]), x=steps, y=tf.zeros_like(steps))
    return tf.ensure_shape(tf.reshape(steps, tf.shape(x)), x.shape)


def check_heads(num_heads: int, width: int, width_name: str) -> None:
    """Refuses a width that the heads cannot share equally."""
    if width % num_heads:
        divisors = [n for n in range(1, _MAX_SUGGESTED_HEADS + 1) if width % n == 0]
        problem = f"{num_heads} does not divide {width_name}, {width}"
        raise ConfigError("num_heads", f"{problem}; use {divisors}")


class AttendsToItself:
    """Mixes in the options that say which steps of its own sequence a step sees."""

    causal: bool
    num_heads: int
    span: int | None
    max_state_steps: int | None

    def set_view(
        self,
        attention_left_only: bool,
        window: int | None,
        span: int | None,
        max_length: int | None,
    ) -> None:
        """Checks and keeps these options, which SelfAttention explains."""
        if span and attention_left_only:
            raise ConfigError("span", "is for attention both ways; use `window`")
        if window and not attention_left_only:
            raise ConfigError("window", "needs attention_left_only; set that, or remove this")
        if max_length and (window or not attention_left_only):
            raise ConfigError(
                "max_length", "is for attention_left_only without a window; remove it"
            )
        self.max_length = max_length
        self.attention_left_only = attention_left_only
        self.causal = attention_left_only
        self.span = span
        self.window = window
        steps_seen = window or max_length or _DEFAULT_MAX_LENGTH
        self.max_state_steps = max(steps_seen - 1, 1)  # A step's own key is not in the cache.

    def check_view_links(self, links: dict[str, Field]) -> None:
        """Checks the links `offsets` and `bias`."""
        if "offsets" in links and not self.span:
            raise ConfigError("span", "is missing; set it to the most steps of a window")
        if "bias" not in links:
            return
        bias = links["bias"]
        fits_heads = bias.width % (2 * self.num_heads) == self.num_heads  # It is H (2 D + 1).
        if bias.time or bias.is_ids or not fits_heads:
            fix = f"name a `distance_bias` with {self.num_heads} heads"
            raise ConfigError("bias", f"is {bias}; {fix}")

    def length_limit(self, carried: bool) -> Limit | None:
        if carried and self.causal and not self.window:
            fix = "set its `window` to the number of steps that it may see"
            return Limit(self.max_length or _DEFAULT_MAX_LENGTH, fix)
        return None


@register_layer("self_attention")
class SelfAttention(AttendsToItself, MultiHead):
    """[B, T, F] -> [B, T, n_out]. As in RETURNN, x QKV holds [q | k | v] head by head.

    It takes the options of MultiHead. The state of a causal layer is its past keys and values.

    Args:
        attention_left_only: A step sees itself and those before it. Otherwise all real ones.
        window: It sees only this many steps, itself included.
        max_length: Without a window, the most steps that a state has room for. The default is 1024.
        rotary: Rotates queries and keys by their positions. A dict gives `RotaryOptions`.
        num_key_value_heads: Each run of H / this heads shares its keys and values (Ainslie et al.,
            2023). x QKV then holds [q ... q | k | v] for one such group after another.
        query_key_norm: The epsilon of an RMS norm on each query and key, before any rotation.
        span: Cuts the sequence into runs of so many steps, each of which sees only itself.
        offsets: The runs are windows of up to `span` steps; see windows.py.
        bias: A `distance_bias` layer, whose values are added to the energies.
    """

    links = {"offsets": OFFSETS_LINK, "bias": Link(optional=True)}
    causal_fix = "set its attention_left_only to True"
    # A Transformer zeros the padding once for all of its blocks, and then sets this.
    padding_is_finite = False

    def __init__(
        self,
        num_heads: Size,
        total_key_dim: Size,
        n_out: Size,
        attention_left_only: bool = False,
        window: Size | None = None,
        rotary: bool | dict[str, Any] = False,
        span: Size | None = None,
        num_key_value_heads: Size | None = None,
        query_key_norm: NonNegative | None = None,
        max_length: Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, total_key_dim, n_out, **kwargs)
        self.set_view(attention_left_only, window, span, max_length)
        self.rotary = rotary
        self.num_key_value_heads = num_key_value_heads
        self.query_key_norm = query_key_norm
        self._rotary = None if rotary is False else Rotary(rotary, self._key_dim)
        self._num_groups = num_key_value_heads or num_heads
        if num_heads % self._num_groups:
            problem = f"{self._num_groups} does not divide num_heads, {num_heads}"
            raise ConfigError("num_key_value_heads", f"{problem}; use a divisor")
        group_size = num_heads // self._num_groups
        self._sizes = [group_size * self._key_dim, self._key_dim, self._value_dim]

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> None:
        self.check_view_links(links)

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        self._qkv = self._add_projection("QKV", input_shape[-1], self._num_groups, sum(self._sizes))
        if self.query_key_norm is not None:
            self.query_norm = self._built_norm(self.query_key_norm)
            self.key_norm = self._built_norm(self.query_key_norm)

    def _built_norm(self, epsilon: float) -> RMSNorm:
        norm = RMSNorm(epsilon, dtype=self.dtype_policy)
        norm.ops = self.ops
        norm.build((None, self._key_dim))
        return norm

    def state_spec(self) -> Nest:
        if not self.causal:
            return ()
        return {
            "keys": tf.TensorSpec([None, None, self._num_groups, self._key_dim]),
            "values": tf.TensorSpec([None, None, self._num_groups, self._value_dim]),
        }

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        return single_step(self, x, offered, t)

    def call(
        self,
        inputs: Tensor,
        state: Nest = None,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        show_attention: Show | None = None,
        offsets: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Any:
        """Returns y, and if there is a `state`, also that with this chunk appended."""
        if state is not None and positions is None:
            raise ValueError("a `state` needs `positions`, which say how much of it is real")
        positions = positions_of(inputs, positions)
        if not self.padding_is_finite:
            inputs = zero_padding(inputs, mask)
        heads = self._project(inputs, mask, self._qkv)
        turns = self._rotary.sinusoids(positions, heads.dtype, self.ops) if self._rotary else None
        view = self._view(mask, positions, offsets)
        if bias is not None:
            view = view._replace(bias=self._bias_by_head(bias, tf.shape(inputs)[0]))
        drop = self._drop(noise, training)
        queries, keys, values = self._split(heads, turns)
        if state is not None:
            keys = tf.concat([state["keys"], keys], 1)
            values = tf.concat([state["values"], values], 1)
        if show_attention and not self.span:
            show_attention(self._picture(queries, keys, view))
        has_plain_heads = self._num_groups == self.num_heads and self.query_key_norm is None
        if state is None and has_plain_heads:  # A graph then splits the heads only for a picture.
            y = self.ops.self_attention(heads, self._sizes, turns, view, drop)
        else:
            y = self.ops.attention(queries, keys, values, view, drop)
        if state is None:
            return self._joined(y)
        return self._joined(y), {"keys": keys, "values": values}

    def _split(self, heads: Tensor, turns: Pair | None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the queries, keys and values. `turns` are the sinusoids of `Ops.rotate`."""
        queries, keys, values = tf.split(heads, self._sizes, -1)
        if self._num_groups < self.num_heads:
            queries = _as_heads(queries, self.num_heads, self._key_dim)
        if self.query_key_norm is not None:
            queries = self.query_norm(queries)
            keys = self.key_norm(keys)
        if turns:
            queries = self.ops.rotate(queries, *turns)
            keys = self.ops.rotate(keys, *turns)
        return queries, keys, values

    def _bias_by_head(self, bias: Tensor, rows: Tensor) -> Tensor:
        """Maps [B, H D] to [rows, H, D]. In a search, `rows` counts the hypotheses of all B."""
        bias = tf.repeat(bias, rows // tf.maximum(tf.shape(bias)[0], 1), axis=0)
        return tf.reshape(bias, [rows, self.num_heads, bias.shape[1] // self.num_heads])

    def _joined(self, heads: Tensor) -> Tensor:
        """[B, T, H, V / H] -> [B, T, V]"""
        return tf.reshape(heads, [tf.shape(heads)[0], tf.shape(heads)[1], self.n_out])

    def _view(self, mask: Tensor | None, positions: Tensor, offsets: Tensor | None) -> View:
        """Says which keys each query sees. `back` is how many earlier steps are among them."""
        if self.span:
            if offsets is None:
                steps = tf.range(tf.shape(positions)[1])
                offsets = tf.broadcast_to(steps % self.span, tf.shape(positions))
            ahead = tf.minimum(steps_ahead(offsets), self.span - 1)
            return View(real=mask, back=offsets, ahead=ahead, window=self.span)
        if not self.causal:
            return View(real=mask)
        # A step sees back to the start of its sequence. Padding comes last, and so is never seen.
        if not self.window:
            return View(back=positions)
        return View(back=tf.minimum(positions, self.window - 1), window=self.window)

    def _picture(self, queries: Tensor, keys: Tensor, view: View) -> Tensor:
        """Returns square weights, without the keys of other chunks and of unpictured steps."""
        weights = self.ops.attention_picture(queries, keys, view, _PICTURED_QUERIES)
        size = tf.shape(weights)[1]
        if self.causal:
            return weights[:, :, -size:]
        return weights[:, :, :size]


@register_layer("cross_attention")
class CrossAttention(MultiHead):
    """Queries x Q from [B, T, F] attend to the real steps of `base` [B, S, G].

    base KV holds [k | v] for one head after another. It takes the options of MultiHead.
    Without any real step in `base`, the output is zero.
    """

    links = {"base": Link()}
    causal = False
    causal_fix = "use `self_attention`"

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> None:
        check_base(links["base"])

    def build(self, inputs_shape: Shape, base_shape: Shape) -> None:
        check_sequence(inputs_shape)
        self._q = self._add_projection("Q", inputs_shape[-1], self.num_heads, self._key_dim)
        head_dim = self._key_dim + self._value_dim
        self._kv = self._add_projection("KV", base_shape[-1], self.num_heads, head_dim)

    def prepare_links(self, offered: Offered) -> Pair:
        """Returns the keys and values, as [B, S, H, ...]."""
        with autocast(self):
            base = tf.cast(offered["base"], self.compute_dtype)
            base = zero_padding(base, offered["base_mask"])
            heads = self._project(base, offered["base_mask"], self._kv)
            keys, values = tf.split(heads, [self._key_dim, self._value_dim], -1)
        return keys, values

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        return single_step(self, x, offered, t)

    def call(
        self,
        inputs: Tensor,
        base: Tensor,
        base_mask: Tensor | None = None,
        prepared: Pair | None = None,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        show_attention: Show | None = None,
    ) -> Tensor:
        """In a search, `inputs` is [B N, 1, F], N hypotheses for each row of `base` in turn."""
        if not prepared:
            prepared = self.prepare_links({"base": base, "base_mask": base_mask})
        keys, values = prepared
        queries = self._project(inputs, mask, self._q)
        # The hypotheses of a row become further steps of that row, so that they share its keys.
        num_hypotheses, steps, _ = tf.unstack(tf.shape(inputs))
        rows = tf.shape(keys)[0]
        queries_per_row = num_hypotheses // tf.maximum(rows, 1) * steps
        queries = tf.reshape(queries, [rows, queries_per_row, self.num_heads, self._key_dim])
        view = View(real=base_mask)
        if show_attention:
            count = getattr(show_attention, "num_queries", None) or _PICTURED_QUERIES
            show_attention(self.ops.attention_picture(queries, keys, view, count))
        y = self.ops.attention(queries, keys, values, view, self._drop(noise, training))
        if base_mask is not None:
            has_real_step = tf.reduce_any(base_mask, 1)
            y *= tf.cast(has_real_step, y.dtype)[:, None, None, None]
        return tf.reshape(y, [num_hypotheses, steps, self.n_out])


def check_base(base: Field) -> None:
    """Refuses a `base` that cannot be attended to."""
    if base.is_ids or not base.time:
        raise ConfigError("base", f"needs a sequence of features, got {base}; name another layer")


def single_step(layer: Layer, x: Tensor, offered: Offered, t: Tensor) -> Any:
    """Is `step_in_network` for attention layers: [N, F] -> [N, F'], and any new state.

    Unlike the default, it gives step t its own dropout masks, and does not repeat the links' rows
    for each hypothesis of a search.
    """
    noise = offered["noise"].at(t) if offered["noise"] else None
    result = layer.in_network(x[:, None], offered | {"noise": noise, "show_attention": None})
    return only_step(result, has_state="state" in offered)
