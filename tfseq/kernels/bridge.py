"""Calls the C kernel from a TensorFlow graph.

The calls go through `tf.numpy_function`, so they depend on no TensorFlow version's ABI.
"""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.core.internals import custom_gradient
from tfseq.core.structs import Tensor
from tfseq.kernels.library import Library
from tfseq.kernels.routines import Routines

_TENSOR = object()  # Marks the place of a tensor among a routine's arguments.


def thread_limit() -> int:
    """Returns the threads that the process may use: the lowest limit that anything sets."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limits = [cores, tf.config.threading.get_intra_op_parallelism_threads()]
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        with contextlib.suppress(KeyError, ValueError):
            limits.append(int(os.environ[name].split(",")[0]))
    with contextlib.suppress(OSError, ValueError):  # A container's quota.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)  # 0 stands for no limit.


def _threads_per_replica() -> int:
    if not tf.distribute.has_strategy():
        return thread_limit()
    replicas = len(tf.distribute.get_strategy().extended.worker_devices)
    return max(1, thread_limit() // replicas)


def shaped_like(x: Tensor, model: Tensor) -> Tensor:
    """Gives x the static shape of `model`. The result of a call into Python has none."""
    x.set_shape(model.shape)
    return x


def all_shaped_like(tensors: Sequence[Tensor], models: Sequence[Tensor]) -> list[Tensor]:
    return [shaped_like(x, model) for x, model in zip(tensors, models, strict=True)]


def _floats(count: int) -> Any:
    """Returns the result types of a routine that gives one array, or a list of several."""
    return tf.float32 if count == 1 else [tf.float32] * count


class Bridge:
    """Makes graph ops of the kernel's routines. By default, replicas share `thread_limit`."""

    def __init__(self, library: Library, threads: int | None = None) -> None:
        self.routines = Routines(library, threads or _threads_per_replica())

    def call(self, routine: Callable[..., Any], result_types: Any, *arguments: Any) -> Any:
        """Calls routine(self.routines, *arguments), with arrays in place of all tensors."""
        routines = self.routines
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf for leaf in leaves if tf.is_tensor(leaf)]
        # The callback outlives the trace, so it must not hold on to the tensors.
        placeholders = [_TENSOR if tf.is_tensor(leaf) else leaf for leaf in leaves]
        structure = tf.nest.pack_sequence_as(arguments, placeholders)
        is_nested = any(tf.nest.is_nested(argument) for argument in arguments)

        def on_arrays(*arrays: Any) -> Any:
            remaining = iter(arrays)
            values = [next(remaining) if leaf is _TENSOR else leaf for leaf in placeholders]
            if is_nested:
                values = tf.nest.pack_sequence_as(structure, values)
            return routine(routines, *values)

        # TensorFlow would run the replicas' stateful calls one after the other.
        return tf.numpy_function(
            on_arrays, tensors, result_types, stateful=False, name=routine.__name__
        )

    def differentiable(
        self, routine: Callable[..., Any], inputs: list[Tensor], *constants: Any, results: int = 1
    ) -> Any:
        """Returns routine(*inputs, *constants), with a gradient for the `inputs`.

        The same routine gives those gradients, if it also gets the gradient of each of its
        `results`. Several results come as a list.
        """

        @custom_gradient
        def run(*inputs: Tensor) -> Any:
            # stop_gradient makes copies: the gradient of a `tf.cond` branch can read only tensors
            # that were made in that branch.
            arguments = [
                tf.stop_gradient(x) if tf.is_tensor(x) else x for x in (*inputs, *constants)
            ]

            def gradient(*errors: Tensor) -> list[Tensor]:
                dense_errors = map(tf.convert_to_tensor, errors)
                gradients = self.call(routine, _floats(len(inputs)), *arguments, *dense_errors)
                return all_shaped_like(tf.nest.flatten(gradients), inputs)

            return self.call(routine, _floats(results), *arguments), gradient

        return run(*inputs)

    def matmul(
        self,
        a: Tensor,
        b: Tensor,
        transpose_a: bool = False,
        transpose_b: bool = False,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Returns a . b + bias for two matrices, without a gradient."""
        product = self.call(Routines.matmul, tf.float32, a, b, transpose_a, transpose_b, bias)
        rows = a.shape[1] if transpose_a else a.shape[0]
        columns = b.shape[0] if transpose_b else b.shape[1]
        product.set_shape([rows, columns])
        return product
