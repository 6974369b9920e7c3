"""Attention with a learned bias for each distance between steps (Raffel et al., 2020).

One `distance_bias` layer holds the table, and any number of `relative_block` layers read it.
"""

import functools
from typing import Annotated, Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative, Range, Rate, Size
from tfseq.core.structs import Field, Tensor
from tfseq.kernels.ops import ops_for
from tfseq.layers.base import Layer, Link, Shape, check_sequence, register_layer
from tfseq.layers.initializers import initializer
from tfseq.layers.linear import Linear
from tfseq.layers.multi_head import check_heads
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import ActivationName, LayerNorm
from tfseq.layers.windows import OFFSETS_LINK, window_by_window

_HIDDEN = -1e30  # The energy of a key that is padding. Minus infinity could give NaN.


@register_layer("distance_bias")
class DistanceBias(Layer):
    """[B, T, F] -> [B, T, 2 H]. Only the shape of the input counts.

    Step d of the output has each head's bias for a key d steps before its query, and then each
    head's bias for a key d steps after it. Each direction has half of the buckets. Of those, the
    first half hold one distance each, and the others grow geometrically up to `max_distance`.

    Args:
        num_heads: H.
        num_buckets: The rows of the table W [num_buckets, H].
        max_distance: All distances from this one on share the last bucket of their direction.
    """

    stepwise = False

    def __init__(
        self,
        num_heads: Size,
        num_buckets: Annotated[int, Range(4)] = 32,
        max_distance: Size = 128,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if max_distance <= num_buckets // 4:
            raise ConfigError("max_distance", f"is {max_distance}; exceed {num_buckets // 4}")
        self.num_heads = num_heads
        self.num_buckets = num_buckets
        self.max_distance = max_distance

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        self.W = self.add_weight((self.num_buckets, self.num_heads), "zeros", name="W")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], 2 * self.num_heads)

    def call(self, inputs: Tensor) -> Tensor:
        rows = tf.shape(inputs)[0]
        steps = tf.shape(inputs)[1]
        buckets = tf.gather(self._buckets(), tf.minimum(tf.range(steps), self.max_distance))
        # A product has a dense gradient, so a lazy optimizer does not follow the padded length.
        chosen = tf.one_hot(buckets, self.num_buckets, dtype=self.compute_dtype)
        biases = tf.matmul(chosen, tf.convert_to_tensor(self.W))
        return tf.tile(tf.reshape(biases, [1, steps, 2 * self.num_heads]), [rows, 1, 1])

    def _buckets(self) -> np.ndarray:
        """Returns int32 [max_distance + 1, 2]: each distance's bucket backwards and forwards."""
        per_direction = self.num_buckets // 2
        num_exact = per_direction // 2
        distances = np.arange(self.max_distance + 1)
        ratios = np.maximum(distances / num_exact, 1)
        shares = np.log2(ratios) / np.log2(self.max_distance / num_exact)
        coarse = num_exact + (shares * (per_direction - num_exact)).astype(int)
        backwards = np.where(distances < num_exact, distances, coarse).clip(max=per_direction - 1)
        return np.stack([backwards, backwards + per_direction], axis=1).astype(np.int32)


class _Attention(keras.layers.Layer):
    """Each of H heads gives softmax(q . k / sqrt(F / H) + bias) v. The output joins them.

    As in `self_attention`, x QKV holds [q | k | v] for one head after another.
    """

    def __init__(self, num_heads: int, dropout: float, kernel: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.dropout = dropout
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        width: Any = input_shape[-1]
        self._head_dim = width // self.num_heads
        self.QKV = self.add_weight((width, 3 * width), initializer("glorot_uniform"), name="QKV")
        self.b_QKV = self.add_weight((3 * width,), "zeros", name="b_QKV")

    def call(
        self, inputs: Tensor, is_real: Tensor, bias: Tensor, noise: Noise | None = None
    ) -> Tensor:
        """Maps [B, N S, F] to the same shape, where `is_real` [B, N, S] has N spans of S steps.

        `bias` is [H, S, S].
        """
        rows, num_spans, steps = tf.unstack(tf.shape(is_real), 3)
        matrix = tf.convert_to_tensor(self.QKV)
        heads = self.ops.affine(inputs, matrix, tf.convert_to_tensor(self.b_QKV))
        heads = tf.reshape(heads, [rows * num_spans, steps, self.num_heads, 3 * self._head_dim])
        queries, keys, values = tf.split(tf.transpose(heads, [0, 2, 1, 3]), 3, axis=3)

        energies = tf.matmul(queries * self._head_dim**-0.5, keys, transpose_b=True) + bias
        hidden = tf.reshape(tf.where(is_real, 0.0, _HIDDEN), [rows * num_spans, 1, 1, steps])
        weights = tf.nn.softmax(tf.cast(energies, tf.float32) + hidden)
        if noise and self.dropout:
            keep = noise.mask(self.dropout, rows, [num_spans * self.num_heads, steps, steps])
            weights *= tf.reshape(keep, tf.shape(weights))
        y = tf.transpose(tf.matmul(tf.cast(weights, values.dtype), values), [0, 2, 1, 3])
        return tf.reshape(y, [rows, num_spans * steps, inputs.shape[2]])


class _Part(keras.layers.Layer):
    """Holds the weights of norm(x + out(inner(x)))."""

    def __init__(self, inner: Any, out: Linear, norm: LayerNorm, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner = inner
        self.out = out
        self.norm = norm


@register_layer("relative_block")
class RelativeBlock(Layer):
    """[B, T, F] -> [B, T, F]. A Transformer block whose attention adds the `bias` of each distance.

        x = norm(x + drop(attention(x) W))
        y = norm(x + drop(activation(x W_1) W_2))

    It attends both ways, and its memory grows with the square of T, or of `span`. Its options and
    the names of its weights are those of a `transformer` of one block, with the norm "after".
    With `offsets` there is no `attention_dropout`, since the windows' rows differ between replicas.
    """

    links = {"bias": Link(), "offsets": OFFSETS_LINK}
    stepwise = False
    causal = False
    causal_fix = "use `transformer`"

    def __init__(
        self,
        num_heads: Size,
        ff_dim: Size,
        activation: ActivationName = "relu",
        block_dropout: Rate = 0.0,
        attention_dropout: Rate = 0.0,
        epsilon: NonNegative = 1e-6,
        span: Size | None = None,
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.ff_dim = ff_dim
        self.activation = activation
        self.block_dropout = block_dropout
        self.attention_dropout = attention_dropout
        self.epsilon = epsilon
        self.span = span
        self.kernel = kernel

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> None:
        bias = links["bias"]
        if bias.time != inputs[0].time or bias.shape != (2 * self.num_heads,):
            fix = f"name a `distance_bias` of the same sequence, with {self.num_heads} heads"
            raise ConfigError("bias", f"is {bias}; {fix}")

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        width: Any = input_shape[-1]
        check_heads(self.num_heads, width, "the input's width")
        shared: dict[str, Any] = {"kernel": self.kernel, "dtype": self.dtype_policy}

        def part(inner: Any, inner_width: int) -> _Part:
            out = Linear(width, **shared)
            norm = LayerNorm(self.epsilon, **shared)
            inner.build(input_shape)
            out.build((None, None, inner_width))
            norm.build(input_shape)
            return _Part(inner, out, norm, dtype=self.dtype_policy)

        self.attention_0 = part(_Attention(self.num_heads, self.attention_dropout, **shared), width)
        self.feed_0 = part(Linear(self.ff_dim, self.activation, **shared), self.ff_dim)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(
        self,
        inputs: Tensor,
        bias: Tensor = None,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        noise = Noise.or_fresh(noise) if training else None
        if mask is None:
            mask = tf.ones(tf.shape(inputs)[:2], tf.bool)
        # A weight of zero would not cancel a NaN in the padding.
        x = tf.where(mask[:, :, None], inputs, tf.zeros([], inputs.dtype))
        if offsets is None:
            attended = self._attend(x, mask, bias, noise.fork("weights") if noise else None)
        else:
            attend = functools.partial(self._attend, bias=bias, noise=None)
            attended = window_by_window(attend, x, offsets, mask)
        x = self._add(self.attention_0, x, attended, noise.fork("attention") if noise else None)
        fed = self.feed_0.inner(x)
        return self._add(self.feed_0, x, fed, noise.fork("feed") if noise else None)

    def _attend(self, x: Tensor, mask: Tensor, bias: Tensor, noise: Noise | None) -> Tensor:
        rows = tf.shape(x)[0]
        steps = tf.shape(x)[1]
        span = tf.clip_by_value(steps, 1, self.span or tf.int32.max)
        num_spans = (steps + span - 1) // span
        padding = [0, num_spans * span - steps]  # This fills up the last span.
        is_real = tf.reshape(tf.pad(mask, [[0, 0], padding]), [rows, num_spans, span])
        x = tf.pad(x, [[0, 0], padding, [0, 0]])

        # All rows have the same biases. Distance d is at 2 d backwards, and at 2 d + 1 forwards.
        first_row = tf.reduce_sum(bias[:1], axis=0)  # This has zeros if there is no row.
        by_distance = tf.reshape(first_row, [-1, self.num_heads])
        offsets = tf.range(span) - tf.range(span)[:, None]
        places = 2 * tf.abs(offsets) + tf.cast(offsets > 0, tf.int32)
        by_pair = tf.transpose(tf.gather(by_distance, places), [2, 0, 1])
        return self.attention_0.inner(x, is_real, by_pair, noise=noise)[:, :steps]

    def _add(self, part: _Part, x: Tensor, y: Tensor, noise: Noise | None) -> Tensor:
        """Returns norm(x + drop(out(y)))."""
        y = part.out(y)
        if noise and self.block_dropout:
            rows, *shape = tf.unstack(tf.shape(y))
            y *= tf.cast(noise.mask(self.block_dropout, rows, shape), y.dtype)
        return part.norm(tf.ensure_shape(x + y, x.shape))
