"""Chooses a back end."""

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.kernels.compiled import Compiled
from tfseq.kernels.library import installed_library
from tfseq.kernels.native import Native
from tfseq.kernels.portable import Portable
from tfseq.kernels.recurrence import Backend

# XLA saves per-op overhead, but its CPU products are slower than TensorFlow's. It wins between
# the widths where compiling costs more than a run, and those where products are most of the work.
_XLA_ON_CPU = range(32, 321)


def resolve_kernel(kernel: str, dtype: str) -> str:
    """Turns "auto" into "native" or "portable", and refuses a "native" that cannot run."""
    if installed_library() is None:
        obstacle = "was not built; install a C compiler and Python's headers, then reinstall tfseq"
    elif _on_gpu() or dtype != "float32":
        obstacle = (
            f"computes in float32 on the CPU, not {'on a GPU' if _on_gpu() else 'in ' + dtype}"
        )
    else:
        return "native" if kernel == "auto" else kernel
    if kernel == "native":
        raise ConfigError("kernel", f"the native kernel {obstacle}. Or set kernel='auto'")
    return "portable"


def choose_backend(kernel: str, dtype: str, units: int = 0) -> Backend:
    """Returns the back end for "auto", "native" or "portable", in the present strategy."""
    library = installed_library()
    if resolve_kernel(kernel, dtype) == "native" and library:
        return Native(library)
    return Compiled() if _on_gpu() or units in _XLA_ON_CPU else Portable()


def _on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
