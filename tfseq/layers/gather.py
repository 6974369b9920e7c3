"""Picks some steps of a sequence, so that the layers after it skip the others."""

import tensorflow as tf

from tfseq.layers.base import Layer, Link, Shape, check_sequence, register_layer
from tfseq.structs import Field, Tensor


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
