"""Attention with several heads (Vaswani et al., 2017): within a sequence, and over another."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import autocast
from tfseq.core.options import Rate, Size
from tfseq.core.structs import Field, Nest, Pair, Tensor
from tfseq.kernels.attention import Drop, View, attention, attention_weights, by_head, span_of
from tfseq.kernels.fused import affine, native_if
from tfseq.layers.base import Layer, Limit, Link, Offered, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.noise import Noise
from tfseq.layers.positions import counted, split_rotated

Show = Callable[[Tensor], None]

PICTURED = 40  # The first queries, whose weights are shown.
UNWINDOWED = 1024  # The steps that a cache holds if there is no window.


class MultiHead(Layer):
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

    span: int | None = None
    finite_padding = False  # Whether its owner has seen to that.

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
        for name, width in {"total_key_dim": total_key_dim, "n_out": n_out}.items():
            check_heads(num_heads, width, name)
        self.num_heads, self.total_key_dim, self.n_out = num_heads, total_key_dim, n_out
        self.attention_dropout, self.with_bias = attention_dropout, with_bias
        self.forward_weights_init = forward_weights_init
        self._key, self._value = total_key_dim // num_heads, n_out // num_heads
        self._backend = native_if(kernel, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def _projection(self, name: str, n_in: int | None, per_head: int) -> list[keras.Variable]:
        """Adds a matrix called `name`, and its bias."""
        width, init = self.num_heads * per_head, initializer(self.forward_weights_init)
        weights = [self.add_weight((n_in, width), init, name=name)]
        if self.with_bias:
            weights.append(self.add_weight((width,), "zeros", name=f"b_{name}"))
        return weights

    def _heads(self, x: Tensor, mask: Tensor | None, weights: list[keras.Variable]) -> Tensor:
        """[B, T, F] -> [B, T, H, N]"""
        x = x if self.finite_padding else cleared(x, mask)
        matrix, *bias = map(tf.convert_to_tensor, weights)
        y = affine(self._backend, x, matrix, bias[0] if bias else None)
        per_head = matrix.shape[1] // self.num_heads
        y = tf.reshape(y, [tf.shape(x)[0], tf.shape(x)[1], self.num_heads, per_head])
        return tf.ensure_shape(y, [None, x.shape[1], self.num_heads, per_head])

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, view: View, noise: Noise | None, show: Show | None
    ) -> Tensor:
        """Queries [B, T, H, K / H], with keys and values [B, S, H, ...] -> [B, T, V]"""
        if show and not self.span:
            steps = tf.shape(q)[1]
            first, span = span_of(view, steps, tf.shape(k)[1], 0, tf.minimum(steps, PICTURED))
            pair = by_head(q[:, :PICTURED] * self._key**-0.5), by_head(k[:, span])
            show(tf.reduce_mean(attention_weights(*pair, first), 1))
        drop = None
        if noise and self.attention_dropout:
            drop = Drop(self._mask, (noise.seed, noise.step, noise.first_row))
        y = attention(self._backend, [q, k, v], view, drop, self.span)
        return tf.reshape(y, [tf.shape(y)[0], tf.shape(y)[1], self.n_out])

    def _mask(self, shape: list[Tensor], block: Tensor, seed: int, *place: Tensor) -> Tensor:
        noise = Noise(seed, place[0], place[1], self._backend).at(block)
        return noise.mask(self.attention_dropout, shape[0], shape[1:])


def cleared(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zeros the padding of [B, T, F], since a weight of zero would not cancel a NaN there."""
    return x if mask is None else tf.where(mask[:, :, None], x, tf.zeros([], x.dtype))


def check_heads(heads: int, width: int, what: str) -> None:
    if width % heads:
        fitting = [n for n in range(1, 17) if not width % n]
        raise ConfigError("num_heads", f"{heads} does not divide {what}, {width}; use {fitting}")


class Causal:
    """What the network asks of a layer that attends along its own sequence."""

    causal: bool
    max_state_steps: int | None

    def look_back(self, attention_left_only: bool, window: int | None, span: int | None) -> None:
        if span and attention_left_only:
            raise ConfigError("span", "is for attention both ways; use `window`")
        if window and not attention_left_only:
            raise ConfigError("window", "needs attention_left_only; set that, or remove this")
        self.attention_left_only = self.causal = attention_left_only
        self.span = span
        self.window, self.max_state_steps = window, max((window or UNWINDOWED) - 1, 1)

    def length_limit(self, carried: bool) -> Limit | None:
        if carried and self.causal and not self.window:
            return Limit(UNWINDOWED, "set its `window` to the number of steps that it may see")
        return None


@register_layer("self_attention")
class SelfAttention(Causal, MultiHead):
    """[B, T, F] -> [B, T, n_out]. As in RETURNN, x QKV holds [q | k | v] head by head.

    It takes the options of MultiHead. The state of a causal layer is its past keys and values.

    Args:
        attention_left_only: A step sees itself and those before it. Otherwise all real ones.
        window: It sees only this many steps, itself included.
        rotary: Rotates queries and keys by their positions.
        span: Cuts the sequence into runs of so many steps, each of which sees only itself.
    """

    causal_fix = "set its attention_left_only to True"

    def __init__(
        self,
        num_heads: Size,
        total_key_dim: Size,
        n_out: Size,
        attention_left_only: bool = False,
        window: Size | None = None,
        rotary: bool = False,
        span: Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, total_key_dim, n_out, **kwargs)
        self.look_back(attention_left_only, window, span)
        if rotary and self._key % 2:
            problem = f"turns pairs, but each head's keys are {self._key} wide; make that even"
            raise ConfigError("rotary", problem)
        self.rotary = rotary

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        self._qkv = self._projection("QKV", input_shape[-1], 2 * self._key + self._value)

    def state_spec(self) -> Nest:
        sizes = {"keys": self._key, "values": self._value}
        specs = {name: tf.TensorSpec([None, None, self.num_heads, n]) for name, n in sizes.items()}
        return specs if self.causal else ()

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
    ) -> Any:
        """Returns y, and if there is a `state`, also that with this chunk appended."""
        if state is not None and positions is None:
            raise ValueError("a `state` needs `positions`, which say how much of it is real")
        positions, sizes = counted(inputs, positions), [self._key, self._key, self._value]
        heads = self._heads(inputs, mask, self._qkv)
        if self.rotary:
            q, k, v = split_rotated(self._backend, heads, sizes, positions)
        else:
            q, k, v = tf.split(heads, sizes, -1)
        if state is not None:
            k, v = tf.concat([state["keys"], k], 1), tf.concat([state["values"], v], 1)
        view = View(real=mask)
        if self.causal:
            back = tf.minimum(positions, self.window - 1) if self.window else positions
            view = View(back=back, window=self.window)

        def show(weights: Tensor) -> None:
            """Leaves out the keys of other chunks, and of steps that are not pictured."""
            size = tf.shape(weights)[1]
            show_attention(weights[:, :, -size:] if self.causal else weights[:, :, :size])  # type: ignore[misc]

        noise = (noise or Noise.fresh()) if training else None
        y = self._attend(q, k, v, view, noise, show if show_attention else None)
        return y if state is None else (y, {"keys": k, "values": v})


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
        self._q = self._projection("Q", inputs_shape[-1], self._key)
        self._kv = self._projection("KV", base_shape[-1], self._key + self._value)

    def prepare_links(self, offered: Offered) -> Pair:
        """Returns the keys and values, as [B, S, H, ...]."""
        with autocast(self):
            base = tf.cast(offered["base"], self.compute_dtype)
            both = self._heads(base, offered["base_mask"], self._kv)
            return tuple(tf.split(both, [self._key, self._value], -1))

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        return single_step(self, x, offered, t)

    def call(
        self,
        inputs: Tensor,
        base: Tensor,
        base_mask: Tensor | None = None,
        prepared: Pair | None = None,
        training: bool = False,
        noise: Noise | None = None,
        show_attention: Show | None = None,
    ) -> Tensor:
        """In a search, `inputs` is [B N, 1, F], N hypotheses for each row of `base` in turn."""
        k, v = prepared or self.prepare_links({"base": base, "base_mask": base_mask})
        q, (count, steps, _) = self._heads(inputs, None, self._q), tf.unstack(tf.shape(inputs))
        rows = tf.shape(k)[0]
        q = tf.reshape(q, [rows, count // tf.maximum(rows, 1) * steps, self.num_heads, self._key])
        noise = (noise or Noise.fresh()) if training else None
        y = self._attend(q, k, v, View(real=base_mask), noise, show_attention)
        if base_mask is not None:
            y *= tf.cast(tf.reduce_any(base_mask, 1), y.dtype)[:, None, None]
        return tf.reshape(y, [count, steps, self.n_out])


def check_base(base: Field) -> None:
    if base.is_ids or not base.time:
        raise ConfigError("base", f"needs a sequence of features, got {base}; name another layer")


def single_step(layer: Any, x: Tensor, offered: Offered, t: Tensor) -> Any:
    """Runs a chunk of length one, with dropout of its own. Hypotheses share their row's links."""
    noise = offered["noise"] and offered["noise"].at(t)
    found = layer.in_network(x[:, None], offered | {"noise": noise, "show_attention": None})
    return (found[0][:, 0], found[1]) if "state" in offered else found[:, 0]
