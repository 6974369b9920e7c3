"""Layers that end a time axis: they pool its steps, or pick some of them."""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.structs import Field, Tensor
from tfseq.layers.base import Layer, Link, Shape, check_sequence, register_layer
from tfseq.layers.pointwise import Copy

Mode = Literal["max", "min", "mean", "sum", "first"]


def pool(x: Tensor, mask: Tensor | None, mode: Mode) -> Tensor:
    """Reduces [B, T, F] to [B, F] over the real steps. A row without any gives zeros."""
    real = tf.ones_like(x[:, :, :1], tf.bool) if mask is None else tf.cast(mask, tf.bool)[..., None]
    zero = tf.zeros([], x.dtype)
    if mode == "first":
        return tf.reduce_sum(tf.where(real[:, :1], x[:, :1], zero), 1)
    if mode in ("max", "min"):
        reduce = tf.reduce_max if mode == "max" else tf.reduce_min
        worst = x.dtype.min if mode == "max" else x.dtype.max
        best = reduce(tf.where(real, x, tf.constant(worst, x.dtype)), 1)
        return tf.where(tf.reduce_any(real, 1), best, zero)
    total = tf.reduce_sum(tf.where(real, tf.cast(x, tf.float32), 0.0), 1)
    if mode == "mean":
        total /= tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32), 1), 1)
    return tf.cast(total, x.dtype)


class Pooling(Layer):
    """A layer that maps [B, T, F] to [B, N], and so ends the mask."""

    stepwise = False
    causal = False

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None


@register_layer("reduce")
class Reduce(Pooling):
    """The maximum, minimum, mean or sum over time, or the first step: [B, T, F] -> [B, F]."""

    def __init__(self, mode: Mode, axes: Literal["T"] = "T", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = mode

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], input_shape[2]

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return pool(inputs, mask, self.mode)


@register_layer("compare_pair")
class ComparePair(Pooling):
    """[B, T, F] -> [B, 2 F], for two texts in one sequence (Reimers and Gurevych, 2019).

    With u and v the means of the steps whose `segments` are 0 and 1, each scaled to length 1:

        y = sqrt(F) [u * v | abs(u - v)]
    """

    links = {"segments": Link(only="data:segments")}

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 2 * (input_shape[2] or 0)

    def call(self, inputs: Tensor, segments: Tensor = None, mask: Tensor | None = None) -> Tensor:
        real = tf.ones_like(segments, tf.bool) if mask is None else mask
        means = (pool(inputs, real & tf.equal(segments, n), "mean") for n in (0, 1))
        u, v = (tf.math.l2_normalize(x, 1) for x in means)
        return tf.concat([u * v, tf.abs(u - v)], 1) * inputs.shape[2] ** 0.5


@register_layer("get_last_hidden_state")
class LastState(Copy):
    """Joins the final states [B, S] of the `rec` layers in `from`, whichever way they run."""

    takes_states = True
    stepwise = False
    causal = False


@register_layer("gather")
class Gather(Layer):
    """y[b, m] = x[b, position[b, m]]: [B, T, F] -> [B, M, F].

    In a network, `position` names a data key, whose time axis the output has.
    """

    links = {"position": Link(only="data:positions")}
    stepwise = False
    causal = False

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> Field:
        return Field("float32", links["position"].time, (sum(x.width for x in inputs),))

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], None, input_shape[2]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None

    def call(self, inputs: Tensor, position: Tensor = None) -> Tensor:
        return tf.gather(inputs, position, batch_dims=1)
