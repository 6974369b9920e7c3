"""Builds the rows of ragged tensors, such as the parts of a frame."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor


def slices(values: Tensor, starts: Tensor, lengths: Tensor) -> tf.RaggedTensor:
    """Returns ragged [N, (L)], in which row n is values[starts[n] : starts[n] + lengths[n]]."""
    return tf.gather(values, tf.ragged.range(starts, starts + lengths))


def repeated(ids: Sequence[int], rows: Tensor) -> tf.RaggedTensor:
    """Returns ragged int32 [rows, (L)], in which every row is `ids`."""
    values = tf.tile(np.array(ids, np.int32), [rows])
    lengths = tf.fill([rows], np.int64(len(ids)))
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
