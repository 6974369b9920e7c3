"""The padded tensors that a network's Keras model takes, by data key.

As in the export of a generic model, AXIS_length [B] has the real steps along the time axis AXIS.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Batch, Field, Tensor
from tfseq.serving.heads import blank_padding
from tfseq.serving.padding import Arrays, length_name

# By data key, the "mean" and the "spread" with which its features are standardised.
Scales = dict[str, dict[str, list[float]]]


def tensor_specs(fields: Mapping[str, Field]) -> dict[str, tf.TensorSpec]:
    """Describes the tensors of these data keys, and their lengths."""
    specs = {}
    for key, field in fields.items():
        specs[key] = tf.TensorSpec(field.batch_shape, field.dtype)
        if field.time:
            specs[length_name(field)] = tf.TensorSpec([None], tf.int32)
    return specs


def unpadded_rows(sequences: Mapping[str, tf.RaggedTensor]) -> list[Arrays]:
    """Splits ragged tensors [B, (T), ...] into B inputs."""
    columns = []
    for ragged in sequences.values():
        columns.append(np.split(ragged.values.numpy(), ragged.row_limits().numpy())[:-1])
    return [dict(zip(sequences, row, strict=True)) for row in zip(*columns, strict=True)]


def as_batch(tensors: Mapping[str, Tensor], fields: Mapping[str, Field], scales: Scales) -> Batch:
    """Returns what the network reads of these `fields`. An axis without lengths has no padding."""
    values = {}
    lengths = {}
    for key, field in fields.items():
        x = tf.cast(tensors[key], field.dtype)
        if field.time:
            lengths[key] = tf.fill(tf.shape(x)[:1], tf.shape(x)[1])
            if length_name(field) in tensors:
                lengths[key] = tf.cast(tensors[length_name(field)], tf.int32)
            x = blank_padding(x, lengths[key])  # It may hold anything, such as the id -1.
        if key in scales:
            x = (x - scales[key]["mean"]) / scales[key]["spread"]
        values[key] = x
    return Batch(values, lengths)
