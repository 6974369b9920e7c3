"""Sets the process up for a command: quiet libraries, and one log."""

import contextlib
import ctypes
import logging
import os
import platform
import sys
from collections.abc import Iterator

from tqdm import tqdm


class _Console(logging.Handler):
    """Writes above the progress bar, and gives each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message in self._warned:
                return
            self._warned.add(message)
            message = f"warning: {message}"
        tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def console_log() -> Iterator[None]:
    """Sends tfseq's log to standard error."""
    logger, handler = logging.getLogger("tfseq"), _Console()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def set_verbosity(verbosity: int) -> None:
    """0 shows only errors, and 1 also warnings."""
    logging.getLogger("tfseq").setLevel(
        [logging.ERROR, logging.WARNING, logging.INFO][min(verbosity, 2)]
    )


def _keep_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, whose pages the next step would fault in."""
    if platform.libc_ver()[0] == "glibc" and not any(k.startswith("MALLOC_") for k in os.environ):
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 28)
        mallopt(trim_threshold, 1 << 30)
        mallopt(arena_max, 1)


def prepare_libraries() -> None:
    """Call this before TensorFlow is imported. TF_CPP_MIN_LOG_LEVEL=0 brings its log back."""
    _keep_freed_memory()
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
