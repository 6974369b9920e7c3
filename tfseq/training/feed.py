"""Turns batches of NumPy arrays into tensors, a few steps ahead of the network."""

from collections.abc import Iterable, Iterator

import tensorflow as tf

from tfseq.core.process import keep_freed_memory
from tfseq.core.structs import Batch
from tfseq.network.model import Network

_PREFETCHED_BATCHES = 4


def batch_spec(network: Network) -> Batch:
    """Returns the TensorSpecs of the network's batches, with rows and steps left open."""
    values = {}
    lengths = {}
    for key, field in network.data.items():
        values[key] = tf.TensorSpec(field.batch_shape, field.dtype)
        lengths[key] = tf.TensorSpec([None], tf.int32)
    reset = {axis: tf.TensorSpec([None, None], tf.bool) for axis in network.cuts}
    return Batch(values, lengths, reset)


def feed(batches: Iterable[Batch], network: Network) -> Iterator[Batch]:
    """Yields `batches` as tensors. One background thread prepares them."""

    def generate() -> Iterator[Batch]:
        # TensorFlow lowers glibc's mmap threshold whenever it starts a generator. This undoes that.
        keep_freed_memory()
        yield from batches

    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(generate, output_signature=batch_spec(network))
    return iter(dataset.prefetch(_PREFETCHED_BATCHES).with_options(options))
