"""Sets the process up for a command: quiet libraries, and one log."""

import contextlib
import logging
import os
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


def prepare_libraries() -> None:
    """Call this before TensorFlow is imported. TF_CPP_MIN_LOG_LEVEL=0 brings its log back."""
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
