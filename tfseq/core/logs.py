"""Where tfseq's log goes. Each thread has its own, so that two runs do not mix their lines."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from tfseq.core.process import LOCK

log, _thread = logging.getLogger("tfseq"), threading.local()


class _Console(logging.Handler):
    """Writes above the progress bar, and gives each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()
        self.before: tuple[int, bool] = log.level, log.propagate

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
def console_log(verbosity: int = 3, always: bool = True) -> Iterator[None]:
    """Sends the log to standard error; without `always`, only if the program has no handler."""
    foreign = any(not isinstance(handler, _Console | _File) for handler in log.handlers)
    if hasattr(_thread, "level") or (foreign and not always):
        yield
        return
    with contextlib.ExitStack() as stack:
        with LOCK:
            console = _Console()
            console.before = next((other.before for other in _consoles()), console.before)
            stack.callback(_leave, console)
            stack.enter_context(_handled_by(console))
            log.setLevel(logging.INFO)
            log.propagate = False
        set_verbosity(verbosity)
        yield


def log_file(path: Path) -> contextlib.AbstractContextManager[None]:
    """Appends the log to a file too."""
    handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _handled_by(handler)


def set_verbosity(verbosity: int) -> None:
    """Inside `console_log`, 0 shows only errors, and 1 also warnings."""
    _thread.level = [logging.ERROR, logging.WARNING, logging.INFO][min(verbosity, 2)]


def _consoles() -> list[_Console]:
    return [handler for handler in log.handlers if isinstance(handler, _Console)]


def _leave(console: _Console) -> None:
    del _thread.level
    with LOCK:
        if not _consoles():
            log.setLevel(console.before[0])
            log.propagate = console.before[1]


@contextlib.contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    owner = threading.get_ident()
    handler.addFilter(lambda x: x.thread == owner and x.levelno >= getattr(_thread, "level", 0))
    with LOCK:  # A new list, since another thread may be walking the old one.
        log.handlers = [*log.handlers, handler]
    try:
        yield
    finally:
        with LOCK, contextlib.suppress(OSError):
            log.handlers = [other for other in log.handlers if other is not handler]
            handler.close()
