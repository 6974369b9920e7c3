"""Splits a global batch into one shard for each replica, and brings their results together."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfseq.core.logs import logging_here
from tfseq.core.structs import Tensor
from tfseq.training.cluster import is_cluster

ShardFunction = Callable[[Any, Tensor], tuple[Any, Any]]


def run_on_shards(
    strategy: tf.distribute.Strategy, function: ShardFunction, inputs: Any
) -> tuple[Any, Any]:
    """Runs `function` on each replica, with that replica's rows of `inputs`.

    Call it inside a tf.function.

    Args:
        function: Takes a shard of `inputs`, and the index of the shard's first row. It returns two
            nests of tensors: totals over the shard, and outputs that have a row for each input row.
        inputs: A nest of tensors [B, ...]. Rows of zeros pad the last shards to the common size, so
            that every replica takes part in every exchange.

    Returns:
        The totals summed over the replicas, and the outputs [B, ...] of all replicas without the
        padding. Every worker gets both, on its first device.
    """
    num_replicas = strategy.num_replicas_in_sync
    if num_replicas == 1:
        result = strategy.run(logging_here(lambda: function(inputs, 0)))
        return strategy.experimental_local_results(result)[0]

    num_rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
    shard_size = (num_rows + num_replicas - 1) // num_replicas

    def on_replica() -> tuple[Any, Any]:
        first_row = tf.distribute.get_replica_context().replica_id_in_sync_group * shard_size
        shard = tf.nest.map_structure(lambda x: _shard_of(x, first_row, shard_size), inputs)
        totals, outputs = function(shard, first_row)
        if is_cluster(strategy):
            totals = _sum_over_workers(totals)
            outputs = tf.nest.map_structure(_join_over_workers, outputs)
        return totals, outputs

    def join_shards(*shards: Tensor) -> Tensor:
        return tf.concat(shards, axis=0)[:num_rows]

    results = strategy.experimental_local_results(strategy.run(logging_here(on_replica)))
    if is_cluster(strategy):  # After the exchange, each replica has the results of all.
        results = results[:1]
    replica_totals, replica_outputs = zip(*results, strict=True)
    with tf.device(strategy.extended.worker_devices[0]):
        totals = tf.nest.map_structure(add, *replica_totals)
        outputs = tf.nest.map_structure(join_shards, *replica_outputs)
    return totals, outputs


def add(first: Tensor, *others: Tensor) -> Tensor:
    """Sums tensors from left to right. IndexedSlices are concatenated, so they stay sparse."""
    if not isinstance(first, tf.IndexedSlices):
        return sum(others, first)
    terms = [first, *others]
    values = tf.concat([term.values for term in terms], axis=0)
    ids = tf.concat([term.indices for term in terms], axis=0)
    return tf.IndexedSlices(values, ids, first.dense_shape)


def byte_size(gradients: Mapping[str, Tensor]) -> Tensor:
    """Returns the number of bytes that travel when `gradients` go to another device, as int64."""
    tensors = []
    for gradient in gradients.values():
        if isinstance(gradient, tf.IndexedSlices):
            tensors += [gradient.values, gradient.indices]
        else:
            tensors.append(gradient)
    total = tf.zeros([], tf.int64)
    for tensor in tensors:
        total += tf.size(tensor, tf.int64) * tensor.dtype.size
    return total


def _shard_of(x: Tensor, first_row: Tensor, shard_size: Tensor) -> Tensor:
    rows = x[first_row : first_row + shard_size]
    return _append_rows(rows, shard_size - tf.shape(rows)[0])


def _append_rows(x: Tensor, count: Tensor | int, value: int = 0) -> Tensor:
    other_axes = [[0, 0]] * (x.shape.rank - 1)
    return tf.pad(x, [[0, count], *other_axes], constant_values=value)


def _sum_over_workers(totals: Any) -> Any:
    """Sums a nest of tensors over all replicas. Of IndexedSlices, only the ids and rows travel."""
    terms = tf.nest.flatten(totals)
    dense_indices: dict[tf.DType, list[int]] = {}
    for index, term in enumerate(terms):
        if isinstance(term, tf.IndexedSlices):
            ids, values = _join_ids_and_rows(term.indices, term.values)
            terms[index] = tf.IndexedSlices(values, ids, term.dense_shape)
        else:
            dense_indices.setdefault(term.dtype, []).append(index)
    for indices in dense_indices.values():
        sums = _sum_in_one_exchange([terms[index] for index in indices])
        for index, total in zip(indices, sums, strict=True):
            terms[index] = total
    return tf.nest.pack_sequence_as(totals, terms)


def _sum_in_one_exchange(tensors: list[Tensor]) -> list[Tensor]:
    """Sends tensors of one dtype as a single vector, since each exchange waits for the network."""
    vector = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)
    summed = tf.distribute.get_replica_context().all_reduce("SUM", vector)
    sizes = tf.stack([tf.size(tensor) for tensor in tensors])
    sums = []
    for tensor, flat_sum in zip(tensors, tf.split(summed, sizes), strict=True):
        total = tf.reshape(flat_sum, tf.shape(tensor))
        sums.append(tf.ensure_shape(total, tensor.shape))
    return sums


def _join_over_workers(x: Tensor) -> Tensor:
    """Concatenates all replicas' tensors along the first axis, which must not be empty."""
    if x.dtype == tf.string:
        return _join_strings(x)
    joined = tf.distribute.get_replica_context().all_gather(x, axis=0)
    return tf.ensure_shape(joined, [None, *x.shape[1:]])


def _join_ids_and_rows(ids: Tensor, *tables: Tensor) -> list[Tensor]:
    """Concatenates all replicas' ids [N], and likewise each of the `tables` [N, ...].

    TensorFlow crashes if N is 0 on every replica. So each adds a dummy row with the id -1.
    """
    all_ids = _join_over_workers(_append_rows(ids, 1, value=-1))
    all_tables = [_join_over_workers(_append_rows(table, 1)) for table in tables]
    is_real = all_ids >= 0
    return [tf.boolean_mask(joined, is_real) for joined in (all_ids, *all_tables)]


def _join_strings(strings: Tensor) -> Tensor:
    """Concatenates all replicas' strings [N].

    Collective ops carry only numbers, so the strings travel as their lengths and their bytes.
    """
    all_lengths = _join_over_workers(tf.strings.length(strings))
    byte_values = tf.io.decode_raw(tf.strings.reduce_join(strings), tf.uint8)
    # The bytes travel as ids, since that way also works if no replica has any.
    [all_byte_values] = _join_ids_and_rows(tf.cast(byte_values, tf.int32))

    byte_table = [bytes([value]) for value in range(256)]
    text = tf.strings.reduce_join(tf.gather(byte_table, all_byte_values))
    starts = tf.cumsum(all_lengths, exclusive=True)
    return tf.strings.substr(tf.fill(tf.shape(all_lengths), text), starts, all_lengths)
