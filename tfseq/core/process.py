"""Everything that changes the whole process: its environment, random seeds, allocator, imports."""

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
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfseq.core.errors import ConfigError, RunError

LOCK = threading.RLock()  # A thread holds this until it has undone a change to such state.

_NUM_SEEDS = 1 << 31  # Larger seeds wrap around, since NumPy refuses them.
_QUIET = "3"  # The value of TF_CPP_MIN_LOG_LEVEL at which TensorFlow logs only fatal errors.
_WITHOUT_WARNINGS = ("2", _QUIET)  # At these values, the user wants at most its errors.
_STDERR = 2  # The file descriptor.
# Keras imports these if it can, for its audio files, image galleries and scikit-learn wrappers.
_KERAS_EXTRAS = ("scipy.signal", "matplotlib", "sklearn")
_OBJECTS_PER_COLLECTION = 20_000  # Tracing makes so many objects that Python's 700 would slow it.

# The parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


@contextlib.contextmanager
def environment(**values: str | None) -> Iterator[None]:
    """Sets environment variables during the block. The value None hides one."""
    with LOCK:
        before = {name: os.environ.get(name) for name in values}
        _set_variables(values)
        try:
            yield
        finally:
            _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds NumPy during the block, and Python, from which Keras' initialisers draw their seeds."""
    import numpy as np  # `import tfseq` and --help do without it.

    with LOCK:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        random.seed(seed % _NUM_SEEDS)
        np.random.seed(seed % _NUM_SEEDS)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def keep_freed_memory() -> None:
    """Makes glibc reuse freed memory, unless the user has tuned it with a MALLOC_ variable.

    By default it hands each large tensor back to the system, and the next step then pays a page
    fault for every page of the new one.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 1 << 28)  # Blocks of up to 256 MB come from the heap.
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)  # The heap keeps up to 1 GB that is free.
    mallopt(_M_ARENA_MAX, 1)  # All threads share that heap.


def release_freed_memory() -> None:
    """Collects garbage, and makes glibc hand the gaps in its heap back to the system."""
    gc.collect()
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def prepare_libraries() -> None:
    """Imports TensorFlow and Keras quietly. TF_CPP_MIN_LOG_LEVEL=0 brings their logs back."""
    if sys.platform == "win32":
        raise RunError("Windows lacks the file locks that tfseq needs; run it under WSL")
    keep_freed_memory()
    level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", _QUIET)
    is_quiet = level in _WITHOUT_WARNINGS
    # oneDNN's greeting ignores the level, and turning oneDNN off would cost speed.
    silence = discarded_stderr() if is_quiet else contextlib.nullcontext()
    with environment(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL=level), silence:
        import keras
    backend = keras.backend.backend()
    if backend != "tensorflow":
        raise ConfigError("KERAS_BACKEND", f"Keras runs on {backend}; set it to 'tensorflow'")
    if is_quiet:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


@contextlib.contextmanager
def discarded_stderr() -> Iterator[None]:
    """Discards what is written to standard error during the block, even by C++ code."""
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "w") as devnull:
            os.dup2(devnull.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


@functools.cache
def prepare_command() -> None:
    """Calls `prepare_libraries` for a command, which has the process to itself.

    It also hides the libraries' objects from the garbage collector, and keeps Keras from importing
    what no command needs. Each of the two saves about a second.
    """
    gc.disable()
    try:
        with _hidden_modules(_KERAS_EXTRAS):
            prepare_libraries()
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()


@contextlib.contextmanager
def _hidden_modules(names: Iterable[str]) -> Iterator[None]:
    """Makes the import of these modules fail during the block, unless they are already loaded."""
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in names if name not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        for name in hidden:
            del modules[name]
