"""Spreads a global batch over replicas, and brings their results together."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.structs import Tensor


def make_strategy(replicas: int | None, device: str | None = None) -> tf.distribute.Strategy:
    """Returns a MirroredStrategy over GPUs, or else over `replicas` logical CPUs."""
    if device == "cpu" and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    gpus = tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        raise ConfigError("device", "is 'gpu', but TensorFlow finds none; remove it, or set 'cpu'")
    kind, count = ("GPU", replicas or len(gpus)) if gpus else ("CPU", replicas or 1)
    if not gpus:
        try:
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(
                cpu, [tf.config.LogicalDeviceConfiguration()] * count
            )
            # One op at a time per replica: ops thread themselves, and AddN's order of
            # summation depends on which other ops still hold its inputs.
            tf.config.threading.set_inter_op_parallelism_threads(count)
        except RuntimeError:
            pass  # TensorFlow has started, so its devices are fixed.
    devices = tf.config.list_logical_devices(kind)
    if len(devices) < count:
        why = "" if gpus else " (TensorFlow ran an op before tfseq could make more)"
        raise ConfigError("replicas", f"is {count}, but there are {len(devices)} {kind}s{why}")
    summing = None if gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(devices[:count], cross_device_ops=summing)


def run_on_shares(
    strategy: tf.distribute.Strategy, function: Callable[[Any, Tensor], tuple[Any, Any]], rows: Any
) -> tuple[Any, Any]:
    """Runs `function` on each replica's share of the rows, inside a tf.function.

    Args:
        strategy: The replicas.
        function: (its share of `rows`, the index of its first row) -> (totals, rows).
        rows: A nest of tensors with the same first axis. It is padded with rows of zeros
            until it divides evenly.

    Returns:
        The totals summed over the replicas (an IndexedSlices stays one: only its ids and rows
        travel), and the rows joined again, without the padding. Both are on the first device.
    """
    count = strategy.num_replicas_in_sync
    if count == 1:
        return strategy.experimental_local_results(strategy.run(lambda: function(rows, 0)))[0]
    total = tf.shape(tf.nest.flatten(rows)[0])[0]
    share = -(-total // count)

    def replica() -> Any:
        first = tf.distribute.get_replica_context().replica_id_in_sync_group * share

        def cut(x: Tensor) -> Tensor:
            part = x[first : first + share]
            return tf.pad(part, [[0, share - tf.shape(part)[0]]] + [[0, 0]] * (x.shape.rank - 1))

        return function(tf.nest.map_structure(cut, rows), first)

    results = strategy.experimental_local_results(strategy.run(replica))
    with tf.device(strategy.extended.worker_devices[0]):
        totals = tf.nest.map_structure(add, *(result[0] for result in results))
        joined = tf.nest.map_structure(
            lambda *parts: tf.concat(parts, 0)[:total], *(result[1] for result in results)
        )
    return totals, joined


def add(*terms: Tensor) -> Tensor:
    """Sums tensors from left to right, or joins IndexedSlices."""
    if isinstance(terms[0], tf.IndexedSlices):
        values, ids = (
            tf.concat(x, 0) for x in zip(*((t.values, t.indices) for t in terms), strict=True)
        )
        return tf.IndexedSlices(values, ids, terms[0].dense_shape)
    return sum(terms[1:], terms[0])


def byte_size(gradients: dict[str, Tensor]) -> Tensor:
    """Returns the int64 bytes that travel when `gradients` go to another device."""
    parts = [
        part
        for g in gradients.values()
        for part in ((g.values, g.indices) if isinstance(g, tf.IndexedSlices) else (g,))
    ]
    return sum((tf.size(x, tf.int64) * x.dtype.size for x in parts), tf.zeros([], tf.int64))
