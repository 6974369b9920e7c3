"""Learned positions as RoBERTa counts them (Liu et al., 2019)."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Count
from tfseq.core.structs import Tensor
from tfseq.layers.base import Link, Shape, register_layer
from tfseq.layers.initializers import initializer
from tfseq.layers.positions import LearnedPositions


@register_layer("roberta_positions")
class RobertaPositions(LearnedPositions):
    """LearnedPositions that do not count a step whose id is `padding_id`, even within a text.

    With n_t the number of earlier steps, in the same span, that have another id:

        y_t = x_t + padding  if ids_t = padding_id
        y_t = x_t + W[n_t]   otherwise
    """

    links = {**LearnedPositions.links, "ids": Link(only="data:data")}
    stepwise = False

    def __init__(self, padding_id: Count, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.padding_id = padding_id

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        init = initializer(self.forward_weights_init)
        self.padding = self.add_weight(input_shape[-1:], init, name="padding")

    def call(  # type: ignore[override]
        self,
        inputs: Tensor,
        positions: Tensor | None = None,
        ids: Tensor = None,
        mask: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        is_padding = tf.equal(ids, self.padding_id)
        counts = tf.cumsum(tf.cast(~is_padding, tf.int32), axis=1, exclusive=True)
        if offsets is not None:
            window_starts = tf.maximum(tf.range(tf.shape(ids)[1]) - offsets, 0)
            counts -= tf.gather(counts, window_starts, batch_dims=1)
        elif self.span:
            span_starts = tf.range(tf.shape(ids)[1]) // self.span * self.span
            counts -= tf.gather(counts, span_starts, axis=1)
        if mask is not None:
            # A lazy optimizer updates each row of W that is read, so padding reads only row 0.
            counts = tf.where(mask, counts, 0)
        placed = super().call(inputs, counts)
        return tf.where(is_padding[..., None], inputs + self.padding, placed)
