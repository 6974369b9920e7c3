"""Sends tfseq's log to the console and to a run's log file.

There is one logger, but each handler serves only the thread that added it, and each thread has its
own level. So two runs in one process do not mix their lines.
"""

import contextlib
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tfseq.core.process import LOCK
from tfseq.core.wrapping import LINE_WIDTH, wrap

if TYPE_CHECKING:  # To import it would take a tenth of a light export's start.
    from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("tfseq")

_this_thread = threading.local()  # It has a `level` while the thread is inside `console_log`.
_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO)  # By verbosity.


class _LoggerSettings(NamedTuple):
    level: int
    propagate: bool


class _Console(logging.Handler):
    """Writes above the progress bar, wraps long lines, and gives each warning once.

    Attributes:
        original: The logger's settings before the first console. The last one restores them.
    """

    def __init__(self, original: _LoggerSettings) -> None:
        super().__init__()
        self.original = original
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message in self._warned:
                return
            self._warned.add(message)
            message = f"warning: {message}"
        paths = [str(value) for value in record.args or () if isinstance(value, os.PathLike)]
        tqdm.write(wrap(message, unbreakable=paths), file=sys.stderr)


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores a failed write. On a full disk, the next write that matters reports it."""


@contextlib.contextmanager
def console_log(verbosity: int = 3, always: bool = True) -> Iterator[None]:
    """Sends this thread's log to standard error, unless it goes there already.

    Without `always`, a program that has given the logger a handler keeps control of the log.
    """
    is_nested = hasattr(_this_thread, "level")
    program_has_handler = any(not isinstance(x, _Console | _File) for x in log.handlers)
    if is_nested or (program_has_handler and not always):
        yield
        return
    with contextlib.ExitStack() as stack:
        with LOCK:
            console = _Console(_original_settings())
            stack.callback(_leave_console, console)
            stack.enter_context(_handled_by(console))
            log.setLevel(logging.INFO)
            log.propagate = False
        set_verbosity(verbosity)
        yield


def log_file(path: Path) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which this thread's log is appended to a file too."""
    handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _handled_by(handler)


def set_verbosity(verbosity: int) -> None:
    """Sets the level inside `console_log`: 0 shows errors, 1 also warnings, and more shows all."""
    _this_thread.level = _LEVELS[min(verbosity, len(_LEVELS) - 1)]


def logging_here(function: Callable[[], T]) -> Callable[[], T]:
    """Returns `function` for other threads to call. The first call logs as this thread does.

    Each replica traces the same code in a thread of its own, so one of them speaks for all.
    """
    unclaimed = [{**vars(_this_thread), "speaker": _speaker()}]

    def call() -> T:
        if not unclaimed:
            return function()
        own = dict(vars(_this_thread))
        vars(_this_thread).update(unclaimed.pop())
        try:
            return function()
        finally:
            vars(_this_thread).clear()
            vars(_this_thread).update(own)

    return call


def _speaker() -> int:
    """Returns the id of the thread whose log this thread writes to."""
    return getattr(_this_thread, "speaker", threading.get_ident())


def progress_bar(**options: Any) -> "tqdm":
    """Returns a bar that vanishes at its end. It shows on a terminal, unless the verbosity is 0."""
    from tqdm import tqdm

    is_silent = getattr(_this_thread, "level", logging.NOTSET) == logging.ERROR
    columns = min(shutil.get_terminal_size().columns - 1, LINE_WIDTH)  # A full line would wrap.
    return tqdm(disable=True if is_silent else None, leave=False, ncols=columns, **options)


def _consoles() -> list[_Console]:
    return [handler for handler in log.handlers if isinstance(handler, _Console)]


def _original_settings() -> _LoggerSettings:
    consoles = _consoles()
    if consoles:  # Another thread has changed the logger already.
        return consoles[0].original
    return _LoggerSettings(log.level, log.propagate)


def _leave_console(console: _Console) -> None:
    """Forgets this thread's level, and restores the logger if this was the last console."""
    del _this_thread.level
    with LOCK:
        if not _consoles():
            log.setLevel(console.original.level)
            log.propagate = console.original.propagate


@contextlib.contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    """Gives `handler` this thread's records during the block, and closes it afterwards."""
    thread_id = threading.get_ident()

    def is_wanted(record: logging.LogRecord) -> bool:
        level = getattr(_this_thread, "level", logging.NOTSET)
        return _speaker() == thread_id and record.levelno >= level

    handler.addFilter(is_wanted)
    with LOCK:  # The list is replaced, since another thread may be walking the old one.
        log.handlers = [*log.handlers, handler]
    try:
        yield
    finally:
        with LOCK, contextlib.suppress(OSError):
            log.handlers = [other for other in log.handlers if other is not handler]
            handler.close()
