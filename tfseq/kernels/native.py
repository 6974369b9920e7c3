"""The back end that runs the C kernel.

It is reached through `tf.numpy_function`, so it depends on no TensorFlow version's ABI.
"""

import contextlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.call import Call
from tfseq.kernels.library import Library
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.kernels.routines import Routines


def thread_limit() -> int:
    """Returns the threads that the process may use: the lowest limit that anything sets."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, tf.config.threading.get_intra_op_parallelism_threads()]
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        with contextlib.suppress(KeyError, ValueError):
            limits.append(int(os.environ[name].split(",")[0]))
    with contextlib.suppress(OSError, ValueError):  # A container's quota.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


def shaped(x: Tensor, like: Tensor) -> Tensor:
    x.set_shape(like.shape)
    return x


class Native:
    """A Backend for float32 on the CPU. By default, replicas share `thread_limit`."""

    def __init__(self, library: Library, threads: int | None = None) -> None:
        strategy = tf.distribute.get_strategy()
        replicas = len(strategy.extended.worker_devices) if tf.distribute.has_strategy() else 1
        self.library, self.threads = library, threads or max(1, thread_limit() // replicas)

    def __str__(self) -> str:
        return f"native ({self.library.instruction_set}; threads per replica: {self.threads})"

    def routine(self, method: Callable[..., Any], types: Any, *arguments: Any) -> Any:
        """Calls a method of Routines, with the tensors among its arguments as arrays."""
        routines, flat = Routines(self.library, self.threads), tf.nest.flatten(arguments)
        fixed = [... if tf.is_tensor(x) else x for x in flat]
        structure = tf.nest.pack_sequence_as(arguments, fixed)
        nested = any(map(tf.nest.is_nested, arguments))

        def on_arrays(*arrays: Any) -> Any:
            given = iter(arrays)
            found = [next(given) if x is ... else x for x in fixed]
            return method(
                routines, *tf.nest.pack_sequence_as(structure, found) if nested else found
            )

        tensors = [x for x in flat if tf.is_tensor(x)]
        # TensorFlow would run the replicas' stateful calls one after the other.
        return tf.numpy_function(on_arrays, tensors, types, stateful=False, name=method.__name__)

    def differentiable(self, method: Callable[..., Any], inputs: Any, *fixed: Any) -> Tensor:
        """Calls a routine with one result, whose gradient reaches the `inputs`."""

        @tf.custom_gradient
        def run(*inputs: Tensor) -> Any:
            # The gradient of a branch can read only tensors that were made in that branch.
            given = [tf.stop_gradient(x) if tf.is_tensor(x) else x for x in (*inputs, *fixed)]

            def gradient(error: Tensor) -> list[Tensor]:
                types = [tf.float32] * len(inputs) if inputs[1:] else tf.float32
                found = self.routine(method, types, *given, tf.convert_to_tensor(error))
                return [shaped(g, x) for g, x in zip(tf.nest.flatten(found), inputs, strict=True)]

            return self.routine(method, tf.float32, *given), gradient

        return run(*inputs)

    def matmul(
        self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
    ) -> Tensor:
        product = self.routine(Routines.matmul, tf.float32, a, b, transpose_a, transpose_b, bias)
        product.set_shape([a.shape[int(transpose_a)], b.shape[int(not transpose_b)]])
        return product

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        def run(call: Call, *arrays: Any) -> Any:
            return call.forward(*arrays, save=save)  # type: ignore[misc]

        types = [tf.float32] * (3 + len(cell.matrices))
        outputs, last, saved, *operands = self._call(run, cell, chunk, chunk[:3], types)
        shape = [*chunk.mask.shape, cell.matrices[0].shape[0]]
        outputs.set_shape(shape)
        last.set_shape(chunk.state.shape)
        for x in operands:
            x.set_shape([None, *shape[1:]])
        return Forward(outputs, last, operands, saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        count, separate = len(cell.matrices), cell.form.kind.startswith("gru")
        types = [tf.float32, tf.float32, tf.int64] + [tf.float32] * (count + separate)
        found = self._call(Call.backward, cell, chunk, (saved, d_outputs, d_last), types)
        d_state, d_start, clamped, *errors = found
        d_projected = errors.pop() if separate else errors[0]
        for x, matrix in zip(errors, cell.matrices, strict=True):
            x.set_shape([*chunk.mask.shape, matrix.shape[1]])
        for x, like in zip((d_projected, d_state, d_start), chunk[:3], strict=True):
            x.set_shape(like.shape)
        clamped.set_shape([])
        return Backward(d_projected, d_state, d_start, errors, clamped)

    def _call(
        self, run: Callable[..., Any], cell: Recurrence, chunk: Chunk, inputs: Any, types: Any
    ) -> list[Tensor]:
        form = cell.form

        def recur(_: Routines, arrays: Any, matrices: Any, biases: Any, *masks: Any) -> Any:
            weights = Recurrence(form, matrices, biases)
            return run(Call(self.library, self.threads, weights, *masks), *arrays)

        return list(self.routine(recur, types, list(inputs), *cell[1:], *chunk[3:]))
