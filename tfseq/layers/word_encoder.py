"""A vector for each word, from its spelling."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.layers.linear import Linear
from tfseq.layers.rec import Rec

_ROW = 40  # Bytes; a row takes the words that start within this many, and so ends before 64.


@register_layer("word_encoder")
class WordEncoder(Layer):
    """Reads each word's bytes in both directions, and joins the two last outputs.

    int32 [B, T, L], with zeros after each word -> [B, T, 2 units]. An empty word is one zero.

    Args:
        units: The width of each direction.
        embedding: The width of a byte's vector.
        unit: The cell.
        kernel: See Rec.
    """

    takes_ids = True
    takes_spelling = True
    stepwise = False

    def __init__(
        self,
        units: Size,
        embedding: Size = 32,
        unit: str = "lstm",
        kernel: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, shared = units, dict[str, Any](kernel=kernel, dtype=self.dtype_policy)
        self._few = 64 if kernel == "export" else 0
        self.supports_jit = False  # The shapes depend on the words.
        table = dict[str, Any](vocab_size=256, forward_weights_init="random_uniform(-0.5, 0.5)")
        self.embed = Linear(embedding, with_bias=False, dtype=self.dtype_policy, **table)
        self.forward = Rec(units, unit, direction=1, **shared)
        self.backward = Rec(units, unit, direction=-1, **shared)

    def build(self, input_shape: Shape) -> None:
        self.embed.build((None, None))
        for layer in (self.forward, self.backward):
            layer.build((None, None, self.embed.n_out))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 2 * self.units)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        shape = tf.shape(inputs)
        flat = tf.reshape(tf.cast(inputs, tf.int32), [shape[0] * shape[1], shape[2]])
        # About half of a batch's tokens repeat another. The extra one keeps the batch filled.
        words, places = tf.raw_ops.UniqueV2(x=tf.pad(flat, [[0, 1], [0, 0]]), axis=[0])
        packed, first, sizes = _pack(tf.ensure_shape(words, [None, None]), self._few)
        real = packed >= 0
        reset = tf.scatter_nd(first, tf.ones_like(sizes), tf.shape(packed)) > 0
        x = self.embed(tf.maximum(packed, 0), mask=real, training=training)
        last = first + tf.stack([tf.zeros_like(sizes), sizes - 1], 1)
        ends = [
            tf.gather_nd(layer(x, mask=real, reset=reset, training=training), at)
            for layer, at in ((self.forward, last), (self.backward, first))
        ]
        vectors = tf.gather(tf.concat(ends, 1), places[:-1])
        return tf.reshape(vectors, [shape[0], shape[1], 2 * self.units])


def _pack(words: Tensor, few: int) -> tuple[Tensor, Tensor, Tensor]:
    """Lays N words end to end in rows, since padding each to the longest would triple the work.

    If there are at most `few`, each has a row, for which the steps are fewest.

    Returns:
        The rows, with -1 at padding; each word's row and first column [N, 2]; and its size [N].
    """
    steps = tf.range(tf.shape(words)[1])
    sizes = tf.reduce_max(tf.where(words > 0, steps + 1, 1), 1)
    starts = tf.cumsum(sizes, exclusive=True)
    rows = tf.where(tf.size(sizes) > few, starts // _ROW, tf.range(tf.size(sizes)))
    columns = starts - tf.gather(starts, tf.searchsorted(rows, rows))
    word, step = tf.unstack(tf.cast(tf.where(steps < sizes[:, None]), tf.int32), axis=1)
    places = tf.stack([tf.gather(rows, word), tf.gather(columns, word) + step], 1)
    shape = tf.stack([rows[-1] + 1, tf.reduce_max(columns + sizes)])
    packed = tf.scatter_nd(places, tf.gather_nd(words, tf.stack([word, step], 1)) + 1, shape)
    return packed - 1, tf.stack([rows, columns], 1), sizes
