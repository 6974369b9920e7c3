"""Spreads a global batch over replicas, and brings their results together."""

import contextlib
import glob
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.core.process import environment
from tfseq.core.structs import Tensor
from tfseq.training.cluster import is_cluster, join_workers, listed_workers

Strategy = tf.distribute.Strategy


def make_strategy(settings: Settings, join: bool) -> tf.distribute.Strategy:
    """Mirrors over GPUs, or else over logical CPUs; with `join`, over TF_CONFIG's workers too."""
    if settings.device == "cpu" and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    gpus, replicas = tf.config.get_visible_devices("GPU"), settings.replicas
    _prepare_gpus(gpus, wanted=settings.device != "cpu")
    if len(workers := listed_workers() if join else []) > 1:
        if replicas not in (None, total := len(workers) * max(1, len(gpus))):
            problem = f"is {replicas}, but the workers of TF_CONFIG have {total} devices in all"
            raise ConfigError("replicas", f"{problem}; remove it")
        if not gpus:
            _configure_cpus(1)
        nccl = bool(gpus) and settings.worker_exchange == "auto"
        return join_workers(workers, settings.worker_timeout, nccl)
    kind, count = ("GPU", replicas or len(gpus)) if gpus else ("CPU", replicas or 1)
    if not gpus:
        _configure_cpus(count)
    devices = tf.config.list_logical_devices(kind)
    if len(devices) < count:
        why = "" if gpus else " (TensorFlow ran an op before tfseq could make more)"
        raise ConfigError("replicas", f"is {count}, but there are {len(devices)} {kind}s{why}")
    summing = None if gpus else tf.distribute.ReductionToOneDevice()
    with environment(TF_CONFIG=None):  # TensorFlow would read it, though this process is alone.
        return tf.distribute.MirroredStrategy(devices[:count], cross_device_ops=summing)


def check_device(settings: Settings, training: bool) -> None:
    """Only training needs the GPU that a config asks for."""
    if settings.device == "gpu" and not tf.config.get_visible_devices("GPU"):
        problem = "is 'gpu', but TensorFlow finds none"
        if training:
            raise ConfigError("device", f"{problem}; remove it, or set 'cpu'")
        log.warning("device: %s, so this runs on the CPU", problem)


def _prepare_gpus(gpus: list[Any], wanted: bool) -> None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if wanted and not hidden and not tf.config.list_physical_devices("GPU") and _has_nvidia_gpu():
        log.warning(
            "there is an NVIDIA GPU, but TensorFlow cannot use it, so this runs on the CPU; "
            "run `pip install '.[gpu]'` in tfseq's folder; "
            "TF_CPP_MIN_LOG_LEVEL=0 shows which library is missing"
        )
    # TensorFlow would take nearly all memory, and leave none for an evaluation beside the run.
    for gpu in gpus if "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ else ():
        with contextlib.suppress(RuntimeError, ValueError):  # The caller has set it up.
            tf.config.experimental.set_memory_growth(gpu, True)


def _has_nvidia_gpu() -> bool:
    return bool(glob.glob("/dev/nvidia[0-9]*"))


def _configure_cpus(count: int) -> None:
    with contextlib.suppress(RuntimeError):  # TensorFlow has started, so its devices are fixed.
        cpu = tf.config.list_physical_devices("CPU")[0]
        devices = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, devices)
        # One op at a time per replica: ops thread themselves, and AddN's order of
        # summation depends on which other ops still hold its inputs.
        tf.config.threading.set_inter_op_parallelism_threads(count)


def run_on_shares(
    strategy: tf.distribute.Strategy, function: Callable[[Any, Tensor], tuple[Any, Any]], rows: Any
) -> tuple[Any, Any]:
    """Runs function(share, index of its first row) -> (totals, rows) on each replica.

    `rows` is a nest of tensors with the same first axis. It is padded with rows of zeros until it
    divides evenly, so every replica takes part in every exchange. Call this in a tf.function.

    Returns, on the first device of every worker, the totals summed over the replicas (only the ids
    and rows of an IndexedSlices travel), and the rows joined again, without the padding.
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

        totals, own = function(tf.nest.map_structure(cut, rows), first)
        if is_cluster(strategy):
            return _sum_over_workers(totals), tf.nest.map_structure(_join_over_workers, own)
        return totals, own

    results = strategy.experimental_local_results(strategy.run(replica))
    results = results[:1] if is_cluster(strategy) else results
    with tf.device(strategy.extended.worker_devices[0]):
        totals = tf.nest.map_structure(add, *(result[0] for result in results))
        shares = (result[1] for result in results)
        joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0)[:total], *shares)
    return totals, joined


def _sum_over_workers(totals: Any) -> Any:
    """Dense tensors travel as one vector per type, since each exchange waits for the network."""
    terms = tf.nest.flatten(totals)
    dense: dict[tf.DType, list[int]] = {}
    for place, term in enumerate(terms):
        if isinstance(term, tf.IndexedSlices):
            ids, values = _join_ids(term.indices, term.values)
            terms[place] = tf.IndexedSlices(values, ids, term.dense_shape)
        else:
            dense.setdefault(term.dtype, []).append(place)
    for places in dense.values():
        packed = tf.concat([tf.reshape(terms[place], [-1]) for place in places], 0)
        summed = tf.distribute.get_replica_context().all_reduce("SUM", packed)
        parts = tf.split(summed, tf.stack([tf.size(terms[place]) for place in places]))
        for place, part in zip(places, parts, strict=True):
            like = terms[place]
            terms[place] = tf.ensure_shape(tf.reshape(part, tf.shape(like)), like.shape)
    return tf.nest.pack_sequence_as(totals, terms)


def _join_ids(ids: Tensor, *rows: Tensor) -> list[Tensor]:
    """Joins ids [N] and their rows, with a dummy: TensorFlow crashes if no replica has any."""
    joined = _join_over_workers(tf.pad(ids, [[0, 1]], constant_values=-1))
    padded = (tf.pad(x, [[0, 1]] + [[0, 0]] * (x.shape.rank - 1)) for x in rows)
    return [tf.boolean_mask(x, joined >= 0) for x in (joined, *map(_join_over_workers, padded))]


def _join_over_workers(x: Tensor) -> Tensor:
    """Concatenates all replicas' tensors along the first axis, which must not be empty."""
    if x.dtype != tf.string:
        joined = tf.distribute.get_replica_context().all_gather(x, 0)
        return tf.ensure_shape(joined, [None, *x.shape[1:]])
    # Collective ops carry only numbers.
    sizes = _join_over_workers(tf.strings.length(x))
    values = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(x), tf.uint8), tf.int32)
    letters = tf.gather([bytes([value]) for value in range(256)], _join_ids(values)[0])
    text = tf.fill(tf.shape(sizes), tf.strings.reduce_join(letters))
    return tf.strings.substr(text, tf.cumsum(sizes, exclusive=True), sizes)


def add(*terms: Tensor) -> Tensor:
    """Sums tensors from left to right, or joins IndexedSlices."""
    if isinstance(terms[0], tf.IndexedSlices):
        values = tf.concat([term.values for term in terms], 0)
        ids = tf.concat([term.indices for term in terms], 0)
        return tf.IndexedSlices(values, ids, terms[0].dense_shape)
    return sum(terms[1:], terms[0])


def byte_size(gradients: dict[str, Tensor]) -> Tensor:
    """Returns the int64 bytes that travel when `gradients` go to another device."""
    rows = [g for g in gradients.values() if isinstance(g, tf.IndexedSlices)]
    parts: list[Tensor] = [getattr(g, "values", g) for g in gradients.values()] + [
        g.indices for g in rows
    ]
    return sum((tf.size(x, tf.int64) * x.dtype.size for x in parts), tf.zeros([], tf.int64))
