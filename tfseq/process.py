"""Sets the process up for TensorFlow: a quiet and quick start, and a fast allocator."""

import ctypes
import functools
import gc
import logging
import os
import platform


def keep_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, whose pages the next step would fault in."""
    if platform.libc_ver()[0] == "glibc" and not any(k.startswith("MALLOC_") for k in os.environ):
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 28)
        mallopt(trim_threshold, 1 << 30)
        mallopt(arena_max, 1)


@functools.cache
def prepare_libraries() -> None:
    """Call this before TensorFlow is imported. TF_CPP_MIN_LOG_LEVEL=0 brings its log back."""
    keep_freed_memory()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    # oneDNN's greeting ignores that level, and turning oneDNN off would cost speed.
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import tensorflow  # noqa: F401
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


@functools.cache
def prepare_command() -> None:
    """Also hides the libraries' objects from the garbage collector, which saves over a second."""
    gc.disable()
    try:
        prepare_libraries()
    finally:
        gc.freeze()
        gc.enable()
