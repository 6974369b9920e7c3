"""The interface of this package: the class `Ops`, its records, and the choice of an instance.

A layer asks once for the instance that its `kernel` argument names, and then only calls its
methods. All instances compute the same values, up to rounding.
"""

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.kernels.attention import View
from tfseq.kernels.block_lstm import ExportOps
from tfseq.kernels.chain import Step
from tfseq.kernels.compiled import Compiled, program_count
from tfseq.kernels.fused_loop import FusedOps
from tfseq.kernels.library import installed_library
from tfseq.kernels.lite import LiteOps
from tfseq.kernels.lowering import LAST_RESORTS, lowered, sums_over_time
from tfseq.kernels.masks import Drop, MaskKey, uniform
from tfseq.kernels.native import NativeOps
from tfseq.kernels.portable import Portable
from tfseq.kernels.records import (
    AdamGradient,
    AdamNumbers,
    AdamState,
    Draws,
    PoolMode,
    SparseMatrix,
)
from tfseq.kernels.recurrence import Chunk, Form, Loop, Recurrence
from tfseq.kernels.scans import Marks
from tfseq.kernels.stock import STOCK, Ops, unfused
from tfseq.kernels.threads import thread_limit
from tfseq.kernels.traced.notes import noted
from tfseq.kernels.traced.portable import CompiledRunner

__all__ = [
    "EXPORTABLE_KERNELS", "LAST_RESORTS", "STOCK", "AdamGradient", "AdamNumbers", "AdamState",
    "Chunk", "Draws", "Drop", "Form", "LiteOps", "Loop", "Marks", "MaskKey", "Ops", "PoolMode",
    "Recurrence", "SparseMatrix", "Step", "View", "lowered", "noted", "ops_for", "program_count",
    "recurrent_ops_for", "resolve_kernel", "sums_over_time", "thread_limit", "unfused", "uniform",
]  # fmt: skip

# With these values of `kernel`, a graph has only stock ops, and no custom gradient.
EXPORTABLE_KERNELS = ("plain", "export")

# XLA saves per-op overhead, but its CPU products are slower than TensorFlow's. It wins between
# the widths where compiling costs more than a run, and those where products are most of the work.
_XLA_WIDTHS_ON_CPU = range(32, 321)


def resolve_kernel(kernel: str, dtype: str) -> str:
    """Turns "auto" into "native" or "portable", and refuses a "native" that cannot run."""
    obstacle = _native_obstacle(dtype)
    if kernel == "native" and obstacle:
        raise ConfigError("kernel", f"the native kernel {obstacle}. Or set kernel='auto'")
    if kernel != "auto":
        return kernel
    return "portable" if obstacle else "native"


def ops_for(kernel: str, dtype: str) -> Ops:
    """Returns the ops of a layer without a time loop. They are native only if `kernel` says so."""
    if kernel == "native":
        return recurrent_ops_for(kernel, dtype, units=0)
    return STOCK


def recurrent_ops_for(kernel: str, dtype: str, units: int) -> Ops:
    """Returns the ops of a layer that runs a cell or a step of this width over time."""
    if kernel == "plain":
        return STOCK
    if kernel == "export":
        return ExportOps()
    only_in_training = kernel == "auto"  # Outside training, such a layer can then be exported.
    library = installed_library()
    if resolve_kernel(kernel, dtype) == "native" and library:
        return NativeOps(library, only_in_training=only_in_training)
    xla_pays = _on_gpu() or units in _XLA_WIDTHS_ON_CPU
    if xla_pays and kernel != "uncompiled":
        return FusedOps(Compiled(), only_in_training, CompiledRunner())
    return FusedOps(Portable(), only_in_training)


def _native_obstacle(dtype: str) -> str | None:
    """Says why the C kernel cannot run here, or returns None if it can."""
    if installed_library() is None:
        return "was not built; install a C compiler, then reinstall tfseq"
    if _on_gpu():
        return "computes in float32 on the CPU, not on a GPU"
    if dtype != "float32":
        return f"computes in float32 on the CPU, not in {dtype}"
    return None


def _on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
