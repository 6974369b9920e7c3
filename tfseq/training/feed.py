"""Prepares batches ahead of the step that needs them."""

from collections.abc import Iterable, Iterator

import tensorflow as tf

from tfseq.data.base import Source
from tfseq.process import keep_freed_memory
from tfseq.structs import Batch


def batch_spec(source: Source) -> Batch:
    """Returns the TensorSpecs of a source's batches, with every size left open."""
    ranks = {
        key: 1 + bool(time) + (key in source.spelled_keys) for key, time in source.time_axes.items()
    }
    return Batch(
        values={key: tf.TensorSpec([None] * rank, tf.int32) for key, rank in ranks.items()},
        lengths=dict.fromkeys(ranks, tf.TensorSpec([None], tf.int32)),
        reset=tf.TensorSpec([None, None], tf.bool),
    )


def feed(batches: Iterable[Batch], source: Source) -> Iterator[Batch]:
    """Yields `batches` as tensors, through tf.data with prefetch."""

    def generate() -> Iterator[Batch]:
        keep_freed_memory()  # TensorFlow has just undone this, as it does for every generator.
        yield from batches

    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    options.autotune.enabled = False
    data = tf.data.Dataset.from_generator(generate, output_signature=batch_spec(source))
    return iter(data.prefetch(4).with_options(options))
