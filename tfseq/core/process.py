"""All that touches the whole process: imports, the environment, generators, the allocator."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import random
import sys
import threading
from collections.abc import Iterator

from tfseq.core.errors import ConfigError, RunError

LOCK = threading.RLock()  # Held while any of it is borrowed.


@contextlib.contextmanager
def environment(**values: str | None) -> Iterator[None]:
    """Sets variables for a while; None hides one."""

    def assign(given: dict[str, str | None]) -> None:
        for name in given:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in given.items() if value is not None})

    with LOCK:
        before = {name: os.environ.get(name) for name in values}
        assign(values)
        try:
            yield
        finally:
            assign(before)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds NumPy for a while, and Python, from which Keras' initialisers draw their seeds."""
    import numpy as np

    with LOCK:
        before = random.getstate(), np.random.get_state()
        random.seed(seed % (1 << 31))
        np.random.seed(seed % (1 << 31))
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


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
    """Imports TensorFlow and Keras. TF_CPP_MIN_LOG_LEVEL=0 brings TensorFlow's log back."""
    if sys.platform == "win32":
        raise RunError("Windows lacks the file locks that tfseq needs; run it under WSL")
    keep_freed_memory()
    level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3")
    with environment(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL=level):
        saved = os.dup(2)
        try:
            # oneDNN's greeting ignores the level, and turning oneDNN off would cost speed.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno() if level == "3" else saved, 2)
                import keras
        finally:
            os.dup2(saved, 2)
            os.close(saved)
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ConfigError("KERAS_BACKEND", f"Keras runs on {backend}; set it to 'tensorflow'")
    for name in ("tensorflow", "absl") if level == "3" else ():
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
