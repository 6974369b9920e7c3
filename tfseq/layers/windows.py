"""Rows that hold several windows of unequal length, as a long text holds its sentences.

The windows of a row stand one after another, without gaps. `offsets`, int32 [B, T], has the place
of each step within its window, so a window begins at every real step whose offset is 0.
"""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Link, Shape, check_sequence, register_layer

OFFSETS_LINK = Link(only="data:offsets", optional=True)
NUM_PLACE_FEATURES = 2

_HIDDEN = -1e30  # The energy of a window that is not there. Minus infinity could give NaN.


def window_starts(offsets: Tensor, mask: Tensor | None) -> Tensor:
    """Returns bool [B, T], which is true at the first step of each window."""
    return tf.equal(offsets, 0) & _real_steps(offsets, mask)


def steps_ahead(offsets: Tensor) -> Tensor:
    """Returns int32 [B, T]: how many steps of its window follow each step."""
    flat = tf.reshape(offsets, [-1])
    windows = tf.cumsum(tf.cast(tf.equal(flat, 0), tf.int32))  # They count on over all rows.
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(flat), windows, tf.size(flat) + 1)
    return tf.reshape(tf.maximum(tf.gather(sizes, windows) - 1 - flat, 0), tf.shape(offsets))


def place_features(numbers: Tensor, counts: Tensor) -> Tensor:
    """Says how near the windows with these `numbers` are to either end of `counts` windows.

    Returns float32 [..., 2], with 1 / (1 + w) and 1 / (W - w).
    """
    distances = tf.stack([1 + numbers, tf.maximum(counts - numbers, 1)], axis=-1)
    return 1 / tf.cast(distances, tf.float32)


@register_layer("window_pool")
class WindowPool(Layer):
    """[B, T, F] -> [B, F]: a mean of the windows' vectors, with weights that it learns.

    Window w of W has n_w steps, which `mode` pools to v_w. With its `place_features` p_w:

        a = softmax_w(log n_w + [v_w / |v_w|, p_w] . relevance)
        y = sum_w a_w v_w

    `relevance` starts at 0, where the mode "mean" gives the mean of all steps. A row with a single
    window always gives what the layer `reduce` gives.
    """

    links = {"offsets": Link(only="data:offsets")}
    stepwise = False
    causal = False

    def __init__(self, mode: Literal["mean", "max", "first"] = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = mode

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        size = (input_shape[2] or 0) + NUM_PLACE_FEATURES
        self.relevance = self.add_weight((size,), "zeros", name="relevance", autocast=False)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], input_shape[2]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None

    def call(self, inputs: Tensor, offsets: Tensor = None, mask: Tensor | None = None) -> Tensor:
        vectors, lengths = self.windows(inputs, offsets, mask)
        energies = tf.linalg.matvec(self.features(vectors, lengths), self.relevance)
        energies += tf.math.log(tf.maximum(lengths, 1))
        weights = tf.nn.softmax(tf.where(lengths > 0, energies, _HIDDEN))
        pooled = tf.reduce_sum(weights[:, :, None] * vectors, axis=1)
        return tf.cast(pooled, inputs.dtype)

    def windows(
        self, inputs: Tensor, offsets: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns v as float32 [B, T, F], and n as float32 [B, T]. Both are 0 past the last window.

        There is room for T windows, so that no shape depends on the values of `offsets`.
        """
        rows, steps = tf.unstack(tf.shape(offsets))
        is_start = window_starts(offsets, mask)
        numbers = tf.cumsum(tf.cast(is_start, tf.int32), axis=1) - 1
        # The segment ops leave out the steps with a negative number.
        segments = tf.range(rows)[:, None] * steps + numbers
        segments = tf.where(_real_steps(offsets, mask), segments, -1)
        lengths = tf.math.unsorted_segment_sum(tf.ones([rows, steps]), segments, rows * steps)

        x = tf.cast(inputs, tf.float32)
        if self.mode == "max":
            vectors = tf.math.unsorted_segment_max(x, segments, rows * steps)
            vectors = tf.where(lengths[:, None] > 0, vectors, 0.0)
        elif self.mode == "first":
            vectors = tf.math.unsorted_segment_sum(
                x, tf.where(is_start, segments, -1), rows * steps
            )
        else:
            sums = tf.math.unsorted_segment_sum(x, segments, rows * steps)
            vectors = sums / tf.maximum(lengths, 1)[:, None]
        vectors = tf.reshape(vectors, [rows, steps, inputs.shape[2]])
        return vectors, tf.reshape(lengths, [rows, steps])

    def features(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """Returns what `relevance` weighs, as [B, T, F + 2], given the results of `windows`."""
        counts = tf.math.count_nonzero(lengths, axis=1, keepdims=True, dtype=tf.int32)
        numbers = tf.broadcast_to(tf.range(tf.shape(lengths)[1]), tf.shape(lengths))
        directions = tf.math.l2_normalize(vectors, axis=2)
        return tf.concat([directions, place_features(numbers, counts)], axis=2)


def _real_steps(offsets: Tensor, mask: Tensor | None) -> Tensor:
    return tf.ones_like(offsets, tf.bool) if mask is None else mask
