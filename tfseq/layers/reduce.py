"""Layers that end a time axis: they pool its steps, or pick some of them."""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.structs import Field, Tensor
from tfseq.kernels.ops import PoolMode
from tfseq.layers.base import Layer, Link, Shape, check_sequence, register_layer
from tfseq.layers.pointwise import Copy


class Pooling(Layer):
    """A layer that maps [B, T, F] to [B, N]. Its output has no time axis, and so no mask."""

    stepwise = False
    causal = False

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None


@register_layer("reduce")
class Reduce(Pooling):
    """The maximum, minimum, mean or sum over time, or the first step: [B, T, F] -> [B, F]."""

    def __init__(self, mode: PoolMode, axes: Literal["T"] = "T", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = mode

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], input_shape[2]

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.ops.pool(inputs, mask, self.mode)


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
        if mask is None:
            mask = tf.ones_like(segments, tf.bool)
        u = tf.math.l2_normalize(self.ops.pool(inputs, mask & tf.equal(segments, 0), "mean"), 1)
        v = tf.math.l2_normalize(self.ops.pool(inputs, mask & tf.equal(segments, 1), "mean"), 1)
        return tf.concat([u * v, tf.abs(u - v)], 1) * inputs.shape[2] ** 0.5


@register_layer("get_last_hidden_state")
class LastState(Copy):
    """Joins the final states [B, S] of the `rec` layers in `from`, whichever way they run.

    The network fetches and joins them, because of `takes_states`. The layer itself only copies.
    """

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
        width = sum(field.width for field in inputs)
        return Field("float32", links["position"].time, (width,))

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], None, input_shape[2]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None

    def call(self, inputs: Tensor, position: Tensor = None) -> Tensor:
        return tf.gather(inputs, position, batch_dims=1)
