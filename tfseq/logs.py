"""Where tfseq's log goes."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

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


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, the next write that matters reports it."""


@contextlib.contextmanager
def console_log() -> Iterator[None]:
    """Sends the log to standard error, and nowhere else."""
    logger = logging.getLogger("tfseq")
    before = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with _handled_by(_Console()):
            yield
    finally:
        logger.setLevel(before[0])
        logger.propagate = before[1]


def log_file(path: Path) -> contextlib.AbstractContextManager[None]:
    """Appends the log to a file too."""
    handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _handled_by(handler)


def set_verbosity(verbosity: int) -> None:
    """0 shows only errors, and 1 also warnings."""
    logging.getLogger("tfseq").setLevel(
        [logging.ERROR, logging.WARNING, logging.INFO][min(verbosity, 2)]
    )


@contextlib.contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("tfseq")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
