"""Prepares batches ahead of the step that needs them."""

from collections.abc import Iterable, Iterator, Mapping

import tensorflow as tf

from tfseq.structs import Batch


def batch_spec(time_axes: Mapping[str, str | None]) -> Batch:
    """Returns the TensorSpecs of a source's batches, with every size left open."""
    return Batch(
        values={
            key: tf.TensorSpec([None, None] if time else [None], tf.int32)
            for key, time in time_axes.items()
        },
        lengths=dict.fromkeys(time_axes, tf.TensorSpec([None], tf.int32)),
        reset=tf.TensorSpec([None, None], tf.bool),
    )


def feed(batches: Iterable[Batch], time_axes: Mapping[str, str | None]) -> Iterator[Batch]:
    """Yields `batches` as tensors, through tf.data with prefetch."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    options.autotune.enabled = False
    data = tf.data.Dataset.from_generator(lambda: batches, output_signature=batch_spec(time_axes))
    return iter(data.prefetch(4).with_options(options))
