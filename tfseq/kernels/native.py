"""The back end that runs the C kernel.

It is reached through `tf.numpy_function`, so it depends on no TensorFlow version's ABI.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.kernels.library import Call, Library
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.structs import Tensor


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


class Native:
    """A Backend for float32 on the CPU. By default, replicas share `thread_limit`."""

    def __init__(self, library: Library, threads: int | None = None) -> None:
        strategy = tf.distribute.get_strategy()
        replicas = len(strategy.extended.worker_devices) if tf.distribute.has_strategy() else 1
        self.library, self.threads = library, threads or max(1, thread_limit() // replicas)

    def __str__(self) -> str:
        return f"native ({self.library.instruction_set}; threads per replica: {self.threads})"

    def matmul(
        self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
    ) -> Tensor:
        run = functools.partial(self.library.matmul, self.threads, transpose_a, transpose_b)
        inputs = [a, b] if bias is None else [a, b, bias]
        product = tf.numpy_function(run, inputs, tf.float32, stateful=False)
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
        keep = [] if chunk.keep is None else [chunk.keep]
        nest = (list(inputs), cell.matrices, cell.biases, chunk.mask, chunk.reset, keep)
        form, structure = cell.form, tf.nest.map_structure(lambda _: 0, nest)

        def on_arrays(*flat: Any) -> Any:
            arrays, matrices, biases, mask, reset, keep = tf.nest.pack_sequence_as(structure, flat)
            weights = Recurrence(form, matrices, biases)
            call = Call(self.library, self.threads, weights, mask, reset, keep[0] if keep else None)
            return run(call, *arrays)

        # TensorFlow would run the replicas' stateful calls one after the other.
        return list(tf.numpy_function(on_arrays, tf.nest.flatten(nest), types, stateful=False))
