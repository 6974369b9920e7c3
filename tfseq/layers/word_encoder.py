"""A vector for each word, from its spelling."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.layers.linear import Linear
from tfseq.layers.rec import Rec

_BYTE_VALUES = 256
# A row takes the words that start within this many bytes. A spelling has at most 24, so a row ends
# before 64 steps, the shortest length for which XLA compiles a time loop (kernels/compiled.py).
_ROW_BYTES = 40
# An export mostly gets short requests. Up to this many words each get a row, for the fewest steps.
_FEW_WORDS_IN_EXPORT = 64


class _Packed(NamedTuple):
    """N words, laid end to end in rows."""

    ids: Tensor  # [rows, columns], the bytes, with -1 at padding.
    starts: Tensor  # [N, 2], each word's row and first column.
    lengths: Tensor  # [N]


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
        self.units = units
        self._max_unpacked_words = _FEW_WORDS_IN_EXPORT if kernel == "export" else 0
        self.supports_jit = False  # The shapes depend on the words.
        self.embed = Linear(
            embedding,
            with_bias=False,
            vocab_size=_BYTE_VALUES,
            forward_weights_init="random_uniform(-0.5, 0.5)",
            dtype=self.dtype_policy,
        )
        shared: dict[str, Any] = {"kernel": kernel, "dtype": self.dtype_policy}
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
        tokens = tf.reshape(tf.cast(inputs, tf.int32), [shape[0] * shape[1], shape[2]])
        # About half of a batch's tokens repeat another, so each distinct word is encoded once.
        # An extra empty word is added, since `_pack` needs at least one.
        words, word_of_token = self.ops.distinct_rows(tf.pad(tokens, [[0, 1], [0, 0]]))
        packed = _pack(words, self._max_unpacked_words)
        vectors = tf.gather(self._encode(packed, training), word_of_token[:-1])
        return tf.reshape(vectors, [shape[0], shape[1], 2 * self.units])

    def _encode(self, packed: _Packed, training: bool) -> Tensor:
        """Returns [N, 2 units]. Each word begins with a reset, so that it sees no other."""
        mask = packed.ids >= 0
        reset = tf.scatter_nd(packed.starts, tf.ones_like(packed.lengths), tf.shape(packed.ids)) > 0
        x = self.embed(tf.maximum(packed.ids, 0), mask=mask, training=training)
        ends = packed.starts + tf.stack([tf.zeros_like(packed.lengths), packed.lengths - 1], 1)
        forward = self.forward(x, mask=mask, reset=reset, training=training)
        backward = self.backward(x, mask=mask, reset=reset, training=training)
        return tf.concat([tf.gather_nd(forward, ends), tf.gather_nd(backward, packed.starts)], 1)


def _pack(words: Tensor, max_unpacked_words: int) -> _Packed:
    """Lays words [N, L] end to end, since padding each to the longest would triple the work.

    If there are at most `max_unpacked_words`, each gets a row of its own instead.
    """
    steps = tf.range(tf.shape(words)[1])
    lengths = tf.reduce_max(tf.where(words > 0, steps + 1, 1), 1)
    num_words = tf.size(lengths)
    offsets = tf.cumsum(lengths, exclusive=True)  # Where each word would start in one long row.
    rows = tf.where(num_words > max_unpacked_words, offsets // _ROW_BYTES, tf.range(num_words))
    first_word_of_row = tf.searchsorted(rows, rows)
    columns = offsets - tf.gather(offsets, first_word_of_row)

    # From here on, there is one entry for each real byte.
    word, step = tf.unstack(tf.cast(tf.where(steps < lengths[:, None]), tf.int32), axis=1)
    byte_ids = tf.gather_nd(words, tf.stack([word, step], 1))
    destinations = tf.stack([tf.gather(rows, word), tf.gather(columns, word) + step], 1)
    shape = tf.stack([rows[-1] + 1, tf.reduce_max(columns + lengths)])
    # The scatter fills the rest with zeros, which the shift by 1 turns into -1.
    ids = tf.scatter_nd(destinations, byte_ids + 1, shape) - 1
    return _Packed(ids, tf.stack([rows, columns], 1), lengths)
